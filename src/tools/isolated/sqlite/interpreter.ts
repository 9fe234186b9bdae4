// One invocation of the sqlite3 command: its settings, its dot-commands and where its output goes.
import { CSV_USAGE, quote } from '../../../documents/csv-to-sql.js';
import type { Database } from './database.js';
import { formatTable, isMode, MODES, type Style } from './format.js';

export interface Files {
  read(path: string): Promise<string>;
  write(path: string, text: string): Promise<void>;
  append(path: string, text: string): Promise<void>;
}

const COMMANDS = '.mode, .headers, .separator, .nullvalue, .output, .once, .print, .read, .tables, .schema and .quit';
const STDOUT = new Set(['', 'stdout', '/dev/stdout']);
const MAX_READ_DEPTH = 25;
const ESCAPES: Record<string, string> = { t: '\t', n: '\n' };

export class Interpreter {
  stdout = '';
  private redirect: { path: string; isOnce: boolean } | undefined;
  private hasQuit = false;

  constructor(
    private readonly database: Database,
    private readonly files: Files,
    private readonly style: Style,
  ) {}

  /** Stops at the first error, since later statements would work on data that is not what they expect. */
  async run(script: string, depth = 0): Promise<void> {
    if (this.hasQuit) return;
    if (depth > MAX_READ_DEPTH) throw new Error(`.read is nested more than ${MAX_READ_DEPTH} deep`);
    for (const next of this.database.run(script)) {
      if (typeof next === 'string') await this.runCommand(wordsOf(next), depth);
      else if (next.columns.length) await this.print(formatTable(next, this.style));
      if (this.hasQuit) return;
    }
  }

  private async print(text: string): Promise<void> {
    if (this.redirect) await this.files.append(this.redirect.path, text);
    else this.stdout += text;
    if (this.redirect?.isOnce) this.redirect = undefined;
  }

  private async runCommand([command, ...args]: string[], depth: number): Promise<void> {
    const [value = ''] = args;
    if (args.length > 1 && command !== '.print' && command !== '.import') {
      throw new Error(`${command} takes at most one argument here`);
    }
    switch (command) {
      case '.mode':
        if (!isMode(value)) throw new Error(`the modes are ${Object.keys(MODES).join(', ')}`);
        Object.assign(this.style, { mode: value, separator: undefined });
        if (value === 'column') this.style.header ??= true;
        return;
      case '.header':
      case '.headers':
        if (value !== 'on' && value !== 'off') throw new Error(`usage: ${command} on|off`);
        this.style.header = value === 'on';
        return;
      case '.separator':
        this.style.separator = value;
        return;
      case '.nullvalue':
        this.style.nullValue = value;
        return;
      case '.output':
      case '.once':
        this.redirect = STDOUT.has(value) ? undefined : { path: value, isOnce: command === '.once' };
        if (this.redirect) await this.files.write(value, '');
        return;
      case '.print':
        return this.print(`${args.join(' ')}\n`);
      case '.read':
        return this.run(await this.files.read(value), depth + 1);
      case '.tables':
        return this.printSchema('name', "type in ('table', 'view') order by name", value);
      case '.schema':
        return this.printSchema("sql || ';'", 'sql is not null', value);
      case '.quit':
      case '.exit':
        this.hasQuit = true;
        return;
      case '.import':
        throw new Error(`there is no .import. To load a CSV file, use: ${CSV_USAGE}`);
      default:
        throw new Error(`there is no ${command}. The dot-commands are ${COMMANDS}`);
    }
  }

  private async printSchema(column: string, clauses: string, table: string): Promise<void> {
    const pattern = quote(table || '%', "'");
    const sql = `select ${column} from sqlite_master where tbl_name like ${pattern} and ${clauses}`;
    for (const result of this.database.run(sql)) {
      if (typeof result !== 'string') await this.print(formatTable(result, { mode: 'list', nullValue: '' }));
    }
  }
}

/** Splits a dot-command at the spaces outside quotes. Backslashes are escapes except within single quotes. */
function wordsOf(line: string): string[] {
  return Array.from(
    line.matchAll(/'([^']*)'|"((?:[^"\\]|\\.)*)"|\S+/g),
    ([word, literal, quoted]) =>
      literal ?? (quoted ?? word).replace(/\\(.)/g, (_, next: string) => ESCAPES[next] ?? next),
  );
}
