import { inspectMedia, textOfFile } from '../context/media.js';
import { unopenedFileNote } from '../context/prompts.js';
import type { MediaPart, Part } from '../protocol/content.js';

export const PDF = /^application\/pdf$/;

const IMAGE = /^image\/(png|jpeg|gif|webp)$/;

/** Whether the API receives the content of this image or file, as opposed to a note about it. */
export function isSent(part: MediaPart, fileTypes: RegExp): boolean {
  const { kind, mediaType } = inspectMedia(part);
  return kind === 'text' || IMAGE.test(mediaType) || fileTypes.test(mediaType);
}

/**
 * Returns parts that an API accepts. Each is labelled with the type that its bytes show, a file of text becomes text,
 * and a file that the provider would reject becomes a note.
 */
export function sendableParts(parts: Part[], fileTypes: RegExp): Part[] {
  return parts.map((part): Part => {
    if (part.type === 'text') return part;
    const { mediaType } = inspectMedia(part);
    if (!isSent(part, fileTypes)) return { type: 'text', text: unopenedFileNote(part.name, mediaType) };
    const text = textOfFile(part);
    if (text === undefined) return { ...part, type: IMAGE.test(mediaType) ? 'image' : 'file', mediaType };
    return { type: 'text', text: `[File: ${[part.name, mediaType].filter(Boolean).join(', ')}]\n${text}` };
  });
}

export function dataUrl({ mediaType, data }: MediaPart): string {
  return `data:${mediaType};base64,${data}`;
}

export function fileName({ name, mediaType }: MediaPart): string {
  return name ?? (PDF.test(mediaType) ? 'file.pdf' : 'file');
}

export function isText(parts: Part[]): boolean {
  return parts.every(({ type }) => type === 'text');
}
