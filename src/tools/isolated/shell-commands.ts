// The commands that Perdure adds to just-bash, or replaces in it.
import { posix } from 'node:path';
import { type CustomCommand, defineCommand, textOutput } from 'just-bash';
import { CSV_USAGE, csvToSql } from '../../documents/csv-to-sql.js';
import { messageOf } from '../../protocol/errors.js';
import { sqlite3 } from './sqlite/command.js';

function missing(name: string, advice: string): CustomCommand {
  return defineCommand(name, async () => ({ stdout: '', stderr: `bash: ${name}: ${advice}\n`, exitCode: 127 }));
}

/** In place of sqlite3's `.import`, which makes every column text, so that sums and comparisons go wrong. */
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
