export type Wire = 'responses' | 'chat' | 'messages';

// biome-ignore lint/suspicious/noExplicitAny: tests reach into whatever JSON was sent.
export type WireBody = any;

export type Item =
  | { kind: 'user' | 'assistant'; text: string }
  | { kind: 'call'; id: string; name: string; args: string }
  | { kind: 'result'; id: string; text: string };

export function readItems(wire: Wire, body: WireBody): { instructions: string; items: Item[] } {
  const entries: WireBody[] = wire === 'responses' ? body.input : body.messages;
  const isSystem = ({ role }: WireBody): boolean => role === 'system' || role === 'developer';
  return {
    instructions: textOf(body.instructions ?? body.system ?? entries.find(isSystem)?.content),
    items: entries.filter((entry) => !isSystem(entry)).flatMap(READERS[wire]),
  };
}

export function readTools(body: WireBody): { name: string; strict?: boolean; parameters: WireBody }[] {
  return (body.tools ?? []).map((tool: WireBody) => tool.function ?? { parameters: tool.input_schema, ...tool });
}

export function outputCap(body: WireBody): number | undefined {
  return body.max_output_tokens ?? body.max_completion_tokens ?? body.max_tokens;
}

export function blocksOf({ content }: WireBody): WireBody[] {
  return typeof content === 'string' ? [{ type: 'text', text: content }] : content;
}

const READERS: Record<Wire, (entry: WireBody) => Item[]> = {
  responses(item) {
    if (item.type === 'function_call') {
      return [{ kind: 'call', id: item.call_id, name: item.name, args: item.arguments }];
    }
    if (item.type === 'function_call_output') return [{ kind: 'result', id: item.call_id, text: textOf(item.output) }];
    return item.role ? [{ kind: item.role, text: textOf(item.content) }] : [];
  },
  chat(message) {
    const text = textOf(message.content);
    if (message.role === 'tool') return [{ kind: 'result', id: message.tool_call_id, text }];
    const calls = (message.tool_calls ?? []).map(
      (call: WireBody): Item => ({
        kind: 'call',
        id: call.id,
        name: call.function.name,
        args: call.function.arguments,
      }),
    );
    return text || calls.length === 0 ? [{ kind: message.role, text }, ...calls] : calls;
  },
  messages(message) {
    return blocksOf(message).flatMap((block): Item[] => {
      const { type, id, name } = block;
      if (type === 'tool_use') return [{ kind: 'call', id, name, args: JSON.stringify(block.input) }];
      if (type === 'tool_result') return [{ kind: 'result', id: block.tool_use_id, text: textOf(block.content) }];
      return type === 'text' ? [{ kind: message.role, text: block.text }] : [];
    });
  },
};

function textOf(content: WireBody): string {
  return typeof content === 'string' ? content : (content ?? []).map((part: WireBody) => part.text ?? '').join('');
}
