import { ProviderFault } from '../errors.js';
import { unlessEmpty } from '../json.js';
import type { Gatherer, Piece, Reading } from '../wire.js';
import { countTokens, type InputDetails } from './openai-family.js';

// Looser than the SDK's types, since compatible servers leave out what they like.
type Item = {
  type: string;
  id?: string;
  status?: string;
  phase?: string;
  content?: { type: string; text?: string; refusal?: string }[];
  summary?: { text: string }[];
  encrypted_content?: string;
  call_id?: string;
  name?: string;
  namespace?: string;
  arguments?: string;
};

interface WholeResponse {
  status?: string;
  error?: unknown;
  incomplete_details?: { reason?: string };
  output?: Item[];
  usage?: { input_tokens?: number; output_tokens?: number; total_tokens?: number; input_tokens_details?: InputDetails };
}

interface ResponseEvent {
  type?: string;
  delta?: string;
  item?: Item;
  response?: WholeResponse;
}

const LAST_EVENT = /^response\.(completed|done|incomplete|failed)$/;

export function gatherResponse(onText: (text: string) => void): Gatherer {
  const items: Item[] = [];
  let streamed = '';
  let last: WholeResponse | undefined;
  return {
    add({ type = '', delta, item, response }: ResponseEvent) {
      if (type === 'response.output_text.delta' && delta) {
        streamed += delta;
        onText(delta);
      } else if (type === 'response.output_item.done' && item) items.push(item);
      else if (LAST_EVENT.test(type)) last = { status: type.slice('response.'.length), ...response };
      return last !== undefined;
    },
    whole() {
      if (!last) return undefined;
      // Only the items' own events have the ciphertext to send back, and the last event may list no items at all.
      const output = [...items, ...(last.output ?? []).slice(items.length)];
      const unlisted = streamed && !output.some(({ type }) => type === 'message');
      if (unlisted) output.push({ type: 'message', content: [{ type: 'output_text', text: streamed }] });
      return { ...last, output };
    },
  };
}

export function readResponse(response: WholeResponse): Reading {
  const { status = 'completed', output, usage } = response;
  if (!output || !['completed', 'done', 'incomplete'].includes(status)) {
    throw new ProviderFault(response.error ?? `the response is ${output ? status : 'empty'}`);
  }

  const thoughts = output.filter(({ type }) => type === 'reasoning');
  // Nothing is stored, so reasoning that is only an id cannot be sent back, and then no item may name its own id.
  const replayable = thoughts.length > 0 && thoughts.every((item) => item.encrypted_content || item.content?.length);
  const refusals = output.flatMap(({ content }) => content ?? []).filter(({ type }) => type === 'refusal');
  const refused = refusals.length > 0 || response.incomplete_details?.reason === 'content_filter';
  const cutOff = status === 'incomplete' || output.some((item) => item.status === 'incomplete');
  return {
    pieces: output.flatMap((item) => toPieces(item, replayable)),
    reasoning: thoughts
      .flatMap((item) => [...(item.summary ?? []), ...(item.content ?? [])].map(({ text }) => text))
      .join('\n\n'),
    refusal: refusals.map(({ refusal }) => refusal).join(''),
    finish: refused ? 'refusal' : cutOff ? 'length' : 'stop',
    usage: countTokens({
      input: usage?.input_tokens,
      output: usage?.output_tokens,
      total: usage?.total_tokens,
      details: usage?.input_tokens_details,
    }),
  };
}

function toPieces(item: Item, replayable: boolean): Piece[] {
  const id = replayable ? item.id : undefined;
  if (item.type === 'message') {
    const text = (item.content ?? []).map((part) => part.text ?? '').join('');
    return [{ kind: 'text', text, fields: unlessEmpty({ id, phase: item.phase ?? undefined }) }];
  }
  if (item.type === 'function_call') {
    const call = { id: item.call_id ?? '', name: item.name ?? '', arguments: item.arguments ?? '' };
    return [{ kind: 'call', call, fields: unlessEmpty({ id, namespace: item.namespace ?? undefined }) }];
  }
  if (!replayable) return [];
  // OpenAI refuses a status on reasoning, though some servers send one.
  return [{ kind: 'opaque', fields: item.type === 'reasoning' ? { ...item, status: undefined } : item }];
}
