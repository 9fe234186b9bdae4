import { asText } from '../../protocol/content.js';
import type { ModelReply } from '../../protocol/model.js';
import { ProviderFault } from '../errors.js';
import { type Fields, parseFields, unlessEmpty } from '../json.js';
import type { Gatherer, Piece, Reading } from '../wire.js';
import { countTokens, type InputDetails } from './openai-family.js';

// Wider than the SDK's types: these hold what compatible servers add, and any field may be null.
type Content = string | { type: string; text?: string; thinking?: Content }[] | null | undefined;

interface ToolCall {
  index?: number;
  id?: string;
  function?: { name?: string; arguments?: unknown };
  /** Gemini's signature. */
  extra_content?: Fields;
}

/** OpenRouter's form of any provider's reasoning. */
type ReasoningDetail = { type?: string; index?: number; text?: string; summary?: string; signature?: string };

interface ChatMessage {
  content?: Content;
  refusal?: string;
  reasoning?: string;
  reasoning_content?: string;
  reasoning_details?: ReasoningDetail[];
  extra_content?: Fields;
  tool_calls?: ToolCall[];
}

interface Choice {
  message?: ChatMessage;
  delta?: ChatMessage;
  finish_reason?: string;
  native_finish_reason?: string;
  error?: unknown;
}

interface Usage {
  prompt_tokens?: number;
  completion_tokens?: number;
  total_tokens?: number;
  prompt_tokens_details?: InputDetails;
  prompt_cache_hit_tokens?: number;
}

interface Completion {
  choices?: Choice[];
  usage?: Usage;
  x_groq?: { usage?: Usage };
}

interface OpenCall extends ToolCall {
  function: { name: string; arguments: string };
}

export function gatherCompletion(onText: (text: string) => void): Gatherer {
  const calls: OpenCall[] = [];
  const message: ChatMessage = { tool_calls: calls };
  const choice: Choice = { message };
  let usage: Usage | undefined;
  let content = '';

  function append(field: 'refusal' | 'reasoning' | 'reasoning_content', text: unknown): void {
    if (typeof text === 'string') message[field] = (message[field] ?? '') + text;
  }

  return {
    add(chunk: Completion) {
      // A running total, which some servers repeat.
      usage = chunk.usage ?? chunk.x_groq?.usage ?? usage;
      const { delta, finish_reason, native_finish_reason, error } = chunk.choices?.[0] ?? {};
      if (error) throw new ProviderFault({ error });
      if (finish_reason) Object.assign(choice, { finish_reason, native_finish_reason });
      if (!delta) return false;
      const text = visibleText(delta.content);
      content += text;
      if (text) onText(text);
      append('refusal', delta.refusal);
      append('reasoning', delta.reasoning ?? thinkingText(delta.content));
      append('reasoning_content', delta.reasoning_content);
      message.extra_content = delta.extra_content ?? message.extra_content;
      for (const detail of delta.reasoning_details ?? []) addDetail(message, detail);
      for (const fragment of delta.tool_calls ?? []) addFragment(calls, fragment);
      return false;
    },
    whole(ended) {
      message.content = content;
      return ended || choice.finish_reason ? { choices: [choice], usage } : undefined;
    },
  };
}

/** An index may be missing or used again, and an id may be blank, repeated or new on every fragment. */
function addFragment(calls: OpenCall[], fragment: ToolCall): void {
  const { id, index } = fragment;
  const name = fragment.function?.name ?? '';
  const json = argumentsOf(fragment);
  const sameIndex = calls.filter((other) => typeof index !== 'number' || other.index === index);
  let call = sameIndex.findLast((other) => id && other.id === id) ?? sameIndex.at(-1);
  if (!call && !id && !name) call = calls.at(-1);
  if (!call || beginsAnother(call, fragment)) {
    call = { index, function: { name, arguments: '' } };
    calls.push(call);
  }
  call.id ||= id;
  call.extra_content ??= fragment.extra_content;
  call.function.name ||= name;
  call.function.arguments += json;
}

function beginsAnother(open: OpenCall, fragment: ToolCall): boolean {
  const name = fragment.function?.name;
  if (!name || !open.function.name) return false;
  if (name !== open.function.name || (fragment.id && open.id && fragment.id !== open.id)) return true;
  return argumentsOf(fragment).startsWith('{') && parseFields(open.function.arguments) !== undefined;
}

/** Text arrives in fragments, and its signature in the last of them. */
function addDetail(message: ChatMessage, detail: ReasoningDetail): void {
  message.reasoning_details ??= [];
  const open = message.reasoning_details.at(-1);
  const field = detail.type === 'reasoning.summary' ? 'summary' : 'text';
  const continues = open && open.type === detail.type && open.index === detail.index && !open.signature;
  if (!continues || detail.type === 'reasoning.encrypted') message.reasoning_details.push(detail);
  else Object.assign(open, detail, { [field]: (open[field] ?? '') + (detail[field] ?? '') });
}

export function readCompletion({ choices, usage }: Completion): Reading {
  const choice = choices?.[0];
  if (choice?.error) throw new ProviderFault({ error: choice.error });
  if (!choice) throw new ProviderFault('the reply has no choices');
  const message = choice.message ?? {};
  const kept = unlessEmpty({
    reasoning_content: message.reasoning_content ?? undefined,
    reasoning_details: message.reasoning_details?.length ? message.reasoning_details : undefined,
    extra_content: message.extra_content ?? undefined,
  });
  const calls = (message.tool_calls ?? []).map(
    (call): Piece => ({
      kind: 'call',
      call: { id: call.id ?? '', name: call.function?.name ?? '', arguments: argumentsOf(call) },
      fields: unlessEmpty({ extra_content: call.extra_content ?? undefined }),
    }),
  );
  const text: Piece = { kind: 'text', text: visibleText(message.content) };
  return {
    pieces: kept ? [{ kind: 'opaque', fields: kept }, text, ...calls] : [text, ...calls],
    reasoning: message.reasoning_content || message.reasoning || thinkingText(message.content),
    refusal: message.refusal,
    finish: message.refusal ? 'refusal' : finishOf(choice),
    usage: countTokens({
      input: usage?.prompt_tokens,
      output: usage?.completion_tokens,
      total: usage?.total_tokens,
      details: usage?.prompt_tokens_details ?? { cached_tokens: usage?.prompt_cache_hit_tokens },
    }),
  };
}

/** OpenRouter labels a cut-off call as finished, and only the upstream label tells. */
function finishOf({ finish_reason: label, native_finish_reason: upstream }: Choice): ModelReply['finish'] {
  if (/^(error|abort|network_error|insufficient_system_resource)$/.test(label ?? '')) {
    throw new ProviderFault(`the reply ended with "${label}"`);
  }
  const labels = `${label} ${upstream}`;
  if (/content_filter|refusal|safety|prohibited|recitation/i.test(labels)) return 'refusal';
  return /length|max_(output_)?tokens|context_window/i.test(labels) ? 'length' : 'stop';
}

function argumentsOf(call: ToolCall): string {
  return asText(call.function?.arguments ?? '');
}

function visibleText(content: Content): string {
  if (!Array.isArray(content)) return content ?? '';
  return content.map((part) => (part.type === 'text' ? part.text : '')).join('');
}

function thinkingText(content: Content): string {
  return Array.isArray(content) ? content.map(({ thinking }) => visibleText(thinking)).join('') : '';
}
