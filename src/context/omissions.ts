// Replaces parts of a conversation with notes: what a provider rejects, and images that are no longer worth sending.
import type { MediaPart, Part } from '../protocol/content.js';
import type { Omission } from '../protocol/journal.js';
import type { Message, Model } from '../protocol/model.js';
import { inspectMedia } from './media.js';
import { omittedMediaNote, unopenedFileNote, WITHHELD_NOTE } from './prompts.js';
import { mediaOf } from './size.js';

/** What the transcript knows about its messages. */
export interface MessageHistory {
  /** How many of them, from the start, a provider has accepted. */
  accepted: number;
  /** The position of the first that belongs to this run, and not to an earlier one of the session. */
  runStart: number;
  task: Message | undefined;
  /** Whether it came from an earlier run that ended before any provider had accepted it. */
  isFromFailedRun(message: Message): boolean;
}

export interface Reduced {
  /** Each in its old position. One that did not change is the same object. */
  messages: Message[];
  /** The notes that stand for what was left out. Empty if nothing was. */
  notes: string[];
}

/** Claude's limits, which are the lowest of the major providers'. */
const MAX_IMAGE_SIDE = 8000;
const MAX_IMAGE_BYTES = 3.75 * 2 ** 20;

/** Past either limit, old images are dropped down to half of it. Dropping many at once keeps the prompt cache useful. */
const MAX_KEPT_IMAGES = 16;
const MAX_KEPT_IMAGE_BYTES = 4 * 2 ** 20;
const MIN_KEPT_IMAGES = 5;
const MIN_DROPPED_IMAGES = 3;
const MIN_KEPT_WHEN_CROWDED = 2;

export function omit(messages: readonly Message[], omission: Omission, history: MessageHistory): Reduced {
  const notes: string[] = [];
  const noted = (note: string): Part => {
    notes.push(note);
    return { type: 'text', text: note };
  };
  const isOmitted = selectMedia(messages, omission, history);
  const isWithheld = (message: Message, index: number): boolean =>
    omission.text === 'failed_runs'
      ? index >= history.accepted && history.isFromFailedRun(message)
      : omission.text === 'unaccepted' && index >= history.accepted && index < history.runStart;

  const reduced = messages.map((message, index): Message => {
    const withheld = isWithheld(message, index);
    if (message.role === 'assistant') {
      if (withheld) {
        notes.push(WITHHELD_NOTE);
        return {
          role: 'assistant',
          text: WITHHELD_NOTE,
          calls: message.calls.map((call) => ({ ...call, arguments: '{}' })),
        };
      }
      return notes.length && !message.detached ? { ...message, detached: true } : message;
    }
    if (!withheld && !mediaOf(message).some((part) => isOmitted(part, index))) return message;
    const parts = withheld ? [noted(WITHHELD_NOTE), ...mediaOf(message)] : message.content;
    const content = parts.map((part) =>
      part.type !== 'text' && isOmitted(part, index) ? noted(omittedMediaNote(part, omission)) : part,
    );
    return { ...message, content };
  });
  return { messages: reduced, notes };
}

function selectMedia(
  messages: readonly Message[],
  { media, keepImages }: Omission,
  { accepted, runStart, task, isFromFailedRun }: MessageHistory,
): (part: MediaPart, index: number) => boolean {
  if (keepImages !== undefined) {
    const old = new Set(imagesOf(messages.filter((message) => message !== task)).slice(0, -keepImages));
    return (part) => old.has(part);
  }
  return (part, index) => {
    const { kind, pixels, bytes, bound } = inspectMedia(part);
    if (media === 'earlier_runs') return index < runStart;
    // Every API sends such a file as text or as a note, so it is never the kind of thing that is rejected.
    if (media !== 'failed_runs' && (kind === 'text' || bound === 0)) return false;
    switch (media) {
      case 'unusable':
        return (
          kind === 'image' &&
          index >= accepted &&
          (!pixels || Math.max(pixels.width, pixels.height) > MAX_IMAGE_SIDE || bytes > MAX_IMAGE_BYTES)
        );
      case 'new_files':
        return kind !== 'image' && index >= accepted;
      case 'new_images':
        return kind === 'image' && index >= accepted;
      case 'failed_runs':
        return index >= accepted && isFromFailedRun(messages[index] as Message);
      default:
        return media === 'all';
    }
  };
}

/** Returns the notes that the model reads in place of the files of a type that it cannot open. */
export function unopenedFileNotes(messages: readonly Message[], model: Model): string[] {
  const unopened = messages.flatMap(mediaOf).filter((part) => model.mediaTokens?.(part) === 0);
  return unopened.map((part) => unopenedFileNote(part.name, inspectMedia(part).mediaType));
}

function imagesOf(messages: readonly Message[]): MediaPart[] {
  return messages.flatMap(mediaOf).filter((part) => inspectMedia(part).kind === 'image');
}

/**
 * Returns the omission that drops old images, if they have piled up or the window is `crowded`. It never drops one
 * that the model has not seen, or one of the current task.
 */
export function omissionOfOldImages(
  messages: readonly Message[],
  { accepted, task }: MessageHistory,
  crowded: boolean,
): Omission | undefined {
  const images = imagesOf(messages.filter((message) => message !== task));
  const sizes = images.map((part) => inspectMedia(part).bytes);
  const totalBytes = sizes.reduce((sum, bytes) => sum + bytes, 0);
  if (!crowded && images.length <= MAX_KEPT_IMAGES && totalBytes <= MAX_KEPT_IMAGE_BYTES) return undefined;
  const withinBytes = Math.floor(MAX_KEPT_IMAGE_BYTES / 2 / (totalBytes / images.length));
  const wanted = crowded
    ? MIN_KEPT_WHEN_CROWDED
    : Math.max(MIN_KEPT_IMAGES, Math.min(MAX_KEPT_IMAGES / 2, withinBytes));
  const keepImages = Math.max(wanted, imagesOf(messages.slice(accepted)).length);
  return images.length - keepImages >= (crowded ? 1 : MIN_DROPPED_IMAGES) ? { keepImages } : undefined;
}
