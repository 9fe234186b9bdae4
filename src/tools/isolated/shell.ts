// A program: runs its parent's commands in just-bash, one at a time, within the bytes of memory that its argument gives.
// It has no files of its own, and asks its parent for each that a command touches.
import { posix } from 'node:path';
import {
  Bash,
  DefenseInDepthBox,
  type FileContent,
  type FsStat,
  type IFileSystem,
  InMemoryFs,
  MountableFs,
  unsafeBytesFromLatin1,
} from 'just-bash';
import { MOUNT_POINT } from '../../workspace/paths.js';
import { SHELL_COMMANDS } from './shell-commands.js';
import type { FileOperations, FromShell, ToShell } from './shell-messages.js';
import { DECODING_COMMANDS, decodingRead } from './shell-read.js';
import { startWatchdog } from './watchdog.js';

type EncodingOption = Parameters<IFileSystem['readFile']>[1];

const NODE_MEMORY = 192 * 2 ** 20;
/** Time and memory are limited instead. These limits would stop a legitimate loop over a large table, or its export. */
const UNLIMITED = Object.fromEntries(
  [
    'CommandCount',
    'LoopIterations',

    'SedIterations',
    'JqIterations',
    'WorkUnits',
    'OutputSize',
    'StringLength',
  ].map((name) => [`max${name}`, Number.MAX_SAFE_INTEGER]),
);

startWatchdog(Number(process.argv[2]) + NODE_MEMORY);

const send = (process.send as (message: FromShell) => boolean).bind(process);
const awaited = new Map<number, (reply: Extract<ToShell, { kind: 'reply' }>) => void>();
let requests = 0;

async function ask<Name extends keyof FileOperations>(
  operation: Name,
  ...args: Parameters<FileOperations[Name]>
): Promise<ReturnType<FileOperations[Name]>> {
  const id = requests++;
  const { value, error } = await new Promise<Extract<ToShell, { kind: 'reply' }>>((resolve) => {
    awaited.set(id, resolve);
    DefenseInDepthBox.runTrusted(() => send({ kind: 'request', id, operation, args }));
  });
  if (error) throw Object.assign(new Error(error.message), { code: error.code });
  return value as ReturnType<FileOperations[Name]>;
}

const inner = (path: string): string => posix.resolve('/', path).slice(1);

function encodingOf(option: EncodingOption): BufferEncoding {
  return (typeof option === 'string' ? option : option?.encoding) ?? 'utf8';
}

function bytesOf(content: FileContent, option: EncodingOption): Uint8Array {
  return typeof content === 'string' ? Buffer.from(content, encodingOf(option)) : content;
}

async function stat(path: string): Promise<FsStat> {
  const entry = await ask('get', inner(path));
  const common = { isSymbolicLink: false, identity: `workspace:${inner(path)}` };
  if (entry.kind === 'folder') {
    return { ...common, isFile: false, isDirectory: true, mode: 0o755, size: 0, mtime: new Date() };
  }
  const mode = entry.executable ? 0o755 : 0o644;
  return { ...common, isFile: true, isDirectory: false, mode, size: entry.size, mtime: new Date(entry.modified) };
}

async function refuseLink(): Promise<never> {
  throw new Error('EPERM: operation not permitted, the workspace has no links');
}

const workspace: IFileSystem = {
  stat,
  lstat: stat,
  exists: (path) => stat(path).then(Boolean, () => false),
  readFile: async (path, option) => Buffer.from(await ask('read', inner(path))).toString(encodingOf(option)),
  readFileBytes: async (path) => unsafeBytesFromLatin1(await workspace.readFile(path, 'latin1')),
  readFileBuffer: (path) => ask('read', inner(path)),
  writeFile: (path, content, option) => ask('write', inner(path), bytesOf(content, option), false),
  appendFile: (path, content, option) => ask('write', inner(path), bytesOf(content, option), true),
  mkdir: (path, options) => ask('makeFolder', inner(path), Boolean(options?.recursive)),
  async createExclusive(path, { directory }) {
    if (await workspace.exists(path)) throw new Error(`EEXIST: file already exists, '${path}'`);
    await (directory ? workspace.mkdir(path) : workspace.writeFile(path, ''));
  },
  readdir: async (path) => (await ask('list', inner(path))).map(([child]) => posix.basename(child)),
  readdirWithFileTypes: async (path) =>
    (await ask('list', inner(path))).map(([child, kind]) => ({
      name: posix.basename(child),
      isFile: kind === 'file',
      isDirectory: kind === 'folder',
      isSymbolicLink: false,
    })),
  async rm(path, options) {
    if (!options?.force || (await workspace.exists(path)))
      await ask('remove', inner(path), Boolean(options?.recursive));
  },
  async cp(from, to, options) {
    if (!options?.recursive && (await stat(from)).isDirectory) throw new Error(`EISDIR: is a directory, '${from}'`);
    await ask('copy', inner(from), inner(to));
  },
  mv: (from, to) => ask('move', inner(from), inner(to)),
  chmod: (path, mode) => ask('setExecutable', inner(path), (mode & 0o100) !== 0),
  utimes: (path, _accessed, modified) => ask('setModified', inner(path), modified.getTime()),
  realpath: (path) => stat(path).then(() => `/${inner(path)}`),
  resolvePath: (base, path) => posix.resolve(base, path),
  // No command uses it, and it cannot wait for the parent.
  getAllPaths: () => [],
  symlink: refuseLink,
  link: refuseLink,
  readlink: (path) => Promise.reject(new Error(`EINVAL: invalid argument, readlink '${path}'`)),
};

async function run(command: string, maxOutput: number): Promise<FromShell> {
  const base = new InMemoryFs();
  await base.mkdir('/tmp');
  const fs = new MountableFs({ base, mounts: [{ mountPoint: MOUNT_POINT, filesystem: workspace }] });
  const bash = new Bash({
    fs,
    cwd: MOUNT_POINT,
    env: { HOME: '/tmp' },
    executionLimits: UNLIMITED,
    customCommands: [...SHELL_COMMANDS, ...DECODING_COMMANDS],
  });
  bash.registerTransformPlugin(decodingRead);
  // Without `rawScript`, the indentation of a here-document's lines could be lost.
  const { stdout, stderr, exitCode } = await bash
    .exec(command, { rawScript: true })
    .catch((error: Error) => ({ stdout: '', stderr: `bash: ${error.message}\n`, exitCode: 1 }));
  if (Buffer.byteLength(stdout) + Buffer.byteLength(stderr) > maxOutput) return { kind: 'too_much_output' };
  return { kind: 'ended', stdout, stderr, exitCode, memory: process.memoryUsage.rss() };
}

process.on('message', (message: ToShell) => {
  if (message.kind === 'run') return void run(message.command, message.maxOutput).then(send);
  awaited.get(message.id)?.(message);
  awaited.delete(message.id);
});
send({ kind: 'ready' });
