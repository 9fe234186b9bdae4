// Turns one file of a batch's folder into a task.

import { extname, parse } from 'node:path';
import { inspectMedia } from '../context/media.js';
import { digest } from '../journal/json.js';
import { checkContent } from '../journal/request.js';
import { EXTENSIONS, type FileContent, NoTextError, readDocuments, type SourceFile } from '../memory/read-file.js';
import { type Content, MAX_CONTENT_BYTES, type Part } from '../protocol/content.js';
import { isPerdureError, PerdureError } from '../protocol/errors.js';
import type { KnowledgeDocument } from '../protocol/memory.js';
import { readAttachment } from './attachments.js';

export interface TaskOptions {
  /** Goes before each item's text. */
  instruction?: string;
  charset?: string;
  /** How to send a PDF. By default it is attached if its text may not be all of it. */
  pdf?: 'text' | 'attach';
  /** The agent has an `input` guard, which can check a PDF's text but not an attached PDF. */
  isGuarded?: boolean;
  onNotice(text: string): void;
}

const IMAGE_EXTENSIONS = ['.png', '.jpg', '.jpeg', '.gif', '.webp'];
export const TASK_EXTENSIONS: readonly string[] = [...EXTENSIONS, ...IMAGE_EXTENSIONS];
/** A task holds an attachment in base64. */
const MAX_ATTACHMENT_MB = (MAX_CONTENT_BYTES * 3) / 4 / 2 ** 20;

export interface FileTask {
  task: Content;
  /** Of the document's text and what it draws, unless it may be a scan. Unlike its bytes, they are the same after another export. */
  contentDigest?: string;
}

/** The task is a document's text. An image, or a PDF that has more than text, is attached for the model to read. */
export async function readTask(file: SourceFile, options: TaskOptions): Promise<FileTask> {
  const { path } = file;
  const { instruction, pdf, isGuarded } = options;
  const extension = extname(path).toLowerCase();
  if (IMAGE_EXTENSIONS.includes(extension)) return { task: await attach(path, instruction) };

  const { text, hasMoreThanText, mayHaveScans, drawingDigest } = await readText(file, options);
  const contentDigest = mayHaveScans ? undefined : digest([text, drawingDigest]);
  if (extension === '.pdf' && (pdf ? pdf === 'attach' : hasMoreThanText)) {
    if (!pdf && isGuarded && text) {
      const choice = 'add --pdf text to send only its text, or --pdf attach to send it unchecked';
      throw new PerdureError(
        'invalid',
        `${path} has more than text, and guards cannot check an attached PDF: ${choice}.`,
      );
    }
    return { task: await attach(path, instruction, text), contentDigest };
  }
  const task = withInstruction(instruction, text);
  // One invalid task would get the whole batch refused.
  checkContent(path, task);
  return { task, contentDigest };
}

export function withInstruction(instruction: string | undefined, content: Content): Content {
  if (instruction === undefined) return content;
  return typeof content === 'string'
    ? `${instruction}\n\n${content}`
    : [{ type: 'text', text: instruction }, ...content];
}

async function readText(
  file: SourceFile,
  { charset, pdf }: TaskOptions,
): Promise<{ text: string } & Omit<FileContent, 'documents'>> {
  // A document with no title of its own is named after its file.
  const withTitle = ({ title = '', text }: KnowledgeDocument): string =>
    title === parse(file.path).name || text.includes(title) ? text : `${title}\n${text}`;
  try {
    const { documents, ...found } = await readDocuments(file, charset);
    return { text: documents.map(withTitle).join('\n\n'), ...found };
  } catch (error) {
    if (!(error instanceof NoTextError)) throw error;
    if (pdf !== 'text') return { text: '', hasMoreThanText: true, mayHaveScans: true };
    throw new PerdureError('invalid', `${file.path} has no text: run OCR on it, or leave out --pdf text to attach it.`);
  }
}

/** A PDF's `text` goes too, for a model that cannot open files. */
async function attach(path: string, instruction: string | undefined, text = ''): Promise<Part[]> {
  const texts = [instruction, text].flatMap((each) => (each ? { type: 'text', text: each } : []));
  try {
    const parts = checkContent(path, [...texts, await readAttachment(path)]);
    if (parts.every((part) => part.type !== 'image' || inspectMedia(part).pixels)) return parts;
  } catch (error) {
    if (!isPerdureError(error, 'too_large')) throw error;
    const fix = text ? 'shrink it, or add --pdf text to send only its text' : 'shrink it';
    throw new PerdureError(
      'too_large',
      `${path} is too large to attach (the limit is ${MAX_ATTACHMENT_MB} MB): ${fix}.`,
    );
  }
  throw new PerdureError('invalid', `${path}: it is not a PNG, JPEG, GIF or WebP image.`);
}
