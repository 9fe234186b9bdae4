// Turns a file into documents. The client never imports this, which keeps the parsers out of users' bundles.
import { readFile } from 'node:fs/promises';
import { basename, extname } from 'node:path';
import { documentToText, unreadable } from '../documents/formats.js';
import { htmlToText } from '../documents/html.js';
import { readSheets } from '../documents/office.js';
import { type PdfText, readPdf } from '../documents/pdf.js';
import { readSheet } from '../documents/records/table.js';
import { type FileRecord, RECORD_EXTENSIONS, readRecords } from '../documents/records.js';
import { type Charset, charsetFromFlag, charsetOf, decodeText, isBinary } from '../documents/text.js';
import { excerpt, type Json, MAX_CONTENT_BYTES } from '../protocol/content.js';
import { messageOf, PerdureError } from '../protocol/errors.js';
import type { KnowledgeDocument } from '../protocol/memory.js';

export interface SourceFile {
  /** It is the id of the file's document, and begins the id of each of its records. */
  path: string;
  /** The real, absolute path, which identifies the file wherever the command runs. */
  source: string;
  bytes: number;
}

export interface FileContent extends Partial<Omit<PdfText, 'text'>> {
  /** One for the file, or one for each of its records. */
  documents: KnowledgeDocument[];
}

type Reader = (bytes: Buffer, charset: Charset) => Promise<{ title?: string; text: string } & Partial<PdfText>>;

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
  '.pdf': (bytes) => readPdf(bytes).catch((cause: unknown) => Promise.reject(unreadable('PDF', cause))),
  '.docx': async (bytes) => ({ text: await documentToText('Word file', bytes) }),
};
const WORKBOOK_EXTENSIONS = ['.xlsx', '.xlsm'];
export const EXTENSIONS: readonly string[] = [...Object.keys(READERS), ...WORKBOOK_EXTENSIONS, ...RECORD_EXTENSIONS];
export function expectedKinds(extensions: readonly string[]): string {
  return `use files that end in ${extensions.join(', ')}`;
}

/** The file is a valid PDF with no text, such as a scan. */
export class NoTextError extends PerdureError {}

export async function readDocuments({ path, source, bytes }: SourceFile, charsetFlag?: string): Promise<FileContent> {
  const refuse = (problem: string): PerdureError => new PerdureError('invalid', `${path}: ${problem}.`);
  const extension = extname(path).toLowerCase() || '.txt';
  if (!EXTENSIONS.includes(extension)) throw refuse(`${extension} files cannot be read; ${expectedKinds(EXTENSIONS)}`);
  if (bytes > MAX_FILE_BYTES) throw refuse(`it is over ${MAX_FILE_BYTES / 2 ** 20} MiB; split it`);
  if (/\p{Cc}/u.test(path + source)) throw refuse('its path contains a control character; rename it');
  const content = await readFile(path).catch(refuseUnreadable);
  const charset = charsetFromFlag(charsetFlag, content);

  const rethrow = (error: unknown): never => {
    throw refuse(messageOf(error).replace(/\.$/, ''));
  };
  const whole = await READERS[extension]?.(content, charset).catch(rethrow);
  const readRows = (): Promise<FileRecord[]> =>
    WORKBOOK_EXTENSIONS.includes(extension)
      ? readWorkbook(content).catch(rethrow)
      : readRecords(content, path, charset);
  const found = whole ? [{ id: path, ...whole }] : recordDocuments(path, await readRows());
  // An empty file is more often a failed export than a wish to remove what it held.
  if (!found.some(({ title, text }) => title || text.trim())) {
    if (extension !== '.pdf') throw refuse('it has no content');
    throw new NoTextError('invalid', `${path}: it has no text; if it is a scan, run OCR on it first.`);
  }
  const documents = found.map(({ id, title = whole && basename(path, extname(path)), text: given }) => {
    const text = normalizeText(given);
    if (Buffer.byteLength(text) > MAX_CONTENT_BYTES) {
      throw refuse(`it contains a text of over ${MAX_CONTENT_BYTES / 2 ** 20} MiB; split it`);
    }
    return { id, title: excerpt(normalizeText(title ?? '').trim(), MAX_TITLE_LENGTH), text, source };
  });
  const { mayHaveScans, hasMoreThanText, drawingDigest } = whole ?? {};
  return { documents, mayHaveScans, hasMoreThanText, drawingDigest };
}

