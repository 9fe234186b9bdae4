import type { ModelReply, TokenCounts } from '../../protocol/model.js';
import { ProviderFault } from '../errors.js';
import { type Fields, parseFields } from '../json.js';
import type { Gatherer, Piece, Reading } from '../wire.js';

type Block = {
  type: string;
  id?: string;
  name?: string;
  input?: unknown;
  text?: string;
  thinking?: string;
  signature?: string;
  /** A streamed `input`, as it came, since it may be cut off. */
  partial_json?: string;
};

type Usage = Partial<
  Record<'input_tokens' | 'output_tokens' | 'cache_read_input_tokens' | 'cache_creation_input_tokens', number>
>;

interface WholeMessage {
  content?: Block[];
  stop_reason?: string;
  stop_details?: { explanation?: string };
  usage?: Usage;
}

interface MessageEvent {
  type?: string;
  index?: number;
  message?: WholeMessage;
  content_block?: Block;
  delta?: Partial<Block> & WholeMessage;
  usage?: Usage;
}

const STREAMED_FIELDS = ['text', 'thinking', 'signature', 'partial_json'] as const;

/** After these, neither the text nor the calls are what the model meant to give. */
const UNFINISHED = ['max_tokens', 'pause_turn', 'schema_enforcement_failed'];

export function gatherMessage(onText: (text: string) => void): Gatherer {
  const blocks = new Map<number | undefined, Block>();
  const usage: Usage = {};
  let ending: WholeMessage = {};
  return {
    add({ type, index, message, content_block: opened, delta, usage: totals = message?.usage }: MessageEvent) {
      // Running totals, of which an event may give only some.
      for (const [field, count] of Object.entries(totals ?? {})) if (count) usage[field as keyof Usage] = count;
      if (opened) blocks.set(index, opened);
      if (type === 'message_delta') ending = { ...ending, ...delta };
      const block = type === 'content_block_delta' && blocks.get(index);
      if (block) {
        for (const field of STREAMED_FIELDS) if (delta?.[field]) block[field] = (block[field] ?? '') + delta[field];
      }
      const text = (delta ?? opened)?.text;
      if (text) onText(text);
      return type === 'message_stop';
    },
    whole: () => (ending.stop_reason ? { ...ending, content: [...blocks.values()], usage } : undefined),
  };
}

export function readMessage({ content, stop_reason: reason = '', stop_details, usage }: WholeMessage): Reading {
  if (!content) throw new ProviderFault('the reply has no content');
  if (reason === 'model_context_window_exceeded') throw new ProviderFault(`the reply ended with "${reason}"`);
  const finish: ModelReply['finish'] = UNFINISHED.includes(reason) ? 'length' : reason === 'refusal' ? reason : 'stop';
  return {
    pieces: content.flatMap(toPieces),
    reasoning: content.flatMap(({ thinking }) => thinking || []).join('\n\n'),
    refusal: finish === 'refusal' ? stop_details?.explanation : undefined,
    finish,
    usage: countTokens(usage ?? {}),
  };
}

export function isThinking({ type }: Fields): boolean {
  return type === 'thinking' || type === 'redacted_thinking';
}

function toPieces({ partial_json: json, ...block }: Block): Piece[] {
  if (block.type === 'text') return [{ kind: 'text', text: block.text ?? '' }];
  if (block.type === 'tool_use') {
    const call = { id: block.id ?? '', name: block.name ?? '', arguments: json ?? JSON.stringify(block.input ?? {}) };
    return [{ kind: 'call', call }];
  }
  // Thinking, and the calls and results of tools that the provider ran itself.
  return [{ kind: 'opaque', fields: json ? { ...block, input: parseFields(json) ?? {} } : block }];
}

function countTokens(usage: Usage): TokenCounts | undefined {
  const cachedTokens = usage.cache_read_input_tokens ?? 0;
  const cacheWriteTokens = usage.cache_creation_input_tokens ?? 0;
  const inputTokens = (usage.input_tokens ?? 0) + cachedTokens + cacheWriteTokens;
  if (!inputTokens) return undefined;
  return { inputTokens, outputTokens: usage.output_tokens ?? 0, cachedTokens, cacheWriteTokens };
}
