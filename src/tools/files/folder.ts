// The one place that turns a model's path into a real one.
import type { Dirent } from 'node:fs';
import { lstat, readdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from 'node:path';
import { ToolError } from '../../agent/tool.js';

export interface Folder {
  /** With every link resolved. */
  root: string;
  hidden: boolean;
}

export interface Entry {
  /** From the root, with forward slashes. */
  name: string;
  path: string;
  isFolder: boolean;
}

export async function openFolder(root: string, hidden: boolean): Promise<Folder> {
  const real = await realpath(root).catch((cause: unknown) => {
    throw new ToolError('The folder that this tool was given does not exist on the worker.', { cause });
  });
  return { root: real, hidden };
}

/** The real place of a path, which need not exist. Both what it says and where it leads must be in the folder. */
export async function locate(folder: Folder, path: string): Promise<string> {
  if (path.includes('\0')) throw new ToolError('A path cannot hold a NUL character.');
  const asked = resolve(folder.root, path);
  assertWithin(folder, asked, path);
  const real = await resolveLinks(asked, path);
  assertWithin(folder, real, path);
  return real;
}

function assertWithin({ root, hidden }: Folder, place: string, path: string): void {
  const inner = relative(root, place);
  const segments = inner.split(sep);
  if (segments[0] === '..' || isAbsolute(inner)) {
    throw new ToolError(`"${path}" is outside the folder. Give a path relative to it.`);
  }
  if (!hidden && segments.some(isHidden)) throw new ToolError(`"${path}" is hidden, and hidden files are left out.`);
}

function isHidden(name: string): boolean {
  return name.startsWith('.');
}

async function resolveLinks(place: string, path: string): Promise<string> {
  const real = await realpath(place).catch(() => undefined);
  if (real) return real;
  // It is there and yet leads nowhere: a write through this link would create its target, wherever that is.
  if (await lstat(place).catch(() => undefined)) throw new ToolError(`"${path}" goes through a broken link.`);
  return join(await resolveLinks(dirname(place), path), basename(place));
}

/** Sorted by name. Links to folders are listed but not entered, so that no cycle is possible. */
export async function* walk(folder: Folder, directory: string, recursive: boolean): AsyncGenerator<Entry> {
  const children = await readdir(directory, { withFileTypes: true });
  for (const child of children.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const entry = await entryOf(folder, join(directory, child.name), child).catch(() => undefined);
    if (entry) yield entry;
    if (!entry || !recursive || !child.isDirectory()) continue;
    try {
      yield* walk(folder, entry.path, recursive);
    } catch {
      // One folder that cannot be read, or that has just gone, should not hide the rest.
    }
  }
}

async function entryOf(folder: Folder, place: string, child: Dirent): Promise<Entry | undefined> {
  if (!folder.hidden && isHidden(child.name)) return undefined;
  const path = child.isSymbolicLink() ? await locate(folder, place) : place;
  const isFolder = (child.isSymbolicLink() ? await stat(path) : child).isDirectory();
  return { name: nameOf(folder, place), path, isFolder };
}

export function nameOf({ root }: Folder, place: string): string {
  return relative(root, place).replaceAll(sep, '/');
}