async function readText(bytes: Buffer, charset: Charset): ReturnType<Reader> {
  if (isBinary(bytes, charset.name)) throw new Error('it is not a text file; if it should be, save it as UTF-8');
  return { text: decodeText('it', bytes, charset) };
}

async function readMarkdown(bytes: Buffer, charset: Charset): ReturnType<Reader> {
  const { text } = await readText(bytes, charset);
  const start = normalizeText(text.slice(0, 4096));
  const [, frontMatter = '', body = start] = /^---\n(.*?)\n---\n(.*)/s.exec(start) ?? [];
  return { title: (/^title: *["']?(.+?)["']?$/m.exec(frontMatter) ?? /^\s*# +(.+)/.exec(body))?.[1], text };
}

async function readHtml(bytes: Buffer, charset: Charset): ReturnType<Reader> {
  const declared = charsetOf(bytes.toString('latin1', 0, 1024));
  const html = decodeText('it', bytes, declared ? { name: declared } : charset);
  const title = await htmlToText(/<title[^<>]*>([^<]*)/i.exec(html)?.[1] ?? '');
  return { title: title || undefined, text: await htmlToText(html) };
}

/** Returns the rows of every sheet, and a record for whatever else a sheet says. */
async function readWorkbook(bytes: Buffer): Promise<FileRecord[]> {
  const sheets = await readSheets(bytes).catch((cause: unknown) => Promise.reject(unreadable('Excel file', cause)));
  return sheets.flatMap(({ name, rows }) => {
    const refuse = (row: number, problem: string): PerdureError =>
      new PerdureError('invalid', `${name}, row ${row}: ${problem}`);
    const { notes, records } = readSheet(rows, refuse);
    const labelled = records.map(({ line, fields }) => ({
      line,
      fields: sheets.length > 1 ? { sheet: name, ...fields } : fields,
    }));
    return notes ? [...labelled, { line: 1, fields: { id: name, title: name, text: notes } }] : labelled;
  });
}

/** A record's text comes first, then its other fields by name, so that the order and case of columns do not matter. */
function recordDocuments(path: string, records: FileRecord[]): KnowledgeDocument[] {
  const taken = new Set<string>();
  return records.map(({ fields }, index) => {
    const values = Object.entries(fields)
      .map(([name, value]) => ({ name: name.toLowerCase(), value: formatValue(value) }))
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

function formatValue(value: Json): string {
  if (value === null) return '';
  if (typeof value !== 'object') return String(value).trim();
  if (Array.isArray(value)) return value.map(formatValue).join(', ');
  return `{ ${Object.entries(value)
    .map(([name, inner]) => `${name}: ${formatValue(inner)}`)
    .join(', ')} }`;
}

/** Normalizes what differs only by the editor or system that saved the text. The first line keeps its indent, as a table needs. */
function normalizeText(text: string): string {
  const lines = text
    .normalize()
    .replaceAll('\u00a0', ' ')
    .split(/\r\n?|\n/);
  return lines
    .map((line) => line.trimEnd())
    .join('\n')
    .replace(/\n{3,}/g, '\n\n')
    .replace(/^\n+|\n+$/g, '');
}

export function refuseUnreadable(cause: NodeJS.ErrnoException): never {
  const problem = cause.code === 'ENOENT' ? 'there is no such file or folder' : `it cannot be read (${cause.code})`;
  throw new PerdureError('invalid', `${cause.path}: ${problem}.`, { cause });
}
