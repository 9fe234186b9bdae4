import { decodeText } from '../documents/text.js';
import type { MediaPart, Part } from '../protocol/content.js';

export const PDF = /^application\/pdf$/;

const IMAGE = /^image\/(png|jpeg|gif|webp)$/;
const TEXT = /^text\/|[/+](json|xml|yaml)$/;

/**
 * Parts that a wire takes. A file of text becomes text, and any other that the provider would refuse becomes a note,
 * since a refused part would stay in the transcript and fail every later request.
 */
export function sendableParts(parts: Part[], fileTypes: RegExp): Part[] {
  return parts.map((part): Part => {
    if (part.type === 'text') return part;
    const mediaType = part.mediaType
      .toLowerCase()
      .replace(/\s*;.*/, '')
      .replace('image/jpg', 'image/jpeg');
    if (IMAGE.test(mediaType)) return { ...part, type: 'image', mediaType };
    if (fileTypes.test(mediaType)) return { ...part, type: 'file', mediaType };
    const label = [part.name, mediaType].filter(Boolean).join(', ');
    if (!TEXT.test(mediaType)) return { type: 'text', text: `[A file that you cannot open: ${label}]` };
    const text = decodeText(Buffer.from(part.data, 'base64'));
    return { type: 'text', text: `[File: ${label}]\n${text}` };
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
