// Reads the items of `perdure batch` from a file or a folder.

import { createHash } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { relative, sep } from 'node:path';
import type { BatchItem, InvalidBatchItem } from '../client/index.js';
import { type FileRecord, readRecords } from '../documents/records.js';
import { charsetFromFlag } from '../documents/text.js';
import { digest } from '../journal/json.js';
import { findFiles, type SkippedFile } from '../memory/files.js';
import { refuseUnreadable } from '../memory/read-file.js';
import { asText, isParts } from '../protocol/content.js';
import { isPerdureError, messageOf, PerdureError } from '../protocol/errors.js';
import { parseJson } from '../protocol/parse-json.js';
import { readTask, TASK_EXTENSIONS, type TaskOptions, withInstruction } from './file-task.js';
import { formatCount } from './format.js';

export interface ItemSource {
  /** Changes when the items do. */
  version: unknown;
  /** The items' ids, in order. */
  ids: (string | number)[];
  /** Of each item's file or row, whatever its name and the command's options. Each is set by the time its item is yielded. */
  contentDigests: string[];
  items: Iterable<BatchItem> | AsyncIterable<BatchItem | InvalidBatchItem>;
}

const MAX_FILE_BYTES = 256 * 2 ** 20;

export async function readItemSource(path: string, options: TaskOptions): Promise<ItemSource> {
  const found = await stat(path).catch(refuseUnreadable);
  if (found.isDirectory()) return readFolder(path, options);
  if (found.size > MAX_FILE_BYTES) {
    throw new PerdureError(
      'invalid',
      `${path} is over ${MAX_FILE_BYTES / 2 ** 20} MiB: split it, or use client.batch().`,
    );
  }
  const bytes = await readFile(path).catch(refuseUnreadable);
  const rows = toItems(path, await readRecords(bytes, path, charsetFromFlag(options.charset, bytes)), options);
  // Saving the file again, in another encoding or with other line endings, does not make it another batch.
  const contentDigests = rows.map(({ task, context }) => digest([task, context]));
  const ids = rows.map(({ id }, index) => id ?? index + 1);
  const items = rows.map((row) => ({ ...row, task: withInstruction(options.instruction, row.task) }));
  return { version: [ids, contentDigests], ids, contentDigests, items };
}

function toItems(path: string, records: FileRecord[], { onNotice }: TaskOptions): BatchItem[] {
  if (!records.length)
    throw new PerdureError('invalid', `${path} has no items: it needs a header and rows, or JSON objects.`);
  const nameOf = (field: string): string => field.trim().toLowerCase();
  const hasTasks = records.some(({ fields }) => Object.keys(fields).some((field) => nameOf(field) === 'task'));
  const isTable = /\.[ct]sv$/i.test(path);
  const unused = new Set<string>();
  const lines = new Map<string, number>();

  const items = records.map(({ line, fields }, index): BatchItem => {
    const refuse = (problem: string): PerdureError => new PerdureError('invalid', `${path}, line ${line}: ${problem}.`);
    const entries = Object.entries(fields);
    const [id, task, context] = ['id', 'task', 'context'].map(
      (name) => entries.find(([field]) => nameOf(field) === name)?.[1],
    );
    const others = entries.filter(([field]) => !['id', 'task', 'context'].includes(nameOf(field)));
    if (hasTasks) for (const [field] of others) unused.add(field);
    if (hasTasks ? task === undefined || task === null || task === '' : !others.length)
      throw refuse('there is no task');

    const name = asText(id ?? index + 1);
    if (lines.has(name)) throw refuse(`the id "${name}" is also on line ${lines.get(name)}`);
    lines.set(name, line);
    const given = hasTasks ? task : Object.fromEntries(others);
    const content = isParts(given) ? given : asText(given);
    try {
      return {
        // Without an id of its own, a row is recognised by its content when rows are added before it.
        id: id === undefined || id === null ? undefined : name,
        task: content,
        context: isTable && context !== undefined ? parseJson(String(context)) : context,
      };
    } catch (error) {
      throw refuse(`the context must be JSON (${messageOf(error)})`);
    }
  });
  if (unused.size) onNotice(`The agent sees only the field "task", and not ${[...unused].join(', ')}.`);
  return items;
}

async function readFolder(folder: string, options: TaskOptions): Promise<ItemSource> {
  const { charset, pdf, isGuarded, onNotice } = options;
  const unreadable: SkippedFile[] = [];
  const onSkip = (file: SkippedFile): unknown =>
    file.isClutter ? onNotice(`Skipped ${file.path}: ${file.reason}.`) : unreadable.push(file);
  const found = await findFiles([folder], onSkip, TASK_EXTENSIONS);
  const files = [...found, ...unreadable]
    .map((file) => ({ ...file, id: idOf(relative(folder, file.path)) }))
    .sort((first, second) => first.id.localeCompare(second.id, 'en', { numeric: true }));
  const fileDigests: string[] = [];
  for (const file of files) {
    // A file that cannot be opened is reported below, as its item's error.
    const bytes = 'source' in file ? await readFile(file.source).catch(() => '') : '';
    fileDigests.push(createHash('sha256').update(bytes).digest('base64url'));
  }
  const ids = files.map(({ id }) => id);
  const contentDigests = [...fileDigests];

  async function* items(): AsyncGenerator<BatchItem | InvalidBatchItem> {
    let attachedPdfs = 0;
    for (const [index, file] of files.entries()) {
      try {
        if ('reason' in file) throw new PerdureError('invalid', `${file.path}: ${file.reason}.`);
        const { task, contentDigest } = await readTask(file, options);
        if (contentDigest) contentDigests[index] = contentDigest;
        if (typeof task !== 'string' && task.at(-1)?.type === 'file') attachedPdfs++;
        yield { id: file.id, task };
      } catch (error) {
        if (!isPerdureError(error)) throw error;
        onNotice(error.message);
        yield { id: file.id, error: error.message };
      }
    }
    if (!attachedPdfs || pdf) return;
    onNotice(
      `Attaching ${formatCount(attachedPdfs, 'PDF')} with images, scans or annotations, which costs more tokens. To send only text, add --pdf text.`,
    );
  }
  return {
    version: [ids, fileDigests, charset, pdf, isGuarded],
    ids,
    contentDigests,
    items: items(),
  };
}

/** An item's id cannot hold a control character. */
function idOf(path: string): string {
  return path.replaceAll(sep, '/').replace(/\p{Cc}/gu, encodeURIComponent);
}
