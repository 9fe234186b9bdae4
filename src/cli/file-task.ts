// Turns one file of a batch's folder into a task.

import { extname, parse } from 'node:path';
import { inspectMedia } from '../context/media.js';
import { checkContent } from '../journal/request.js';
import { EXTENSIONS, NoTextError, readDocuments, type SourceFile } from '../memory/read-file.js';
import { type Content, MAX_CONTENT_BYTES, type Part } from '../protocol/content.js';
import { isPerdureError, PerdureError } from '../protocol/errors.js';
import type { KnowledgeDocument } from '../protocol/memory.js';
import { readAttachment } from './attachments.js';

export interface TaskOptions {
  /** Goes before each item's text. */
  instruction?: string;
  charset?: string;
  onNotice(text: string): void;
}

const IMAGE_EXTENSIONS = ['.png', '.jpg', '.jpeg', '.gif', '.webp'];
export const TASK_EXTENSIONS: readonly string[] = [...EXTENSIONS, ...IMAGE_EXTENSIONS];
/** A report's cover, dividers and blank pages look like scans, and are seldom more of it than this. */
const MAX_UNATTACHED_SHARE = 0.1;
/** A task holds an attachment in base64. */
const MAX_ATTACHMENT_MB = (MAX_CONTENT_BYTES * 3) / 4 / 2 ** 20;

/** The task is a document's text. An image, or a PDF with scanned pages, is attached for the model to read. */
export async function readTask(file: SourceFile, { instruction, charset, onNotice }: TaskOptions): Promise<Content> {
  const { path } = file;
  const { text, scannedShare } = await readText(file, charset);
  if (scannedShare) {
    const task = await attach(path, [instruction, text]);
    if (task) return task;
    const problem = `${path} is too large to attach (the limit is ${MAX_ATTACHMENT_MB} MB)`;
    if (scannedShare > MAX_UNATTACHED_SHARE) {
      throw new PerdureError('too_large', `${problem}, and its text cannot be extracted: shrink it, or run OCR on it.`);
    }
    onNotice(`${problem}. The agent gets its text, and is told which pages may be scans.`);
  }
  const task = withInstruction(instruction, text);
  // One invalid task would get the whole batch refused.
  checkContent(path, task);
  return task;
}

export function withInstruction(instruction: string | undefined, content: Content): Content {
  if (instruction === undefined) return content;
  return typeof content === 'string'
    ? `${instruction}\n\n${content}`
    : [{ type: 'text', text: instruction }, ...content];
}

async function readText(file: SourceFile, charset?: string): Promise<{ text: string; scannedShare: number }> {
  const picture = { text: '', scannedShare: 1 };
  if (IMAGE_EXTENSIONS.includes(extname(file.path).toLowerCase())) return picture;
  // A document with no title of its own is named after its file.
  const withTitle = ({ title = '', text }: KnowledgeDocument): string =>
    title === parse(file.path).name || text.includes(title) ? text : `${title}\n${text}`;
  try {
    const { documents, scannedShare } = await readDocuments(file, charset);
    return { text: documents.map(withTitle).join('\n\n'), scannedShare };
  } catch (error) {
    if (error instanceof NoTextError) return picture;
    throw error;
  }
}

/** Returns undefined if the task would be too large. A PDF's text goes too, for a model that cannot open files. */
async function attach(path: string, texts: (string | undefined)[]): Promise<Part[] | undefined> {
  const content = [...texts.flatMap((text) => (text ? { type: 'text', text } : [])), await readAttachment(path)];
  try {
    const parts = checkContent(path, content);
    if (parts.every((part) => part.type !== 'image' || inspectMedia(part).pixels)) return parts;
  } catch (error) {
    if (isPerdureError(error) && error.code === 'too_large') return undefined;
    throw error;
  }
  throw new PerdureError('invalid', `${path}: it is not a PNG, JPEG, GIF or WebP image.`);
}
