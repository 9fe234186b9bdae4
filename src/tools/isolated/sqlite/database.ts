// SQLite's own WebAssembly build, with a database that is held in memory. It has no access to any file.
import { isUtf8 } from 'node:buffer';
import loadSqlite, { type Database as Connection, type Sqlite3Static } from '@sqlite.org/sqlite-wasm';
import { addFunctions } from './functions.js';

/** `text` is as SQLite prints the value: a 64-bit integer with every digit, and a float with 15. */
export type Cell = { text: string } & ({ type: 'null' | 'integer' | 'text' } | { type: 'float'; value: number });

export interface Table {
  columns: string[];
  rows: Cell[][];
}

/** The two bytes of the header that say whether a database has a write-ahead log. */
const JOURNAL_MODE_BYTES = [18, 20] as const;
/** A heap limit would apply to later commands too, and with no journal a transaction could not be rolled back. */
const IGNORED_PRAGMAS = /^(hard_heap_limit|soft_heap_limit|journal_mode)$/i;
const NULL: Cell = { text: '', type: 'null' };

let loading: Promise<Sqlite3Static> | undefined;

export async function openDatabase(bytes: Uint8Array): Promise<Database> {
  loading ??= loadSqlite();
  return new Database(await loading, bytes);
}

export class Database {
  private readonly connection: Connection;
  private hasWritten = false;

  constructor(
    private readonly sqlite: Sqlite3Static,
    bytes: Uint8Array,
  ) {
    const { capi, oo1, wasm } = sqlite;
    this.connection = new oo1.DB(':memory:');
    if (bytes.length) {
      const image = new Uint8Array(bytes);
      // A database in memory cannot have a write-ahead log, and would not open.
      image.fill(1, ...JOURNAL_MODE_BYTES);
      const flags = capi.SQLITE_DESERIALIZE_FREEONCLOSE | capi.SQLITE_DESERIALIZE_RESIZEABLE;
      const { length } = image;
      this.check(
        capi.sqlite3_deserialize(this.connection, 'main', wasm.allocFromTypedArray(image), length, length, flags),
      );
    }
    capi.sqlite3_set_authorizer(this.connection, (_data, action, name) => this.authorize(action, name), 0);
    addFunctions(sqlite, this.connection);
  }

  /**
   * Runs a script, and yields the result of each statement and the text of each dot-command. SQLite's parser finds where
   * a statement ends, so a line of quoted text that starts with a dot is never taken for a command.
   */
  *run(script: string): Generator<Table | string> {
    const { wasm } = this.sqlite;
    const bytes = Buffer.from(`${script}\0`);
    // One character for each byte, so that an index into it is also an offset from `start`.
    const characters = bytes.toString('latin1', 0, bytes.length - 1);
    if (characters.includes('\0')) throw new Error('the SQL contains a NUL character');
    const lead = /(?:[ \t\r\n]|--[^\n]*|\/\*[\s\S]*?\*\/)*(\..*)?/dy;
    const start = wasm.allocFromTypedArray(new Uint8Array(bytes));
    try {
      while (lead.lastIndex < characters.length) {
        const command = lead.exec(characters)?.indices?.[1];
        if (command) yield bytes.toString('utf8', ...command);
        else {
          const { statement, end } = this.prepare(start + lead.lastIndex);
          lead.lastIndex = end - start;
          if (statement) yield this.execute(statement);
        }
      }
    } finally {
      wasm.dealloc(start);
    }
  }

  /** Closes the database, and returns its bytes if they may have changed. A transaction that is still open is rolled back. */
  close(): Uint8Array | undefined {
    const { capi } = this.sqlite;
    try {
      // This fails harmlessly if there is no transaction.
      capi.sqlite3_exec(this.connection, 'rollback', 0, 0, 0);
      // A database that has never had a table has no pages, and cannot be exported.
      if (!this.hasWritten || !this.connection.selectValue('pragma page_count')) return undefined;
      return capi.sqlite3_js_db_export(this.connection);
    } finally {
      this.connection.close();
    }
  }

  private authorize(action: number, name: string | 0): 0 | 1 | 2 {
    const { capi } = this.sqlite;
    // Whatever was written to another file would be lost. VACUUM attaches a database with no name.
    if (action === capi.SQLITE_ATTACH && name !== '' && name !== ':memory:') return capi.SQLITE_DENY;
    return action === capi.SQLITE_PRAGMA && IGNORED_PRAGMAS.test(String(name)) ? capi.SQLITE_IGNORE : capi.SQLITE_OK;
  }

  /** Compiles the first statement at an address. There is none if it is empty. */
  private prepare(sql: number): { statement: number; end: number } {
    const { capi, wasm } = this.sqlite;
    const stack = wasm.pstack.pointer;
    try {
      const [statement, end] = wasm.pstack.allocPtr(2) as [number, number];
      this.check(capi.sqlite3_prepare_v2(this.connection, sql, -1, statement, end));
      return { statement: wasm.peekPtr(statement), end: wasm.peekPtr(end) };
    } finally {
      wasm.pstack.restore(stack);
    }
  }

  private execute(statement: number): Table {
    const { capi } = this.sqlite;
    this.hasWritten ||= !capi.sqlite3_stmt_readonly(statement);
    try {
      const columns = Array.from({ length: capi.sqlite3_column_count(statement) }, (_, index) =>
        capi.sqlite3_column_name(statement, index),
      );
      const rows: Cell[][] = [];
      while (this.check(capi.sqlite3_step(statement)) === capi.SQLITE_ROW) {
        rows.push(columns.map((_, index) => this.cell(statement, index)));
      }
      return { columns, rows };
    } finally {
      capi.sqlite3_finalize(statement);
    }
  }

  private cell(statement: number, index: number): Cell {
    const { capi, wasm } = this.sqlite;
    const type = capi.sqlite3_column_type(statement, index);
    if (type === capi.SQLITE_NULL) return NULL;
    // Reading the text may convert the value, so the number is read first.
    const value = type === capi.SQLITE_FLOAT ? capi.sqlite3_column_double(statement, index) : undefined;
    const start = capi.sqlite3_column_blob(statement, index);
    const bytes = Buffer.from(wasm.heap8u().subarray(start, start + capi.sqlite3_column_bytes(statement, index)));
    if (!isUtf8(bytes)) throw new Error('a value is not text: select hex() of it');
    const text = bytes.toString();
    if (value !== undefined) return { text, type: 'float', value };
    return { text, type: type === capi.SQLITE_INTEGER ? 'integer' : 'text' };
  }

  private check(code: number): number {
    const { capi } = this.sqlite;
    if (code === capi.SQLITE_OK || code === capi.SQLITE_ROW || code === capi.SQLITE_DONE) return code;
    if (code !== capi.SQLITE_AUTH) throw new Error(capi.sqlite3_errmsg(this.connection));
    throw new Error(
      'ATTACH and VACUUM INTO cannot use files here: keep the tables in one database, or copy it with cp',
    );
  }
}
