// Writes the results of `perdure batch`, as CSV or JSON Lines.

import { createWriteStream } from 'node:fs';
import { rename } from 'node:fs/promises';
import { extname } from 'node:path';
import { pipeline } from 'node:stream/promises';
import Papa from 'papaparse';
import type { Batch, ItemState } from '../client/index.js';
import { asText } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';

const PAGE_ITEMS = 500;
/** A spreadsheet runs a cell that begins like this. */
const FORMULA = /^\s*[=+\-@]|^[\t\r]/;
/** A spreadsheet changes these when it reads them as numbers or dates: 00123, a long id, 1E5, 3-4 and 12/25. */
const MISREAD = /^\s*(0\d+|\d{12,}|\d+(\.\d+)?e[+-]?\d+|\d{1,4}[-/]\d{1,2})\s*$/i;
const NEEDS_PREFIX = new RegExp(`${FORMULA.source}|${MISREAD.source}`, 'i');
const COLUMNS = [
  'id',
  'status',
  'answer',
  'reason',
  'message',
  'unknown_outcomes',
  'cost',
  'input_tokens',
  'output_tokens',
  'upper_bound',
  'run_id',
];

/** Yields each item, ended or not, in order. */
export async function* itemsOf(batch: Batch): AsyncGenerator<ItemState> {
  for (let after = 0; ; ) {
    const items = await batch.items({ after, limit: PAGE_ITEMS });
    yield* items;
    if (items.length < PAGE_ITEMS) return;
    after = (items.at(-1) as ItemState).position;
  }
}

/** Yields one line for each item. In a CSV, each of the answer's `fields` has a column too. */
export async function* resultLines(
  items: AsyncIterable<ItemState>,
  format: 'csv' | 'jsonl',
  fields: string[] = [],
): AsyncGenerator<string> {
  // The byte order mark makes Excel read UTF-8.
  if (format === 'csv') yield `\uFEFF${Papa.unparse([[...COLUMNS, ...fields.map((field) => `answer.${field}`)]])}\r\n`;
  for await (const item of items) yield format === 'csv' ? csvLine(item, fields) : jsonLine(item);
}

function jsonLine({ id, runId, result }: ItemState): string {
  return `${JSON.stringify({ id, runId, ...(result ?? { status: 'unfinished' }) })}\n`;
}

function toCell(value: unknown): string | number | undefined {
  return value === undefined || typeof value === 'number' ? value : asText(value);
}

function csvLine({ id, runId, result }: ItemState, fields: string[]): string {
  const { status = 'unfinished', answer, reason, message, unknownOutcomes, usage } = result ?? {};
  const cost = usage && !usage.costUnknown ? Number(usage.cost.toFixed(6)) : undefined;
  const row = [
    id,
    status,
    toCell(answer),
    reason,
    message,
    unknownOutcomes?.map(({ id, tool }) => `${tool} (call ${id})`).join(', '),
    cost,
    usage?.inputTokens,
    usage?.outputTokens,
    usage?.upperBound,
    runId,
    ...fields.map((field) => toCell(Object(answer)[field] ?? undefined)),
  ];
  // Quoted, since a spreadsheet that splits at ";" would otherwise start a new cell within a text.
  return `${Papa.unparse([row], { escapeFormulae: NEEDS_PREFIX, quotes: (value) => typeof value === 'string' })}\r\n`;
}

export function resultFormatOf(path: string): 'csv' | 'jsonl' {
  const extension = extname(path).toLowerCase();
  if (extension === '.csv') return 'csv';
  if (extension === '.jsonl' || extension === '.ndjson') return 'jsonl';
  throw new PerdureError('invalid', `--out ${path}: expected a file that ends in .csv or .jsonl.`);
}

/** An earlier file is replaced only by a whole one. */
export async function writeResults(items: AsyncIterable<ItemState>, path: string, fields: string[]): Promise<void> {
  const temporaryPath = `${path}.new`;
  await pipeline(resultLines(items, resultFormatOf(path), fields), createWriteStream(temporaryPath));
  await rename(temporaryPath, path);
}
