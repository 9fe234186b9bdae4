// Reads tables and lists of objects, as spreadsheets, editors and scripts really save them.
import { extname } from 'node:path';
import type { Json } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';
import { type Charset, decodeText, isBinary } from './text.js';

export interface FileRecord {
  /** Where it starts, from 1. */
  line: number;
  /** From a table: trimmed text under trimmed column names, in the file's own case, without the empty cells. */
  fields: { [name: string]: Json };
}

/** Creates the error for a problem on a line. */
export type Refuse = (line: number, problem: string) => PerdureError;

const TABLE_EXTENSIONS = ['.csv', '.tsv'];
export const RECORD_EXTENSIONS: readonly string[] = [...TABLE_EXTENSIONS, '.json', '.jsonl', '.ndjson'];

/** Returns the records of a file. Its name decides the format, and begins each error message. */
export async function readRecords(bytes: Uint8Array, name: string, charset?: Charset): Promise<FileRecord[]> {
  const extension = extname(name).toLowerCase();
  if (!RECORD_EXTENSIONS.includes(extension)) {
    throw new PerdureError('invalid', `${name}: expected a file that ends in ${RECORD_EXTENSIONS.join(', ')}.`);
  }
  const { text, refuse } = openRecordFile(bytes, name, charset);
  if (TABLE_EXTENSIONS.includes(extension)) return (await import('./records/table.js')).readTable(text, refuse);
  return (await import('./records/json.js')).readJson(text, refuse);
}

/** Returns the file's text, ready to parse, and the way to report a problem in it. */
export function openRecordFile(bytes: Uint8Array, name: string, charset?: Charset): { text: string; refuse: Refuse } {
  if (isBinary(bytes, charset?.name)) {
    throw new PerdureError('invalid', `${name} is not a text file. If it should be, save it as UTF-8.`);
  }
  return {
    text: withoutFence(decodeText(name, bytes, charset).replace(/\r\n?/g, '\n')),
    refuse: (line, problem) => new PerdureError('invalid', `${name}, line ${line}: ${problem}.`),
  };
}

/** Blanks the code fence around text copied from a chat, keeping the line numbers. */
function withoutFence(text: string): string {
  const fenced = /^(\s*)```.*([\s\S]*)\n```$/.exec(text.trimStart().startsWith('```') ? text.trimEnd() : '');
  return fenced ? `${fenced[1]}${fenced[2]}` : text;
}
