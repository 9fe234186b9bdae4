// The default shell. It runs in a child process, which can be killed at any moment and sees only what this file serves it.
import { type ChildProcess, fork } from 'node:child_process';
import { on } from 'node:events';
import { createRequire } from 'node:module';
import { LRUCache } from 'lru-cache';
import { megabytes } from '../../protocol/content.js';
import { PerdureError } from '../../protocol/errors.js';
import { workspaceOf } from '../../workspace/call-files.js';
import { FileError, LimitError } from '../../workspace/errors.js';
import { parentOf } from '../../workspace/paths.js';
import { FOLDER } from '../../workspace/snapshot.js';
import type { WorkingCopy } from '../../workspace/working-copy.js';
import { MAX_OUTPUT_BYTES, MAX_PROCESSES, programPath } from '../isolated/process.js';
import type { FileOperations, FromShell, ToShell } from '../isolated/shell-messages.js';
import { type Shell, tooMuchOutput } from './shell.js';

const IDLE_MS = 60_000;
/** A process that has grown past this is not kept for another command. */
const MAX_IDLE_MEMORY = 256 * 2 ** 20;

/** Loading the shell takes far longer than most commands, so a process is used again, but only by the same user. */
const idle = new LRUCache<ChildProcess, string>({
  max: MAX_PROCESSES,
  ttl: IDLE_MS,
  ttlAutopurge: true,
  dispose: (_owner, child, reason) => void (reason === 'delete' || child.kill('SIGKILL')),
});

export function assertJustBashInstalled(): void {
  try {
    createRequire(programPath('shell')).resolve('just-bash');
  } catch (cause) {
    throw new PerdureError('invalid', 'workspace() needs a shell: run `npm install just-bash`, or set its sandbox.', {
      cause,
    });
  }
}

export const justBash: Shell = async (command, { call, maxMemory, startTimer }) => {
  const { copy } = workspaceOf(call);
  const owner = JSON.stringify([call.tenant, call.user, maxMemory]);
  const child = takeIdle(owner) ?? (await startProcess(maxMemory, call.signal));
  const send = (message: ToShell): unknown => child.send(message, () => {});
  const operations = operationsOn(copy);
  try {
    const messages = messagesFrom(child, startTimer());
    send({ kind: 'run', command, maxOutput: MAX_OUTPUT_BYTES });
    for await (const [message] of messages) {
      if (message.kind === 'too_much_output') throw tooMuchOutput();
      if (message.kind === 'request') send(await serve(operations, message));
      if (message.kind !== 'ended') continue;
      const { stdout, stderr, exitCode, memory } = message;
      if (memory < MAX_IDLE_MEMORY) keepIdle(child, owner);
      return { stdout, stderr, exitCode };
    }
    throw new LimitError(
      `The command was stopped for using more than ${megabytes(maxMemory)} of memory, or for nesting too deeply. Try less data at a time.`,
    );
  } finally {
    if (!idle.has(child)) child.kill('SIGKILL');
  }
};

/** Ends when the process does. */
function messagesFrom(child: ChildProcess, signal: AbortSignal): AsyncIterable<[FromShell]> {
  return on(child, 'message', { signal, close: ['exit'] }) as AsyncIterable<[FromShell]>;
}

async function startProcess(maxMemory: number, signal: AbortSignal): Promise<ChildProcess> {
  const child = fork(programPath('shell'), [String(maxMemory)], {
    env: { PARENT_PID: String(process.pid) },
    execArgv: [`--max-old-space-size=${Math.ceil(maxMemory / 2 ** 20)}`],
    serialization: 'advanced',
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  child.on('exit', () => idle.delete(child)).on('error', () => {});
  try {
    for await (const _ready of messagesFrom(child, signal)) return child;
    throw new Error('The shell did not start: check that just-bash 3 is installed.');
  } catch (error) {
    child.kill('SIGKILL');
    throw error;
  }
}

function takeIdle(owner: string): ChildProcess | undefined {
  const [child] = [...idle.entries()].find(([, each]) => each === owner) ?? [];
  if (!child) return undefined;
  idle.delete(child);
  child.ref();
  child.channel?.ref();
  return child;
}

function keepIdle(child: ChildProcess, owner: string): void {
  child.unref();
  child.channel?.unref();
  idle.set(child, owner);
}

/** A missing file and the like are for the command to handle. Anything else, such as a limit, ends it. */
async function serve(
  operations: Operations,
  { id, operation, args }: Extract<FromShell, { kind: 'request' }>,
): Promise<ToShell> {
  try {
    return { kind: 'reply', id, value: await (operations[operation] as (...args: unknown[]) => unknown)(...args) };
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    return { kind: 'reply', id, error: { code: error.code, message: error.message } };
  }
}

type Operations = {
  [Name in keyof FileOperations]: (
    ...args: Parameters<FileOperations[Name]>
  ) => ReturnType<FileOperations[Name]> | Promise<ReturnType<FileOperations[Name]>>;
};

function operationsOn(copy: WorkingCopy): Operations {
  return {
    get: (path) => copy.get(path),
    list: (folder) => copy.list(folder).map((path) => [path, copy.get(path).kind]),
    read: (path) => copy.read(path),
    write: (path, data, append) =>
      append ? copy.append(path, Buffer.from(data)) : copy.write(path, Buffer.from(data)),
    makeFolder(path, recursive) {
      if (!recursive && copy.find(path)) throw new FileError('EEXIST', path);
      if (!recursive) copy.get(parentOf(path));
      copy.put(path, FOLDER);
    },
    remove(path, recursive) {
      if (!recursive && copy.get(path).kind === 'folder' && copy.list(path).length)
        throw new FileError('ENOTEMPTY', path);
      copy.remove(path);
    },
    copy: (from, to) => copy.copy(from, to),
    move: (from, to) => copy.move(from, to),
    setExecutable: (path, executable) => copy.update(path, { executable: executable || undefined }),
    setModified: (path, modified) => copy.update(path, { modified }),
  };
}
