// The echo holds a reply's order and whatever the provider needs back. Text and calls are stored beside it already.
import type { Json } from '../protocol/content.js';
import type { AssistantMessage } from '../protocol/model.js';
import { type Fields, isFields } from './json.js';
import type { Piece } from './wire.js';

type Slot =
  | { kind: 'text'; length: number; fields?: Fields }
  | { kind: 'call'; fields?: Fields }
  | { kind: 'opaque'; fields: Fields };

interface Echo {
  /** The wire, provider and model that it came from. No other could verify its signatures. */
  source: string;
  /** What we added to the request that this reply answered. It stays, so that later requests extend that one. */
  nudge?: string;
  slots: Slot[];
}

export function toEcho(pieces: Piece[], origin: Omit<Echo, 'slots'>): Json | undefined {
  if (!origin.nudge && !pieces.some(({ fields }) => fields)) return undefined;
  const slots = pieces.map((piece): Slot => {
    if (piece.kind === 'text') return { kind: 'text', length: piece.text.length, fields: piece.fields };
    return piece.kind === 'call' ? { kind: 'call', fields: piece.fields } : piece;
  });
  // As it will be read back from the journal, so that every worker writes the same bytes from it.
  return JSON.parse(JSON.stringify({ ...origin, slots }));
}

export function echoFrom(source: string, { echo }: AssistantMessage): Echo | undefined {
  return isFields(echo) && echo.source === source ? (echo as unknown as Echo) : undefined;
}

/** Puts a message's text and calls back into their slots. Calls go by position, since their ids may be new. */
export function toPieces({ text, calls }: AssistantMessage, slots: Slot[] = []): Piece[] {
  const lastText = slots.findLast(({ kind }) => kind === 'text');
  const unplaced = [...calls];
  const pieces: Piece[] = text && !lastText ? [{ kind: 'text', text }] : [];
  let offset = 0;
  for (const slot of slots) {
    if (slot.kind === 'opaque') pieces.push(slot);
    else if (slot.kind === 'call') {
      const call = unplaced.shift();
      if (call) pieces.push({ ...slot, call });
    } else {
      const part = text.slice(offset, slot === lastText ? undefined : offset + slot.length);
      offset += part.length;
      if (part) pieces.push({ kind: 'text', text: part, fields: slot.fields });
    }
  }
  return [...pieces, ...unplaced.map((call): Piece => ({ kind: 'call', call }))];
}
