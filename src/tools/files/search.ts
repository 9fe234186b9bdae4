import { stat } from 'node:fs/promises';
import { createContext, Script } from 'node:vm';
import { ToolError } from '../../agent/tool.js';
import { messageOf } from '../../protocol/errors.js';
import { asText, isPdf } from '../readable.js';
import { type Entry, type Folder, nameOf, walk } from './folder.js';
import { linesOf, readBytes } from './read.js';

const MAX_MATCHES = 200;
const MAX_SKIPPED_NAMES = 10;
/** Characters on each side of the start of a match. */
const MARGIN = 150;
const PATTERN_TIMEOUT_MS = 1000;

export async function search(
  folder: Folder,
  path: string,
  { query, regex, signal }: { query: string; regex: boolean; signal: AbortSignal },
): Promise<string> {
  const matchesIn = regex ? patternMatcher(query) : literalMatcher(query);
  const isFolder = (await stat(path)).isDirectory();
  const entries = isFolder ? walk(folder, path, true) : [{ name: nameOf(folder, path), path, isFolder }];
  const found: string[] = [];
  const skipped: string[] = [];
  for await (const entry of entries) {
    signal.throwIfAborted();
    if (entry.isFolder) continue;
    if (matchesIn(entry.name).length) found.push(entry.name);
    const text = await textOfFile(entry);
    if (text === undefined) skipped.push(entry.name);
    else found.push(...matchesIn(text).map((match) => `${entry.name}:${match}`));
    if (found.length > MAX_MATCHES) break;
  }

  const lines = found.length ? found.slice(0, MAX_MATCHES) : ['[No match.]'];
  if (found.length > MAX_MATCHES) lines.push('[There are more. Narrow the query or the path.]');
  if (skipped.length) {
    const names = skipped.slice(0, MAX_SKIPPED_NAMES).join(', ');
    lines.push(`[Files not searched, being too large, unreadable or not plain text: ${skipped.length} (${names}).]`);
  }
  return lines.join('\n');
}

async function textOfFile({ path }: Entry): Promise<string | undefined> {
  const bytes = await readBytes(path).catch(() => undefined);
  return bytes && !isPdf(bytes) ? asText(bytes) : undefined;
}

/** Gives the matching lines of a text, numbered. */
type Matcher = (text: string) => string[];

function literalMatcher(query: string): Matcher {
  // An accent may be saved as part of its letter or after it.
  const forms = ['NFC', 'NFD'].map((form) => query.normalize(form).replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  const pattern = new RegExp([...new Set(forms)].join('|'), 'i');
  return (text) => (pattern.test(text) ? matchingLines(text, pattern) : []);
}

/** A pattern such as `(a+)+$` can run for years, and only the `vm` module can interrupt one. */
function patternMatcher(query: string): Matcher {
  const pattern = compile(query);
  const script = new Script('work()');
  const context = createContext();
  return (text) => {
    context.work = (): string[] => matchingLines(text, pattern);
    try {
      return script.runInContext(context, { timeout: PATTERN_TIMEOUT_MS });
    } catch (cause) {
      throw new ToolError('The regular expression is too slow. Use a simpler one, or plain text.', { cause });
    }
  };
}

function compile(query: string): RegExp {
  try {
    return new RegExp(query, 'i');
  } catch (cause) {
    throw new ToolError(messageOf(cause), { cause });
  }
}

function matchingLines(text: string, pattern: RegExp): string[] {
  const matches: string[] = [];
  for (const [index, line] of linesOf(text).entries()) {
    const start = line.search(pattern);
    if (start >= 0) matches.push(`${index + 1}: ${line.slice(Math.max(0, start - MARGIN), start + MARGIN).trim()}`);
    if (matches.length > MAX_MATCHES) break;
  }
  return matches;
}
