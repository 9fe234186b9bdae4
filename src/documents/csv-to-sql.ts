// Turns a CSV file into the SQLite statements that make it a table.
import { excerpt } from '../protocol/content.js';
import { readGrid } from './records/table.js';
import { openRecordFile } from './records.js';

interface Column {
  /** Quoted for SQL. */
  name: string;
  type: 'INTEGER' | 'REAL' | 'TEXT';
  /** For a column of text, the values that a numeric column would not keep. */
  examples?: string[];
  hasAmounts: boolean;
}

export const CSV_USAGE = 'csv2sql FILE [TABLE] | sqlite3 data.db';

const PLAIN_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
/** Such as 52,91 or $1,200.50. */
const AMOUNT = /^\D{0,4}\d[\d ']*[.,][\d.,]+\D{0,4}$/;
/** A float keeps this many digits. */
const MAX_DIGITS = 15;
/** SQLite holds all of a statement in memory. */
const ROWS_PER_INSERT = 500;
const EXAMPLE_LENGTH = 40;
const TEXT_ADVICE = 'sum() and comparisons give wrong results on numbers in TEXT columns: to calculate with';

/** `summary` says how the file was read, and why each column of text is not numeric. */
export function csvToSql(
  bytes: Uint8Array,
  { file, table }: { file: string; table: string },
): { sql: string; summary: string } {
  const { text, refuse } = openRecordFile(bytes, file);
  const { headerLine, names, rows } = readGrid(text, refuse);
  const columns = distinctNames(names).map((name, index): Column => {
    const cells = rows.map((row) => row[index]?.trim() ?? '').filter(Boolean);
    return { name: quote(name, '"'), ...typeOf(cells), hasAmounts: hasAmounts(cells) };
  });

  const target = quote(table, '"');
  // Loading a file twice must not double its rows.
  const statements = [
    `DROP TABLE IF EXISTS ${target}`,
    `CREATE TABLE ${target} (${columns.map(definitionOf).join(', ')})`,
  ];
  for (let start = 0; start < rows.length; start += ROWS_PER_INSERT) {
    const tuples = rows.slice(start, start + ROWS_PER_INSERT).map((row) => tupleOf(row, columns));
    statements.push(`INSERT INTO ${target} VALUES ${tuples.join(',')}`);
  }

  const summary = `Table ${target}, ${rows.length} rows below the header on line ${headerLine}: ${columns.map(describe).join(', ')}.`;
  const amounts = columns.filter((column) => column.type === 'TEXT' && column.hasAmounts);
  const advice = amounts.length
    ? ` ${TEXT_ADVICE} ${amounts.map(({ name }) => name).join(', ')}, clean and CAST first.`
    : '';
  return { sql: `${statements.join(';\n')};\n`, summary: summary + advice };
}

/** SQLite ignores the case of names. */
function distinctNames(names: string[]): string[] {
  const taken = new Set<string>();
  return names.map((given, index) => {
    let name = given;
    while (taken.has(name.toLowerCase())) name = `${name} ${index + 1}`;
    taken.add(name.toLowerCase());
    return name;
  });
}

/** A column is text if a cell is not a plain number, or as a number would equal a different cell, as versions 1.1 and 1.10 would. */
function typeOf(cells: string[]): Pick<Column, 'type' | 'examples'> {
  const spellings = new Map<number, string>();
  for (const cell of cells) {
    if (!isPlainNumber(cell)) return { type: 'TEXT', examples: [cell] };
    const other = spellings.get(Number(cell)) ?? cell;
    if (other !== cell) return { type: 'TEXT', examples: [other, cell] };
    spellings.set(Number(cell), cell);
  }
  // A NUMERIC column would store 10.00 as an integer, and so divide it as one.
  return { type: cells.some((cell) => cell.includes('.')) ? 'REAL' : 'INTEGER' };
}

/** A column of digits alone holds ids. Beside a placeholder such as N/A, they may be amounts. */
function hasAmounts(cells: string[]): boolean {
  return (
    cells.some((cell) => AMOUNT.test(cell) || PLAIN_NUMBER.test(cell)) && !cells.every((cell) => /^\d+$/.test(cell))
  );
}

/** A longer number is one too if it is a float as programs print it, such as 0.30000000000000004. */
function isPlainNumber(cell: string): boolean {
  const isExact =
    cell.replace(/^[-0.]+|\./g, '').length <= MAX_DIGITS || (cell.includes('.') && String(Number(cell)) === cell);
  return isExact && PLAIN_NUMBER.test(cell);
}

function definitionOf({ name, type }: Column): string {
  return `${name} ${type}`;
}

function describe(column: Column): string {
  const examples = column.examples?.map((cell) => JSON.stringify(excerpt(cell, EXAMPLE_LENGTH)));
  return definitionOf(column) + (examples ? ` (to keep ${examples.join(' apart from ')})` : '');
}

/** Text keeps the spaces around it, which may be all that tells two values apart. */
function tupleOf(row: string[], columns: Column[]): string {
  const cells = row.map((cell, index) => (columns[index]?.type === 'TEXT' ? cell : cell.trim()));
  return `(${cells.map((cell) => (cell ? quote(cell, "'") : 'NULL')).join(',')})`;
}

/** An SQL name or string. */
export function quote(text: string, mark: '"' | "'"): string {
  return mark + text.replaceAll(mark, mark + mark) + mark;
}
