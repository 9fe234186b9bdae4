// Turns a CSV file into the SQLite statements that make it a table.
import { excerpt } from '../protocol/content.js';
import { readTable } from './records/table.js';
import { openRecordFile } from './records.js';

const PLAIN_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
/** A float keeps this many digits. */
const MAX_DIGITS = 15;
const ROWS_PER_INSERT = 500;
const EXAMPLE_LENGTH = 40;

/** A column is numeric only if that changes none of its values. `summary` says why each of the others is text. */
export function csvToSql(
  bytes: Uint8Array,
  { file, table }: { file: string; table: string },
): { sql: string; summary: string } {
  const { text, refuse } = openRecordFile(bytes, file);
  const { names, records } = readTable(text, refuse);
  if (!names.length) throw refuse(1, 'there is no header');
  const rows = records.map(({ fields }) =>
    names.map((name) => (Object.hasOwn(fields, name) ? String(fields[name]) : '')),
  );
  const columns = names.map((name, index) => {
    const example = rows.find((row) => !isNumberOrEmpty(row[index] as string))?.[index];
    return { definition: `${quote(name, '"')} ${example === undefined ? 'NUMERIC' : 'TEXT'}`, example };
  });

  const target = quote(table, '"');
  const statements = [
    // Loading a file twice must not double its rows.
    `DROP TABLE IF EXISTS ${target};`,
    `CREATE TABLE ${target} (${columns.map(({ definition }) => definition).join(', ')});`,
  ];
  const tupleOf = (row: string[]): string => `(${row.map((cell) => (cell ? quote(cell, "'") : 'NULL')).join(',')})`;
  for (let start = 0; start < rows.length; start += ROWS_PER_INSERT) {
    statements.push(
      `INSERT INTO ${target} VALUES ${rows
        .slice(start, start + ROWS_PER_INSERT)
        .map(tupleOf)
        .join(',')};`,
    );
  }
  const described = columns.map(({ definition, example }) =>
    example === undefined ? definition : `${definition} (such as ${JSON.stringify(excerpt(example, EXAMPLE_LENGTH))})`,
  );
  return {
    sql: `${statements.join('\n')}\n`,
    summary: `Table ${target}, ${rows.length} rows: ${described.join(', ')}`,
  };
}

function isNumberOrEmpty(cell: string): boolean {
  return !cell || (PLAIN_NUMBER.test(cell) && cell.replace(/^[-0.]+|\./g, '').length <= MAX_DIGITS);
}

function quote(text: string, mark: '"' | "'"): string {
  return mark + text.replaceAll(mark, mark + mark) + mark;
}
