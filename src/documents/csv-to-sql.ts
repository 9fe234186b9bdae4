// Turns a CSV file into the SQLite statements that make it a table.
import { excerpt } from '../protocol/content.js';
import { readTable } from './records/table.js';
import { openRecordFile } from './records.js';

interface Column {
  /** Quoted for SQL. */
  name: string;
  /** Set for a column of text: a value that a numeric column would not keep. */
  example?: string;
}

const PLAIN_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
/** A float keeps this many digits. */
const MAX_DIGITS = 15;
const ROWS_PER_INSERT = 500;
const EXAMPLE_LENGTH = 40;
const TEXT_ADVICE = 'To sum or compare numbers that are in a TEXT column, clean and CAST them first.';

/** `summary` says how the file was read, and why each column of text is not numeric. */
export function csvToSql(
  bytes: Uint8Array,
  { file, table }: { file: string; table: string },
): { sql: string; summary: string } {
  const { text, refuse } = openRecordFile(bytes, file);
  const { headerLine, names, records } = readTable(text, refuse);
  if (!headerLine) throw refuse(1, 'there is no header');
  const rows = records.map(({ fields }) =>
    names.map((name) => (Object.hasOwn(fields, name) ? String(fields[name]) : '')),
  );
  const columns = distinctNames(names).map((name, index) => ({
    name: quote(name, '"'),
    example: findText(rows.map((row) => row[index] as string)),
  }));

  const target = quote(table, '"');
  // Loading a file twice must not double its rows.
  const statements = [
    `DROP TABLE IF EXISTS ${target}`,
    `CREATE TABLE ${target} (${columns.map(definitionOf).join(', ')})`,
  ];
  for (let start = 0; start < rows.length; start += ROWS_PER_INSERT) {
    const tuples = rows.slice(start, start + ROWS_PER_INSERT).map(tupleOf);
    statements.push(`INSERT INTO ${target} VALUES ${tuples.join(',')}`);
  }

  const summary = `Table ${target}, ${rows.length} rows below the header on line ${headerLine}: ${columns.map(describe).join(', ')}.`;
  const needsAdvice = columns.some(({ example = '' }) => /\d/.test(example));
  return { sql: `${statements.join(';\n')};\n`, summary: needsAdvice ? `${summary} ${TEXT_ADVICE}` : summary };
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

/** Returns a cell that is not a plain number, or that as a number would equal a different cell, as versions 1.1 and 1.10 would. */
function findText(cells: string[]): string | undefined {
  const spellings = new Map<number, string>();
  for (const cell of cells.filter(Boolean)) {
    const isPlain = PLAIN_NUMBER.test(cell) && cell.replace(/^[-0.]+|\./g, '').length <= MAX_DIGITS;
    if (!isPlain || (spellings.get(Number(cell)) ?? cell) !== cell) return cell;
    spellings.set(Number(cell), cell);
  }
  return undefined;
}

function definitionOf({ name, example }: Column): string {
  return `${name} ${example === undefined ? 'NUMERIC' : 'TEXT'}`;
}

function describe(column: Column): string {
  const example = column.example && ` (such as ${JSON.stringify(excerpt(column.example, EXAMPLE_LENGTH))})`;
  return definitionOf(column) + (example ?? '');
}

function tupleOf(row: string[]): string {
  return `(${row.map((cell) => (cell ? quote(cell, "'") : 'NULL')).join(',')})`;
}

function quote(text: string, mark: '"' | "'"): string {
  return mark + text.replaceAll(mark, mark + mark) + mark;
}
