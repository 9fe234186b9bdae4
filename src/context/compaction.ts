// When to compact, and what. The summary is written by the `condense` activity.
import { DEFAULT_CONTEXT_WINDOW, type Message, type Model } from '../protocol/model.js';
import { clipText } from './clip.js';
import { addSizes, DENSE_BYTES_PER_TOKEN, renderMessage, type Size, sizeOfMessage } from './size.js';
import type { Transcript } from './transcript.js';

// Shares of the window.
const CROWDED = 0.75;
const KEPT = 0.3;
const KEPT_FOR_LAST_REPLY = 0.55;
const WORTH_DROPPING = 0.1;
const SUMMARY = 0.1;
const SUMMARY_INPUT = 0.7;

const MAX_SUMMARY_TOKENS = 4000;
/** Below this, an overflow error says more about the provider than about the window. */
const SMALLEST_LEARNED_WINDOW = 8000;

const NOTHING: Size = { bound: 0, estimate: 0 };

export function windowOf(model: Model, transcript: Transcript): number {
  return Math.min(model.contextWindow ?? DEFAULT_CONTEXT_WINDOW, transcript.learnedWindow ?? Infinity);
}

/** Our estimate runs high, and compaction leaves a margin, so a reply is never squeezed below that margin. */
export function roomForReply(window: number, { estimate }: Size): number {
  return Math.ceil(Math.max(window - estimate, window * (1 - CROWDED)));
}

/** How much text a request for a summary may hold. */
export function summaryInputBytes(window: number): number {
  return window * SUMMARY_INPUT * DENSE_BYTES_PER_TOKEN;
}

export interface Compaction {
  keep: number;
  since: number | undefined;
  /** Set when an overflow showed the window to be smaller than we thought. */
  window: number | undefined;
  /** What to summarise, as text that fits the window. */
  text(): string;
  summaryTokens: number;
}

/** The compaction that the request at `seq` needs before it goes to this model, if it needs one and one would help. */
export function planCompaction(
  transcript: Transcript,
  seq: number,
  { model, slot }: { model: Model; slot: string },
): Compaction | undefined {
  const messages = transcript.messagesAt(seq);
  const { estimate } = transcript.sizeOf(messages, slot);
  const { overflowed } = transcript;
  const learned = overflowed ? Math.max(SMALLEST_LEARNED_WINDOW, Math.floor(estimate * CROWDED)) : undefined;
  const window = Math.min(windowOf(model, transcript), learned ?? Infinity);
  const roomForInput = Math.max(window - (model.maxOutputTokens ?? 0), window / 2);
  if (!overflowed && estimate <= Math.min(window * CROWDED, roomForInput)) return undefined;

  // The provider's count corrects our estimate of each message.
  const scale = Math.min(1, estimate / addSizes(NOTHING, messages).estimate);
  const keep = repliesThatFit(messages, window / scale);
  const dropped = transcript.droppedBy(keep, seq);
  const gain =
    addSizes(
      NOTHING,
      dropped.messages.filter((message) => !transcript.isTask(message)),
    ).estimate * scale;
  if (!dropped.messages.some(({ role }) => role === 'assistant')) return undefined;
  if (!overflowed && gain < window * WORTH_DROPPING) return undefined;

  const hasTask = dropped.messages.some((message) => transcript.isTask(message));
  const context = hasTask ? [] : messages.filter((message) => transcript.isTask(message));
  return {
    keep,
    since: dropped.since,
    window: learned ?? transcript.learnedWindow,
    text: () => renderWithin([...dropped.messages, ...context], summaryInputBytes(window) / scale),
    summaryTokens: Math.min(MAX_SUMMARY_TOKENS, Math.floor(window * SUMMARY)),
  };
}

/** How many of the latest replies can stay. At least one reply always goes. */
function repliesThatFit(messages: Message[], window: number): number {
  const replies = messages.filter(({ role }) => role === 'assistant').length;
  let tokens = 0;
  let keep = 0;
  for (const message of messages.toReversed()) {
    tokens += sizeOfMessage(message).estimate;
    if (keep >= replies - 1 || tokens > window * (keep ? KEPT : KEPT_FOR_LAST_REPLY)) break;
    if (message.role === 'assistant') keep++;
  }
  return keep;
}

/** Clips the longest messages first, so that the short ones stay whole. */
function renderWithin(messages: Message[], bytes: number): string {
  const texts = messages.map(renderMessage);
  const lengths = texts.map((text) => Buffer.byteLength(text)).sort((first, second) => first - second);
  let left = bytes;
  let cap = Infinity;
  for (const [index, length] of lengths.entries()) {
    const share = left / (lengths.length - index);
    if (length > share) {
      cap = share;
      break;
    }
    left -= length;
  }
  return texts.map((text) => clipText(text, cap)).join('\n\n');
}
