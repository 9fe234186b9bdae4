import { assertCharset } from '../../documents/text.js';
import { startServices } from '../../embedded/index.js';
import { avoidTakenIds, findFiles, sourceOf } from '../../memory/files.js';
import { Memory } from '../../memory/memory.js';
import { ownerOf } from '../../memory/owner.js';
import { readDocuments, type SourceFile } from '../../memory/read-file.js';
import { isPerdureError, PerdureError } from '../../protocol/errors.js';
import type { AddResult, Embedder, KnowledgeDocument } from '../../protocol/memory.js';
import type { Scope } from '../../protocol/run.js';
import { type Database, openDatabase } from '../../store/database.js';
import { reportError } from '../exit.js';
import { printJson, reserveStdout, stderr, stdout, styled } from '../terminal.js';

interface MemoryFlags extends Scope {
  /** A file of agents, one of which supplies the embedder. */
  from?: string;
  agent?: string;
  json?: boolean;
}

/** Small files are added together, which is far quicker, up to about this many bytes. */
const GROUP_BYTES = 4 * 2 ** 20;

export async function add(paths: string[], { charset, ...flags }: MemoryFlags & { charset?: string }): Promise<void> {
  if (charset !== undefined) assertCharset(charset);
  const found = await findFiles(paths, ({ path, reason }) => stderr.line(`Left out ${path}: ${reason}.`));
  const counts = await withMemory(flags, async (memory, database) => {
    const files = await avoidTakenIds(database, ownerOf(flags), found);
    const clash = found.find((file, index) => file !== files[index]);
    if (clash) {
      stderr.line(
        `Ids such as ${clash.path} belong to other documents, which are kept. Absolute paths are used instead.`,
      );
    }
    return addFiles(memory, files, charset);
  });
  if (flags.json) return printJson(counts);
  const { added, replaced, unchanged, removed } = counts;
  stdout.line(`Documents: ${added} added, ${replaced} replaced, ${unchanged} unchanged, ${removed} removed.`);
}

export async function search(words: string[], { limit, ...flags }: MemoryFlags & { limit?: number }): Promise<void> {
  const hits = await withMemory(flags, (memory) => memory.search(words.join(' '), { limit }));
  if (flags.json) return printJson(hits);
  if (!hits.length) stderr.line('No document matches.');
  for (const { id, title, text } of hits) stdout.line(styled('bold', id), '  ', styled('dim', title), `\n${text}\n`);
}

/** A name is the path of a file that was added, or else an id. Never both, which could be two different documents. */
export async function remove(names: string[], flags: MemoryFlags): Promise<void> {
  const removed = await withMemory(flags, async (memory) => {
    let count = 0;
    for (const name of names) {
      const ofFile = await memory.add([], { prune: [await sourceOf(name)] });
      count += ofFile.removed || (await memory.remove([name]));
    }
    return count;
  });
  if (!removed) throw new PerdureError('not_found', 'No such document: pass an id that "memory search" shows.');
  if (flags.json) return printJson({ removed });
  stdout.line(`Documents: ${removed} removed.`);
}

/** A file that cannot be read is reported and left as it was, and the others are still added. */
async function addFiles(memory: Memory, files: SourceFile[], charset?: string): Promise<AddResult> {
  const { SingleBar } = (await import('cli-progress')).default;
  const bar = new SingleBar({ format: 'Adding {bar} {percentage}% | {eta_formatted} left', clearOnComplete: true });
  const counts: AddResult = { added: 0, replaced: 0, unchanged: 0, removed: 0 };
  const refusals: unknown[] = [];
  const partlyRead: string[] = [];
  let bytesDone = 0;
  bar.start(bytesOf(files), 0);
  try {
    for (const group of groupsOf(files)) {
      const read = new Map<string, KnowledgeDocument[]>();
      for (const file of group) {
        try {
          const { documents, mayHaveScans } = await readDocuments(file, charset);
          read.set(file.source, documents);
          if (mayHaveScans) partlyRead.push(file.path);
        } catch (error) {
          if (!isPerdureError(error)) throw error;
          refusals.push(error);
        }
      }
      const result = await memory.add([...read.values()].flat(), {
        prune: [...read.keys()],
        onProgress: (done, total) => bar.update(bytesDone + (bytesOf(group) * done) / total),
      });
      for (const name of Object.keys(counts) as (keyof AddResult)[]) counts[name] += result[name];
      bytesDone += bytesOf(group);
    }
    return counts;
  } finally {
    bar.stop();
    for (const path of partlyRead)
      stderr.line(`${path} may have scanned pages, which were not read: if so, run OCR on it.`);
    refusals.forEach(reportError);
  }
}

function* groupsOf(files: SourceFile[]): Generator<SourceFile[]> {
  let start = 0;
  let bytes = 0;
  for (const [index, file] of files.entries()) {
    bytes += file.bytes;
    if (bytes < GROUP_BYTES && index < files.length - 1) continue;
    yield files.slice(start, index + 1);
    [start, bytes] = [index + 1, 0];
  }
}

function bytesOf(files: SourceFile[]): number {
  return files.reduce((sum, { bytes }) => sum + bytes, 0);
}

/** Memory is all in Postgres, so with `DATABASE_URL` set these commands need no Temporal. */
async function withMemory<Result>(
  flags: MemoryFlags,
  work: (memory: Memory, database: Database) => Promise<Result>,
): Promise<Result> {
  const embedder = await embedderOf(flags);
  const services = process.env.DATABASE_URL ? undefined : await startServices();
  try {
    const database = await openDatabase(services?.databaseUrl ?? (process.env.DATABASE_URL as string));
    const { tenant, user } = flags;
    try {
      return await work(new Memory(database, { tenant, user, embedder }), database);
    } finally {
      await database.close();
    }
  } finally {
    await services?.stop();
  }
}

async function embedderOf({ from, agent }: MemoryFlags): Promise<Embedder | undefined> {
  if (from === undefined && agent !== undefined) throw new PerdureError('invalid', '--agent needs --from FILE.');
  if (from === undefined) return undefined;
  reserveStdout();
  const { loadAgents, pickAgent } = await import('../agents-file.js');
  const { name, memory } = pickAgent(await loadAgents(from), agent);
  if (!memory?.embedder) stderr.line(`The agent "${name}" has no memory.embedder, so only text search is used.`);
  return memory?.embedder;
}
