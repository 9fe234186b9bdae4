// The commands that Perdure adds to just-bash, or replaces in it.
import { posix } from 'node:path';
import { type CustomCommand, defineCommand, type ExecResult, textOutput } from 'just-bash';
import { csvToSql } from '../../documents/csv-to-sql.js';
import { messageOf } from '../../protocol/errors.js';

type BuiltIn = (args: string[]) => Promise<ExecResult>;

const CSV_USAGE = 'csv2sql FILE [TABLE] | sqlite3 data.db';

function missing(name: string, advice: string): CustomCommand {
  return defineCommand(name, async () => ({ stdout: '', stderr: `bash: ${name}: ${advice}\n`, exitCode: 127 }));
}

/** just-bash's sqlite3 has no `.import`. */
const csv2sql = defineCommand('csv2sql', async (args, { fs, cwd }) => {
  const [file, table = posix.parse(file ?? '').name] = args;
  if (!file || file.startsWith('-') || args.length > 2)
    return { stdout: '', stderr: `usage: ${CSV_USAGE}\n`, exitCode: 2 };
  try {
    const { sql, summary } = csvToSql(await fs.readFileBuffer(fs.resolvePath(cwd, file)), { file, table });
    return { ...textOutput(sql), stderr: `${summary}\n`, exitCode: 0 };
  } catch (error) {
    return { stdout: '', stderr: `csv2sql: ${messageOf(error)}\n`, exitCode: 1 };
  }
});

/** Turns the two dot-commands that models use most into SQL. */
function withoutDotCommand(arg: string): string {
  const [, command, table = '%'] = /^\s*\.(tables|schema)(?: +(\w+))?\s*$/.exec(arg) ?? [];
  if (!command) return arg;
  return command === 'tables'
    ? `select name from sqlite_master where type in ('table', 'view') and name like '${table}' order by name`
    : `select sql || ';' from sqlite_master where sql is not null and tbl_name like '${table}'`;
}

const sqlite3 = defineCommand('sqlite3', async (args, { origCommand }) => {
  const result = await (origCommand as BuiltIn)(args.map(withoutDotCommand));
  const hasDotCommand = (result.stdout + result.stderr).includes('near ".": syntax error');
  const advice =
    'The only dot-commands are .tables and .schema, each as a whole argument. Use flags such as -csv and -header.\n';
  return { ...result, stdout: shortenFloats(result.stdout), stderr: result.stderr + (hasDotCommand ? advice : '') };
});

/**
 * just-bash's sqlite3 prints a float with 17 digits, so 19.99 as 19.989999999999998. It then strips trailing zeros, even
 * from an exponent: 1.5e-10 loses the last of it. No other float is printed with an exponent above -7.
 */
function shortenFloats(output: string): string {
  return output.replace(/(?<![\w.])\d+\.\d+(e-\d+)?(?![\w.])/g, (printed) => {
    const value = Number(printed.replace(/e-[1-6]$/, '$&0'));
    return value.toPrecision(17).replace(/0+$/, '') === printed ? String(value) : printed;
  });
}

export const SHELL_COMMANDS: CustomCommand[] = [
  csv2sql,
  sqlite3,
  // just-bash's awk gives wrong results with no error: "007" equals "7", and a function that it lacks returns nothing.
  missing('awk', `this shell has no awk. Use cut, sed, sort or jq, or for a table: ${CSV_USAGE}`),
  // just-bash's xan reads whatever looks like a number as one, so it would rewrite 007 as 7, and round a long id.
  missing('xan', `this shell has no xan. To query a CSV file, use: ${CSV_USAGE}`),
  // just-bash's own message for these blames a browser.
  ...['python', 'python3'].map((name) =>
    missing(name, 'this shell has no Python. Use the run_python tool if you have it, or else sqlite3 or jq.'),
  ),
];
