import { channel } from 'node:diagnostics_channel';
import type { Draft, Entry, EntryType } from '../protocol/journal.js';
import { addUsage, NO_USAGE } from '../protocol/usage.js';
import type { Queryable } from './database.js';

export interface ClaimTerms {
  name: string;
  token: string;
  /**
   * `take` needs the claim to be free or lapsed, and holds it for `ms`. `hold` and `release` need it to be ours still,
   * which fences off an attempt that has been replaced. `drop` gives it up if it is ours, and needs nothing.
   */
  action: 'take' | 'hold' | 'release' | 'drop';
  ms?: number;
  /** Where the journal ended when the claim was taken. */
  takenAt?: number;
  /** Tokens by name: the claims to take as this one is given up, if all are free and the run is not halted. */
  next?: Record<string, string>;
}

/** What must hold for an append to happen. It writes nothing otherwise. */
export interface Terms {
  /** The journal ends at this `seq`. */
  after?: number;
  /** No entry has this name. */
  unless?: string;
  unlessHalted?: true;
  evenIfFinished?: true;
  claim?: ClaimTerms;
  /** Has the sweeper wake the workflow, in case the caller dies before it can. */
  wake?: true;
}

export interface Appended {
  outcome: 'ok' | 'gone' | 'changed' | 'finished' | 'halted' | 'ruled_out' | 'taken';
  lastSeq: number;
  /** A draft whose name is in the journal already is left out. */
  written: number;
  at: Date;
  tookNext: boolean;
  /** When this finished a session's run, the key of the one whose turn has come. */
  nextRun: string | null;
}

export interface Progress {
  key: string;
  seq: number;
  finished: boolean;
}

/** Tells readers in this process of an append, sooner than polling would. */
export const progressChannel = channel('perdure:progress');

export async function append(
  database: Queryable,
  key: string,
  { drafts = [], ...terms }: Terms & { drafts?: Draft[] },
): Promise<Appended & { bodies: string[] }> {
  const bodies = drafts.map(({ body }) => JSON.stringify(body));
  const [appended] = (await database.query<Appended>(
    `select outcome, last_seq as "lastSeq", written, written_at as at, took_next as "tookNext", next_run as "nextRun"
     from perdure.append($1, $2, $3, $4, $5)`,
    [key, JSON.stringify(drafts.map(headOf)), bodies, drafts.map(({ whole }) => whole), JSON.stringify(terms)],
  )) as [Appended];
  if (appended.written) {
    const finished = drafts.some(({ type }) => type === 'run.finished');
    progressChannel.publish({ key, seq: appended.lastSeq, finished } satisfies Progress);
  }
  return { ...appended, bodies };
}

/** The parts of an entry that SQL acts on, so that it never has to parse a body. */
function headOf({ type, name, step, fingerprint, body }: Draft): object {
  return {
    type,
    name,
    step,
    fingerprint,
    ...('usage' in body && body.usage && { usage: addUsage(NO_USAGE, body.usage) }),
    ...(type === 'step.finished' && { calls: body.calls.length }),
    ...(type === 'run.waiting' && { kind: body.pending.kind }),
    ...(type === 'run.finished' && { status: body.result.status, reason: body.result.reason }),
  };
}

export interface EntryRow {
  seq: number;
  name: string;
  type: EntryType;
  step: number | null;
  at: Date;
  body: string;
  whole?: string | null;
}

export function entryOf({ step, body, whole, ...row }: EntryRow): Entry {
  return { ...row, step: step ?? undefined, whole: whole ?? undefined, body: JSON.parse(body) } as Entry;
}

export interface Selection {
  types: readonly EntryType[];
  /** Include outputs that were too long for the model. */
  whole?: boolean;
}

export async function readEntries(database: Queryable, key: string, selection: Selection): Promise<Entry[]> {
  const { types, whole = false } = selection;
  const rows = await database.query<EntryRow>(
    `select seq, name, type, step, at, body, case when $3 then whole end as whole from perdure.journal
     where run = $1 and type = any($2) order by seq`,
    [key, types, whole],
  );
  return rows.map(entryOf);
}

const PAGE_ENTRIES = 200;
const PAGE_BYTES = 256 * 1024;

/** The entries after a `seq`, up to a size, since a slow reader holds its page in memory for as long as it likes. */
export async function readPage(
  database: Queryable,
  key: string,
  after: number,
): Promise<{ entries: Entry[]; isFull: boolean }> {
  const rows = await database.query<EntryRow & { bytes: number }>(
    `select * from (
       select seq, name, type, step, at, body, sum(octet_length(body)) over (order by seq)::float8 as bytes
       from perdure.journal where run = $1 and seq > $2 order by seq limit $3) page
     where bytes - octet_length(body) < $4 order by seq`,
    [key, after, PAGE_ENTRIES, PAGE_BYTES],
  );
  const isFull = rows.length === PAGE_ENTRIES || (rows.at(-1)?.bytes ?? 0) >= PAGE_BYTES;
  return { entries: rows.map(({ bytes: _bytes, ...row }) => entryOf(row)), isFull };
}

export async function readEntry<Type extends EntryType>(
  database: Queryable,
  key: string,
  name: string,
): Promise<Entry<Type> | undefined> {
  const [row] = await database.query<EntryRow>(
    'select seq, name, type, step, at, body, whole from perdure.journal where run = $1 and name = $2',
    [key, name],
  );
  return row && (entryOf(row) as Entry<Type>);
}

/** Whether a write with this fingerprint had an unknown outcome in the run, its tree, its session or its forks. */
export async function isInDoubt(database: Queryable, key: string, fingerprint: string): Promise<boolean> {
  const rows = await database.query(
    `select from perdure.journal j join perdure.runs r on r.key = j.run
     where j.fingerprint = $2 and r.lineage = (select lineage from perdure.runs where key = $1) limit 1`,
    [key, fingerprint],
  );
  return rows.length > 0;
}
