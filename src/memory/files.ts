// Turns files into documents. The client never imports this, which keeps the parsers out of users' bundles.
import { readdir, readFile, realpath, stat } from 'node:fs/promises';
import { basename, extname, join, relative, resolve, sep } from 'node:path';
import { htmlToText } from '../documents/html.js';
import { pdfToText } from '../documents/pdf.js';
import { type FileRecord, RECORD_EXTENSIONS, readRecords } from '../documents/records.js';
import { decodeText } from '../documents/text.js';
import { excerpt, type Json, MAX_CONTENT_BYTES } from '../protocol/content.js';
import { messageOf, PerdureError } from '../protocol/errors.js';
import type { KnowledgeDocument } from '../protocol/memory.js';
import type { Queryable } from '../store/database.js';
import type { Owner } from './owner.js';

export interface SourceFile {
  /** It is the id of the file's document, and begins the id of each of its records. */
  path: string;
  /** What tells this file from any other, wherever the command runs. */
  source: string;
  bytes: number;
}

type Reader = (bytes: Buffer) => Promise<{ title?: string; text: string }>;

const MAX_FILE_BYTES = 256 * 2 ** 20;
const MAX_TITLE_LENGTH = 200;
const MAX_RECORD_ID_LENGTH = 200;

const READERS: Record<string, Reader> = {
  '.md': readMarkdown,
  '.markdown': readMarkdown,
  '.mdx': readMarkdown,
  '.txt': readText,
  '.rst': readText,
  '.html': readHtml,
  '.htm': readHtml,
  '.pdf': async (bytes) => ({ text: await pdfToText(bytes) }),
};
const EXTENSIONS = [...Object.keys(READERS), ...RECORD_EXTENSIONS];

/** The real, absolute path. A file that has gone keeps the one that it had. */
export function sourceOf(path: string): Promise<string> {
  return realpath(path).catch(() => resolve(path));
}

/** The files named, and those of a known kind in the folders named. Hidden files, links and packages are passed over. */
export async function findFiles(paths: string[]): Promise<SourceFile[]> {
  const files = new Map<string, SourceFile>();
  const visit = async (path: string): Promise<void> => {
    const found = await stat(path);
    if (!found.isDirectory()) {
      const source = await sourceOf(path);
      if (!files.has(source)) files.set(source, { path: withSlashes(relative('.', path)), source, bytes: found.size });
      return;
    }
    for (const entry of await readdir(path, { withFileTypes: true })) {
      if (entry.name.startsWith('.') || entry.name === 'node_modules') continue;
      const isKnown = entry.isFile() && EXTENSIONS.includes(extname(entry.name).toLowerCase());
      if (isKnown || entry.isDirectory()) await visit(join(path, entry.name));
    }
  };
  for (const path of paths) await visit(path).catch(refuseUnreadable);
  if (files.size) return [...files.values()];
  throw new PerdureError('invalid', `There is nothing to add in ${paths.join(', ')}: ${expectedKinds()}.`);
}

/** Gives its absolute path to each file whose relative one is already the id of something else. */
export async function avoidTakenIds(database: Queryable, owner: Owner, files: SourceFile[]): Promise<SourceFile[]> {
  // "$" is the character after "#", so the range holds the ids of a file's records.
  const rows = await database.query<{ path: string }>(
    `select path from perdure.collections owned, unnest($3::text[], $4::text[]) file (path, source), lateral (
       select from perdure.documents where collection = owned.id and id >= path and id < path || '$'
         and (id = path or id >= path || '#') and documents.source is distinct from file.source limit 1) other
     where tenant = $1 and user_id = $2`,
    [...owner, files.map(({ path }) => path), files.map(({ source }) => source)],
  );
  const taken = new Set(rows.map(({ path }) => path));
  return files.map((file) => (taken.has(file.path) ? { ...file, path: withSlashes(resolve(file.path)) } : file));
}

function withSlashes(path: string): string {
  return path.replaceAll(sep, '/');
}

