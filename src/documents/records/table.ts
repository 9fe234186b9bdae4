import Papa from 'papaparse';
import type { FileRecord, Refuse } from '../records.js';
import { lineCounter } from './lines.js';

interface Row {
  line: number;
  cells: string[];
  /** The cells before they were trimmed, if any has spaces around it. */
  untrimmed?: string[];
}

/** A table with its cells as they were written. */
export interface Grid {
  headerLine: number;
  names: string[];
  /** Each has a cell for each name. */
  rows: string[][];
}

const DELIMITERS = [',', ';', '\t', '|'];
/** How many rows are looked at to find the delimiter and the header. */
const SAMPLE_ROWS = 30;

/** Reads CSV with any usual delimiter. Titles and notes above the header, and empty rows, are skipped. */
export function readTable(text: string, refuse: Refuse): FileRecord[] {
  return recordsOf(rowsFromHeader(text, refuse), refuse);
}

/** Like `readTable()`, but keeps the order of the columns, and the spaces around a value. */
export function readGrid(text: string, refuse: Refuse): Grid {
  const [header, ...body] = rowsFromHeader(text, refuse);
  if (!header) throw refuse(1, 'there is no header');
  const names = columnNames(header.cells);
  // Spaces around a column's name, as in "id, city", show that those around its values are only layout.
  const isPadded = header.cells.map((cell, index) => (header.untrimmed?.[index] ?? cell) !== cell);
  const rows = body.map((row) => {
    checkWidth(row, header, refuse);
    return names.map((_, index) => (isPadded[index] ? row.cells : (row.untrimmed ?? row.cells))[index] ?? '');
  });
  return { headerLine: header.line, names, rows };
}

function rowsFromHeader(text: string, refuse: Refuse): Row[] {
  const declared = /^"?sep=(.)/i.exec(text)?.[1];
  // Notes are blanked and not removed, to keep the line numbers. "# of items,Name" is a header, not a note.
  const table = text.replace(/^("?sep=.*\n)?(#[^,;\t\n]*\n|# [\w ]+: .*\n)*/i, (notes) => notes.replace(/.+/g, ''));
  const rows = splitRows(table, declared ?? guessDelimiter(table), refuse);
  return rows.slice(findHeader(rows));
}

/** Reads a sheet of a workbook. Its `notes` are the rows that belong to no record, such as a title. */
export function readSheet(sheet: string[][], refuse: Refuse): { notes: string; records: FileRecord[] } {
  const all = sheet.map((cells, index) => ({ line: index + 1, cells })).filter(({ cells }) => cells.some(Boolean));
  // A table need not start in the first column.
  const firstColumn = all.reduce((first, { cells }) => Math.min(first, cells.findIndex(Boolean)), Infinity);
  const rows = all.map(({ line, cells }) => ({ line, cells: cells.slice(firstColumn) }));
  const headerIndex = findHeader(rows);
  const records = recordsOf(rows.slice(headerIndex), refuse);
  const notes = records.length ? rows.slice(0, headerIndex) : rows;
  return { notes: notes.map(({ cells }) => cells.filter(Boolean).join(' | ')).join('\n'), records };
}

function recordsOf([header, ...body]: Row[], refuse: Refuse): FileRecord[] {
  if (!header) return [];
  const names = columnNames(header.cells);
  return body.map(({ line, cells }) => {
    checkWidth({ line, cells }, header, refuse);
    return { line, fields: Object.fromEntries(cells.flatMap((cell, index) => (cell ? [[names[index], cell]] : []))) };
  });
}

function checkWidth({ line, cells }: Row, header: Row, refuse: Refuse): void {
  if (!cells.slice(header.cells.length).some(Boolean)) return;
  const counts = `${cells.length} fields, but the header on line ${header.line} has ${header.cells.length}`;
  throw refuse(line, `${counts}; put quotes around a value that contains the separator`);
}

/** Picks the delimiter that gives most rows as many cells as the header. A title misleads Papa's own guess. */
function guessDelimiter(text: string): string {
  const scored = DELIMITERS.map((delimiter) => {
    const { data } = Papa.parse<string[]>(trimAroundQuotes(text.slice(0, 2 ** 20), delimiter), {
      delimiter,
      newline: '\n',
      preview: SAMPLE_ROWS,
    });
    const widths = data.map((cells) => (cells.length > 1 || cells[0]?.trim() ? cells.length : 0));
    // It must split the header, which begins the file or follows an empty line.
    const headers = widths.filter((width, index) => width > 1 && !widths[index - 1]);
    const agreeing = widths.filter((width) => headers.includes(width)).length;
    return { delimiter, agreeing, width: headers[0] ?? 0 };
  });
  return scored.sort((one, other) => other.agreeing - one.agreeing || other.width - one.width)[0]?.delimiter as string;
}

/** Removes the spaces that people type between a delimiter and a quote, which would make the quote plain text. */
function trimAroundQuotes(text: string, delimiter: string): string {
  const edge = `[\\n\\u{${delimiter.charCodeAt(0).toString(16)}}]`;
  return text.replace(new RegExp(`(^|${edge}) *("[^"]*(?:""[^"]*)*") *(?=${edge}|$)`, 'gu'), '$1$2');
}

function splitRows(loose: string, delimiter: string, refuse: Refuse): Row[] {
  const text = trimAroundQuotes(loose, delimiter);
  const lineAt = lineCounter(text);
  const rows: Row[] = [];
  let start = 0;
  Papa.parse<string[]>(text, {
    delimiter,
    newline: '\n',
    step({ data, errors, meta }) {
      const line = lineAt(start);
      start = meta.cursor;
      if (errors.length) throw refuse(line, 'a quoted value is not closed properly; write a quote inside one as ""');
      const cells = data.map((cell) => cell.trim());
      const untrimmed = cells.some((cell, index) => cell !== data[index]) ? data : undefined;
      if (cells.some(Boolean)) rows.push({ line, cells, untrimmed });
    },
  });
  return rows;
}

/** Titles and group names fill at most half as many cells as the table's usual row. */
function findHeader(rows: Row[]): number {
  const sample = rows.slice(0, SAMPLE_ROWS);
  const filled = sample.map(({ cells }) => cells.filter(Boolean).length);
  const usual = filled.toSorted((one, other) => other - one)[Math.floor(filled.length / 4)] ?? 0;
  return sample.findIndex(({ line, cells }, index) => {
    if ((filled[index] as number) * 2 > usual) return true;
    const next = sample[index + 1] as Row;
    // A data frame leaves its first column unnamed.
    if (cells.length === next.cells.length) return cells.slice(1).every(Boolean);
    // A short row right above longer ones may be a header over unquoted commas, so an error is safer than a guess.
    return cells.length < next.cells.length && next.line === line + 1;
  });
}

function columnNames(cells: string[]): string[] {
  const names = new Set<string>();
  for (const [index, cell] of cells.entries()) {
    let name = cell || `column ${index + 1}`;
    while (names.has(name)) name = `${name} ${index + 1}`;
    names.add(name);
  }
  return [...names];
}
