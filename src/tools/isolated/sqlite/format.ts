// The output modes of the sqlite3 command.
import Papa from 'papaparse';
import type { Cell, Table } from './database.js';

export interface Style {
  mode: keyof typeof MODES;
  /** Some modes always have one. */
  header?: boolean;
  separator?: string;
  nullValue: string;
}

type Mode = (table: Table, style: Style) => string[];

const list: Mode = (table, style) =>
  [...(style.header ? [table.columns] : []), ...textsOf(table, style)].map((cells) =>
    cells.join(style.separator ?? '|'),
  );

const bordered: Mode = (table, style) => {
  const { header, rows, rules } = aligned(table, style);
  const rule = `+-${rules.join('-+-')}-+`;
  return [rule, withBars(header), rule, ...rows.map(withBars), rule];
};

export const MODES = {
  list,
  tabs: (table, style) => list(table, { ...style, separator: style.separator ?? '\t' }),
  csv: ({ columns, rows }, { header, separator: delimiter = ',', nullValue }) => {
    const records = rows.map((row) => row.map(({ text, type }) => (type === 'null' ? nullValue || null : text)));
    // Quotes tell empty text from NULL.
    const quotes = (value: unknown): boolean => value === '';
    return [Papa.unparse(header ? [columns, ...records] : records, { delimiter, quotes, newline: '\n' })];
  },
  json: ({ columns, rows }) => {
    const objects = rows.map((row) => row.map((cell, index) => `${JSON.stringify(columns[index])}:${jsonOf(cell)}`));
    return [`[${objects.map((fields) => `{${fields.join(',')}}`).join(',\n')}]`];
  },
  line: (table, style) => {
    const width = Math.max(...table.columns.map((name) => name.length));
    const records = textsOf(table, style).map((row) =>
      row.map((text, index) => `${table.columns[index]?.padStart(width)} = ${text}`).join('\n'),
    );
    return [records.join('\n\n')];
  },
  column: (table, style) => {
    const { header, rows, rules } = aligned(table, style);
    return [...(style.header ? [header, rules] : []), ...rows].map((cells) => cells.join('  '));
  },
  markdown: (table, style) => {
    // A bar would end its cell, and a line break its row.
    const escapeCell = (text: string): string => text.replaceAll('|', '\\|').replace(/\r?\n/g, '<br>');
    const { header, rows, rules } = aligned(table, style, escapeCell);
    return [withBars(header), `|-${rules.join('-|-')}-|`, ...rows.map(withBars)];
  },
  table: bordered,
  box: bordered,
} satisfies Record<string, Mode>;

export function isMode(name: string): name is Style['mode'] {
  return Object.hasOwn(MODES, name);
}

/** As in the real command, a result with no rows prints nothing, not even its header. */
export function formatTable(table: Table, style: Style): string {
  return table.rows.length ? `${MODES[style.mode](table, style).join('\n')}\n` : '';
}

function textsOf({ rows }: Table, { nullValue }: Style): string[][] {
  return rows.map((row) => row.map(({ text, type }) => (type === 'null' ? nullValue : text)));
}

function jsonOf(cell: Cell): string {
  if (cell.type === 'integer') return cell.text;
  // JSON has no infinity, so this writes a number that is too large for a float, as SQLite does.
  if (cell.type === 'float') return String(cell.value).replace('Infinity', '9e999');
  return cell.type === 'null' ? 'null' : JSON.stringify(cell.text);
}

function aligned(
  table: Table,
  style: Style,
  escapeCell = (text: string): string => text,
): { header: string[]; rows: string[][]; rules: string[] } {
  const header = table.columns.map(escapeCell);
  const rows = textsOf(table, style).map((row) => row.map(escapeCell));
  const widths = header.map((name, index) =>
    rows.reduce((most, row) => Math.max(most, row[index]?.length ?? 0), name.length),
  );
  const pad = (cells: string[]): string[] => cells.map((text, index) => text.padEnd(widths[index] ?? 0));
  return { header: pad(header), rows: rows.map(pad), rules: widths.map((width) => '-'.repeat(width)) };
}

function withBars(cells: string[]): string {
  return `| ${cells.join(' | ')} |`;
}