/** A document for the file, or one for each of its records. */
export async function readDocuments({ path, source, bytes }: SourceFile): Promise<KnowledgeDocument[]> {
  const refuse = (problem: string): PerdureError => new PerdureError('invalid', `${path}: ${problem}.`);
  const extension = extname(path).toLowerCase() || '.txt';
  if (!EXTENSIONS.includes(extension)) throw refuse(`${extension} files cannot be read; ${expectedKinds()}`);
  if (bytes > MAX_FILE_BYTES) throw refuse(`it is over ${MAX_FILE_BYTES / 2 ** 20} MiB; split it`);
  if (/\p{Cc}/u.test(path + source)) throw refuse('its path holds a control character; rename it');
  const content = await readFile(path).catch(refuseUnreadable);

  const reader = READERS[extension];
  const whole = await reader?.(content).catch((error: unknown) => {
    throw refuse(messageOf(error).replace(/\.$/, ''));
  });
  const documents = whole ? [{ id: path, ...whole }] : recordDocuments(path, await readRecords(content, path));
  // An empty file is more often a failed export than a wish to remove what it held.
  if (!documents.some(({ title, text }) => title || text.trim())) {
    throw refuse(extension === '.pdf' ? 'it has no text; if it is a scan, run OCR on it first' : 'it has no content');
  }
  return documents.map(({ id, title = whole && basename(path, extname(path)), text: given }) => {
    const text = tidy(given);
    if (Buffer.byteLength(text) > MAX_CONTENT_BYTES) {
      throw refuse(`it holds a text of over ${MAX_CONTENT_BYTES / 2 ** 20} MiB; split it`);
    }
    return { id, title: excerpt(tidy(title ?? ''), MAX_TITLE_LENGTH), text, source };
  });
}

async function readText(bytes: Buffer): ReturnType<Reader> {
  const text = decodeText(bytes);
  // Exports leave NULs and logs leave colour codes, but only binary data is full of the other control characters.
  const start = text.slice(0, 4096);
  const controls =
    start
      .replaceAll('\0', '')
      .replaceAll('\u001b', '')
      .match(/(?!\s)\p{Cc}/gu)?.length ?? 0;
  if (controls > start.length / 20) throw new Error('it is not a text file');
  if (start.split('\0').length > start.length / 3 + 1) throw new Error('it is full of NUL bytes; save it as UTF-8');
  return { text };
}

async function readMarkdown(bytes: Buffer): ReturnType<Reader> {
  const { text } = await readText(bytes);
  const start = tidy(text.slice(0, 4096));
  const [, frontMatter = '', body = start] = /^---\n(.*?)\n---\n(.*)/s.exec(start) ?? [];
  return { title: (/^title: *["']?(.+?)["']?$/m.exec(frontMatter) ?? /^\s*# +(.+)/.exec(body))?.[1], text };
}

async function readHtml(bytes: Buffer): ReturnType<Reader> {
  const html = decodeText(bytes, /<meta [^>]*charset=["']?([\w-]+)/i.exec(bytes.toString('latin1', 0, 1024))?.[1]);
  const title = await htmlToText(/<title[^<>]*>([^<]*)/i.exec(html)?.[1] ?? '');
  return { title: title || undefined, text: await htmlToText(html) };
}

/** A record's text comes first, then its other fields by name, so that the order and case of columns do not matter. */
function recordDocuments(path: string, records: FileRecord[]): KnowledgeDocument[] {
  const taken = new Set<string>();
  return records.map(({ fields }, index) => {
    const values = Object.entries(fields)
      .map(([name, value]) => ({ name: name.toLowerCase(), value: printed(value) }))
      .filter(({ value }) => value)
      .sort((one, other) => (one.name < other.name ? -1 : 1));
    const [id, title, text] = [/^_?id$/, /^title$/, /^(text|content|body)$/].map((pattern) =>
      values.find(({ name }) => pattern.test(name)),
    );
    let name = excerpt(id?.value ?? '', MAX_RECORD_ID_LENGTH) || `row-${index + 1}`;
    while (taken.has(name)) name = `${name}-${index + 1}`;
    taken.add(name);
    // Without a text, the record is a row of data, and its id is something that people search for.
    const others = values.filter((field) => field !== title && field !== text && (field !== id || !text));
    const lines = [text?.value ?? '', ...others.map(({ name, value }) => `${name}: ${value}`)];
    return { id: `${path}#${name}`, title: title?.value, text: lines.join('\n') };
  });
}

function printed(value: Json): string {
  if (value === null) return '';
  if (typeof value !== 'object') return String(value).trim();
  if (Array.isArray(value)) return value.map(printed).join(', ');
  return `{ ${Object.entries(value)
    .map(([name, inner]) => `${name}: ${printed(inner)}`)
    .join(', ')} }`;
}

/** Evens out what differs only by the editor or system that saved the text. */
function tidy(text: string): string {
  const lines = text
    .normalize()
    .replaceAll('\u00a0', ' ')
    .split(/\r\n?|\n/);
  return lines
    .map((line) => line.trimEnd())
    .join('\n')
    .replace(/\n{3,}/g, '\n\n')
    .trim();
}

function expectedKinds(): string {
  return `give files that end in ${EXTENSIONS.join(', ')}`;
}

function refuseUnreadable(cause: NodeJS.ErrnoException): never {
  const problem = cause.code === 'ENOENT' ? 'there is no such file or folder' : `it cannot be read (${cause.code})`;
  throw new PerdureError('invalid', `${cause.path}: ${problem}.`, { cause });
}
