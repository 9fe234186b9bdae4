// Finds the files to add to knowledge, and chooses their ids.
import { isUtf8 } from 'node:buffer';
import type { Dirent } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { extname, join, relative, resolve, sep } from 'node:path';
import { PerdureError } from '../protocol/errors.js';
import type { Queryable } from '../store/database.js';
import type { Owner } from './owner.js';
import { EXTENSIONS, expectedKinds, refuseUnreadable, type SourceFile } from './read-file.js';

export interface SkippedFile {
  path: string;
  reason: string;
  /** It is the system's or a tool's, so nobody would expect it to be read. */
  isClutter: boolean;
}

/** Returns the real, absolute path, or just the absolute path of a file that no longer exists. */
export function sourceOf(path: string): Promise<string> {
  return realpath(path).catch(() => resolve(path));
}

/** Returns the files named, and those in the folders named. `onSkip` is told of each entry of a folder that is left out. */
export async function findFiles(
  paths: string[],
  onSkip: (skipped: SkippedFile) => void,
  extensions = EXTENSIONS,
): Promise<SourceFile[]> {
  const files = new Map<string, SourceFile>();
  const visit = async (path: string): Promise<void> => {
    const found = await stat(path);
    if (!found.isDirectory()) {
      const source = await sourceOf(path);
      if (!files.has(source)) files.set(source, { path: withSlashes(relative('.', path)), source, bytes: found.size });
      return;
    }
    for (const entry of await readdir(path, { withFileTypes: true, encoding: 'buffer' })) {
      // Latin-1 keeps two invalid names apart, and is what such a name most often is.
      const name = entry.name.toString(isUtf8(entry.name) ? 'utf8' : 'latin1');
      const inner = join(path, name);
      const clutter = whyClutter(name);
      const reason = clutter ?? whyUnreadable(entry, extensions);
      if (reason) onSkip({ path: withSlashes(inner), reason, isClutter: clutter !== undefined });
      else await visit(inner);
    }
  };
  for (const path of paths) await visit(path).catch(refuseUnreadable);
  if (files.size) return [...files.values()];
  throw new PerdureError('invalid', `There are no files to read in ${paths.join(', ')}: ${expectedKinds(extensions)}.`);
}

function whyClutter(name: string): string | undefined {
  // Word and Excel keep a "~$" lock file beside each open document, and macOS keeps a folder's icon in "Icon\r".
  if (/^(\.|~\$|(thumbs\.db|desktop\.ini|icon\r)$)/i.test(name)) return 'it is hidden';
  return name === 'node_modules' ? 'it contains packages' : undefined;
}

function whyUnreadable(entry: Dirent<Buffer>, extensions: readonly string[]): string | undefined {
  if (!isUtf8(entry.name)) return 'its name is not valid UTF-8; rename it';
  if (entry.isDirectory()) return undefined;
  if (!entry.isFile()) return 'it is a link, or not a regular file';
  const extension = extname(entry.name.toString()).toLowerCase();
  if (extensions.includes(extension)) return undefined;
  return extension ? `${extension} files cannot be read` : 'it has no extension';
}

/** Uses the absolute path as the id of each file whose relative path is already another document's id. */
export async function avoidTakenIds(database: Queryable, owner: Owner, files: SourceFile[]): Promise<SourceFile[]> {
  // "$" is the character after "#", so the range contains the ids of a file's records.
  const rows = await database.query<{ path: string }>(
    `select path from perdure.collections owned, unnest($3::text[], $4::text[]) file (path, source), lateral (
       select from perdure.documents where collection = owned.id and id >= path and id < path || '$'
         and (id = path or id >= path || '#') and documents.source is distinct from file.source limit 1) other
     where tenant = $1 and user_id = $2`,
    [...owner, files.map(({ path }) => path), files.map(({ source }) => source)],
  );
  const taken = new Set(rows.map(({ path }) => path));
  return files.map((file) => (taken.has(file.path) ? { ...file, path: withSlashes(resolve(file.path)) } : file));
}

function withSlashes(path: string): string {
  return path.replaceAll(sep, '/');
}
