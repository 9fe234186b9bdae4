import type { Draft, EntryType } from '../protocol/journal.js';
import type { Queryable } from './database.js';
import { type EntryRow, entryOf } from './journal.js';
import { runNotFound } from './runs.js';

export type RecordedEntry<Type extends EntryType = EntryType> = Draft<Type> & { seq: number };

/** A run as plain JSON, with all that replay needs. Unlike an episode, it holds the instructions and the context. */
export interface Recording {
  format: typeof RECORDING_FORMAT;
  /** By what a sub-agent's id adds to the run's, such as `~2.1`. The run's own is under the empty string. */
  journals: Record<string, RecordedEntry[]>;
}

export const RECORDING_FORMAT = 'perdure.recording.1';

const LEFT_OUT: EntryType[] = ['text.delta', 'text.reset', 'model.started', 'model.failed', 'call.failed', 'run.held'];

export async function readRecording(database: Queryable, key: string): Promise<Recording> {
  const rows = await database.query<EntryRow & { run: string }>(
    `select run, j.seq, name, type, step, at, body, whole from perdure.runs r join perdure.journal j on j.run = r.key
     where (key = $1 or
       parent is not null and root = (select root from perdure.runs where key = $1) and perdure.within(key, $1))
       and type <> all($2) order by r.ordinal, j.seq`,
    [key, LEFT_OUT],
  );
  if (!rows.length) throw runNotFound(key);
  const journals: Recording['journals'] = {};
  for (const { run, ...row } of rows) {
    const { at: _at, ...entry } = entryOf(row);
    const path = run.slice(key.length);
    journals[path] ??= [];
    journals[path].push(entry);
  }
  return { format: RECORDING_FORMAT, journals };
}
