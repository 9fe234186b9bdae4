import { type Part, textOf } from '../protocol/content.js';
import type { Setup } from '../protocol/journal.js';
import type { Message } from '../protocol/model.js';

export interface Size {
  /** Tokens that the input cannot exceed, since none is shorter than a byte. Budgets use this. */
  bound: number;
  /** Tokens that it is unlikely to exceed. Compaction uses this. */
  estimate: number;
}

/** What a wire may wrap around a message or a tool. */
const FRAMING_BYTES = 64;
/** Low, because ids, numbers and base64 take about twice the tokens that prose does. */
export const DENSE_BYTES_PER_TOKEN = 2;
export const USUAL_BYTES_PER_TOKEN = 4;
const TOKENS_PER_ATTACHMENT = 2000;

const sizes = new WeakMap<object, Size>();

function measure(subject: object, compute: () => Size): Size {
  const size = sizes.get(subject) ?? compute();
  sizes.set(subject, size);
  return size;
}

function sizeOfJson(value: unknown, frames: number, attachments: Part[] = []): Size {
  const bound = Buffer.byteLength(JSON.stringify(value)) + frames * FRAMING_BYTES;
  const attached = attachments.reduce((sum, part) => sum + (part.type === 'text' ? 0 : part.data.length), 0);
  return {
    bound,
    estimate: Math.ceil((bound - attached) / DENSE_BYTES_PER_TOKEN) + attachments.length * TOKENS_PER_ATTACHMENT,
  };
}

export function sizeOfMessage(message: Message): Size {
  return measure(message, () => {
    if (message.role === 'assistant') return sizeOfJson(message, 1 + message.calls.length);
    return sizeOfJson(
      message,
      1,
      message.content.filter(({ type }) => type !== 'text'),
    );
  });
}

export function sizeOfSetup(setup: Pick<Setup, 'instructions' | 'tools' | 'output'>): Size {
  return measure(setup, () => sizeOfJson([setup.instructions, setup.tools, setup.output], 2 + setup.tools.length));
}

export function addSizes(start: Size, messages: readonly Message[]): Size {
  let { bound, estimate } = start;
  for (const size of messages.map(sizeOfMessage)) {
    bound += size.bound;
    estimate += size.estimate;
  }
  return { bound, estimate };
}

/** A message as plain text, for a model that is asked about a conversation and is not in it. */
export function renderMessage(message: Message): string {
  if (message.role === 'user') return `User: ${textOf(message.content)}`;
  if (message.role === 'tool') return `Result of ${message.callId}: ${textOf(message.content)}`;
  const calls = message.calls.map((call) => `Call ${call.id}: ${call.name}(${call.arguments})`);
  return [...(message.text ? [`Agent: ${message.text}`] : []), ...calls].join('\n');
}
