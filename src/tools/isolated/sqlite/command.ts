// The shell's sqlite3. It replaces just-bash's, which misprints floats, rounds long integers, fails on most maths
// functions and loses what is written to an attached file.
import {
  type CustomCommand,
  decodeBytesToUtf8,
  defineCommand,
  type ExecResult,
  type IFileSystem,
  textOutput,
} from 'just-bash';
import pLimit from 'p-limit';
import { messageOf } from '../../../protocol/errors.js';
import { openDatabase } from './database.js';
import { isMode, MODES, type Style } from './format.js';
import { type Files, Session } from './session.js';

interface Invocation {
  style: Style;
  /** Undefined for a database in memory. */
  file: string | undefined;
  scripts: string[];
}

const USAGE = `usage: sqlite3 [-header] [-${Object.keys(MODES).join('|-')}] [-separator TEXT] [-nullvalue TEXT] [-cmd SQL] FILE [SQL...]`;

/** Each command loads and saves a whole file, so two at once would lose the changes of one. */
const oneAtATime = pLimit(1);

export const sqlite3: CustomCommand = defineCommand('sqlite3', (args, { fs, cwd, stdin }) =>
  oneAtATime(async (): Promise<ExecResult> => {
    let session: Session | undefined;
    try {
      const { style, file, scripts } = parseArguments(args, decodeBytesToUtf8(stdin));
      const path = file && fs.resolvePath(cwd, file);
      const database = await openDatabase(
        path && (await fs.exists(path)) ? await fs.readFileBuffer(path) : new Uint8Array(),
      );
      session = new Session(database, filesIn(fs, cwd), style);
      try {
        for (const script of scripts) await session.run(script);
      } finally {
        const changed = database.close();
        if (path && changed) await fs.writeFile(path, changed);
      }
      return { ...textOutput(session.stdout), stderr: '', exitCode: 0 };
    } catch (error) {
      return { ...textOutput(session?.stdout ?? ''), stderr: `sqlite3: ${messageOf(error)}\n`, exitCode: 1 };
    }
  }),
);

/** Options start with one dash or two, and may come anywhere. */
function parseArguments(args: string[], stdin: string): Invocation {
  const style: Style = { mode: 'list', nullValue: '' };
  const [first, operands]: [string[], string[]] = [[], []];
  const rest = args.values();
  for (const arg of rest) {
    const [, option] = /^--?([a-z]+)$/.exec(arg) ?? [];
    const value = (): string => rest.next().value ?? refuse(`${arg} needs a value`);
    if (option === undefined) operands.push(arg);
    else if (isMode(option)) style.mode = option;
    else if (/^(no)?headers?$/.test(option)) style.header = !option.startsWith('no');
    else if (option === 'separator') style.separator = value();
    else if (option === 'nullvalue') style.nullValue = value();
    else if (option === 'cmd') first.push(value());
    else if (option === 'version') operands.unshift(':memory:', 'select sqlite_version()');
    else if (option === 'readonly') first.unshift('pragma query_only = on');
    else if (option !== 'bail' && option !== 'batch') refuse(`there is no option ${arg}`);
  }
  const [file, ...scripts] = operands;
  if (file?.startsWith('file:')) refuse('name the database by its path, not by a URI');
  return {
    style,
    file: file === ':memory:' ? undefined : file,
    scripts: [...first, ...(scripts.length ? scripts : [stdin])],
  };
}

function refuse(problem: string): never {
  throw new Error(`${problem}\n${USAGE}`);
}

function filesIn(fs: IFileSystem, cwd: string): Files {
  return {
    read: (path) => fs.readFile(fs.resolvePath(cwd, path)),
    write: (path, text) => fs.writeFile(fs.resolvePath(cwd, path), text),
    append: (path, text) => fs.appendFile(fs.resolvePath(cwd, path), text),
  };
}
