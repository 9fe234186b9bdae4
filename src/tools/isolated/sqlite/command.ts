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
import { type Files, Interpreter } from './interpreter.js';

interface Invocation {
  style: Style;
  /** Undefined for a database in memory. */
  file: string | undefined;
  scripts: string[];
}

const USAGE = `usage: sqlite3 [-header] [-${Object.keys(MODES).join('|-')}] [-separator TEXT] [-nullvalue TEXT] [-cmd SQL] FILE [SQL...]`;

/** The real command takes these for streams and pipes. */
const NOT_A_FILE = /^(\/dev\/(?!null$)|\||stderr$|off$)/;

/** Each command loads and saves a whole file, so two at once would lose the changes of one. */
const oneAtATime = pLimit(1);

export const sqlite3: CustomCommand = defineCommand('sqlite3', (args, { fs, cwd, stdin }) =>
  oneAtATime(async (): Promise<ExecResult> => {
    let interpreter: Interpreter | undefined;
    try {
      const { style, file, scripts } = parseArguments(args, decodeBytesToUtf8(stdin));
      const path = file && fs.resolvePath(cwd, file);
      const database = await openDatabase(path ? await readDatabase(fs, path) : new Uint8Array());
      interpreter = new Interpreter(database, filesIn(fs, cwd), style);
      try {
        for (const script of scripts) await interpreter.run(script);
      } finally {
        const changed = database.close();
        if (path && changed) await fs.writeFile(path, changed);
      }
      return { ...textOutput(interpreter.stdout), stderr: '', exitCode: 0 };
    } catch (error) {
      return { ...textOutput(interpreter?.stdout ?? ''), stderr: `sqlite3: ${messageOf(error)}\n`, exitCode: 1 };
    }
  }),
);

async function readDatabase(fs: IFileSystem, path: string): Promise<Uint8Array> {
  const read = async (file: string): Promise<Uint8Array> =>
    (await fs.exists(file)) ? fs.readFileBuffer(file) : new Uint8Array();
  // A database that was copied while in use is complete only with these, and only the real program can apply them.
  for (const log of [`${path}-wal`, `${path}-journal`]) {
    // A log that has been applied is empty, or starts with zeros.
    if ((await read(log))[0])
      throw new Error(`${log} has changes that cannot be applied here: ask for a copy made with .backup`);
  }
  return read(path);
}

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
  function resolve(path: string): string {
    if (NOT_A_FILE.test(path)) throw new Error(`${path} is not a file: use the shell's pipes and redirections`);
    return fs.resolvePath(cwd, path);
  }
  return {
    read: (path) => fs.readFile(resolve(path)),
    write: (path, text) => fs.writeFile(resolve(path), text),
    append: (path, text) => fs.appendFile(resolve(path), text),
  };
}
