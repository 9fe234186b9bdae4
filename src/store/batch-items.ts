// Stores and reads a batch's items.

import { digest } from '../journal/json.js';
import type { Spend } from '../protocol/control.js';
import { PerdureError } from '../protocol/errors.js';
import type { RunRequest } from '../protocol/journal.js';
import type { RunResult, Scope } from '../protocol/run.js';
import { NO_USAGE } from '../protocol/usage.js';
import type { Queryable } from './database.js';
import type { Fleet } from './fleet.js';
import { reuseItems } from './reuse-items.js';
import { HELD_UP } from './runs.js';

/** What all of a batch's runs share. A run's id is `runPrefix`, its item's number and, on a retry, its attempt. */
export type BatchDefaults = Omit<RunRequest, 'id' | 'nonce' | 'task'> & { runPrefix: string };

export interface NewBatch extends Fleet {
  key: string;
  id: string;
  defaults: BatchDefaults;
  concurrency: number;
  budget: Partial<Spend>;
  /** The keys of earlier batches whose work to take over, for the items that are the same. */
  reuse?: string[];
  /** Is called with the batch's key once its items are stored, before any runs. It may throw, to refuse the batch. */
  beforeStart?(key: string): Promise<void>;
}

type ItemRequest = Pick<RunRequest, 'task' | 'context' | 'tenant' | 'user'> &
  Partial<Pick<RunRequest, 'id' | 'permissions'>>;

/** An item with no `id` is named after its position. */
export type NewItem = Scope & { id?: string } & ({ request: ItemRequest; contentDigest?: string } | { error: string });

/** The result of one item of a batch. */
export interface BatchResult<Answer = unknown> {
  /** The item's id. */
  id: string;
  /** The id of the item's latest run. Absent if it never started. */
  runId?: string;
  /** The result of the item's run. */
  result: RunResult<Answer>;
}

const ITEMS_PER_INSERT = 1000;
const BYTES_PER_INSERT = 4 * 2 ** 20;

/** Returns the key of the tenant's batch with this id, if there is one. Throws if it is not this batch. */
export async function findSameBatch(
  database: Queryable,
  { id, defaults, queue }: NewBatch,
): Promise<string | undefined> {
  const [found] = await database.query<{ key: string; isSame: boolean }>(
    'select key, (agent, user_id, queue) = ($3, $4, $5) as "isSame" from perdure.batches where tenant = $1 and id = $2',
    [defaults.tenant ?? '', id, defaults.agent, defaults.user ?? '', queue],
  );
  if (!found || found.isSame) return found?.key;
  throw new PerdureError(
    'conflict',
    `The id "${id}" belongs to a batch with another agent, user or task queue: use a new id.`,
  );
}

/**
 * Stores a batch a part at a time. It gets its id, and begins, only once it is whole, so one whose items fail to be read
 * has run nothing. Returns its key, or that of the same batch if another process was quicker.
 */
export async function storeBatch(database: Queryable, batch: NewBatch, items: AsyncIterable<NewItem>): Promise<string> {
  const { key, id, defaults, queue, namespace, concurrency, budget } = batch;
  const { tenant = '', user = '', agent } = defaults;
  await database.query(
    `insert into perdure.batches (key, tenant, user_id, agent, queue, namespace, defaults, concurrency, max_cost, max_tokens)
     values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
    [key, tenant, user, agent, queue, namespace, JSON.stringify(defaults), concurrency, budget.cost, budget.tokens],
  );
  try {
    for await (const part of partsOfItems(items, defaults)) await insertItems(database, key, part);
    if (batch.reuse?.length) await reuseItems(database, { from: batch.reuse, to: key });
    await batch.beforeStart?.(key);
    await database.query('update perdure.batches set id = $2 where key = $1', [key, id]);
    return key;
  } catch (error) {
    await database.query('delete from perdure.batches where key = $1 and id is null', [key]).catch(() => {});
    const same = await findSameBatch(database, batch);
    if (same) return same;
    throw error;
  }
}

interface ItemRow {
  position: number;
  id: string;
  tenant: string;
  user: string;
  request?: string;
  digest?: string;
  contentDigest?: string;
  /** Set for an item that has failed without a run. */
  result?: string;
}

function toRow(item: NewItem, position: number, { agent, permissions, context }: BatchDefaults): ItemRow {
  const { id, tenant = '', user = '' } = item;
  const row = { position, id: id ?? String(position), tenant, user };
  if ('request' in item) {
    const request = JSON.stringify(item.request);
    return {
      ...row,
      request,
      digest: digest([id, agent, permissions, context, request]),
      contentDigest: item.contentDigest,
    };
  }
  const result: RunResult = { status: 'failed', reason: 'invalid_start', message: item.error, usage: NO_USAGE };
  return { ...row, result: JSON.stringify({ result }) };
}

async function* partsOfItems(items: AsyncIterable<NewItem>, defaults: BatchDefaults): AsyncGenerator<ItemRow[]> {
  let part: ItemRow[] = [];
  let bytes = 0;
  let position = 0;
  for await (const item of items) {
    const row = toRow(item, ++position, defaults);
    part.push(row);
    bytes += row.request?.length ?? row.result?.length ?? 0;
    if (part.length < ITEMS_PER_INSERT && bytes < BYTES_PER_INSERT) continue;
    yield part;
    [part, bytes] = [[], 0];
  }
  if (part.length) yield part;
}

async function insertItems(database: Queryable, key: string, items: ItemRow[]): Promise<void> {
  const fields = ['position', 'id', 'tenant', 'user', 'request', 'result', 'digest', 'contentDigest'] as const;
  const inserted = await database.query<{ position: number }>(
    `with counted as (
       update perdure.batches set total = total + cardinality($2::int[]), changed_at = now(),
         failed = failed + cardinality(array_remove($7::text[], null)) where key = $1)
     insert into perdure.batch_items (batch, position, id, tenant, user_id, request, result, digest, content_digest, state)
     select $1, *, case when result is null then 'queued' else 'failed' end
     from unnest($2::int[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::text[])
       item (position, id, tenant, user_id, request, result, digest, content_digest)
     on conflict do nothing returning position`,
    [key, ...fields.map((field) => items.map((item) => item[field]))],
  );
  const positions = new Set(inserted.map(({ position }) => position));
  const repeated = items.find(({ position }) => !positions.has(position));
  if (!repeated) return;
  throw new PerdureError(
    'invalid',
    `Item ${repeated.position} has the id "${repeated.id}", as an earlier one does: give each its own.`,
  );
}

export async function readBatchDefaults(database: Queryable, key: string): Promise<BatchDefaults | undefined> {
  const [row] = await database.query<{ defaults: string }>('select defaults from perdure.batches where key = $1', [
    key,
  ]);
  return row && JSON.parse(row.defaults);
}

export async function readResultVersions(database: Queryable, key: string): Promise<string[]> {
  const rows = await database.query<{ version: string }>(
    `select distinct version from perdure.batch_items i join perdure.runs r on r.key = i.run
     where i.batch = $1 and i.state = 'completed' and version is not null order by version`,
    [key],
  );
  return rows.map(({ version }) => version);
}

/** An item whose run, or a sub-agent of it, cannot go on by itself. */
export interface BlockedItem {
  id: string;
  /** The key of its run. */
  run: string;
  /** Set if it waits for a person. It changes when what it waits for does. */
  pending: string | null;
  /** Set if a quota or the batch's budget has no room for it: the message that says so. */
  shortfall: string | null;
  /** Its run is on another task queue, which may have no worker. */
  isElsewhere: boolean;
}

export function readBlockedItems(database: Queryable, key: string): Promise<BlockedItem[]> {
  return database.query<BlockedItem>(
    `select id, run, pending, shortfall, "isElsewhere" from perdure.batch_items i,
       lateral (select exists (select from perdure.runs where key = i.run and finished_at is null
         and queue <> (select queue from perdure.batches where key = $1)) as "isElsewhere") place,
       lateral (select string_agg(p.run || name, ' ' order by p.run, name) as pending
         from perdure.pending p where root = i.run and kind <> 'sleep') waits,
       lateral (select min(${HELD_UP} ->> 'message') as shortfall from perdure.runs r
         where (r.key = i.run or r.root = i.run and parent is not null) and held_seq is not null and ${HELD_UP} ->> 'reason' = 'quota') held
     where i.batch = $1 and state = 'running' and (pending is not null or shortfall is not null or "isElsewhere") order by position`,
    [key],
  );
}

export function runIdOf(runPrefix: string, position: number, attempt = 1): string {
  return `${runPrefix}-${position}${attempt > 1 ? `-${attempt}` : ''}`;
}

/** An item of a batch, which may not have ended. */
export interface ItemState extends Omit<BatchResult, 'result'> {
  /** Its position in the batch, from 1. */
  position: number;
  /** Absent until the item has ended. */
  result?: RunResult;
}

/** The items after a position, in order. */
export async function readItems(
  database: Queryable,
  key: string,
  { after, limit }: { after: number; limit: number },
): Promise<ItemState[]> {
  type Row = {
    position: number;
    id: string;
    state: string;
    run: string | null;
    result: string | null;
    stopped: string | null;
  };
  const rows = await database.query<Row>(
    `select position, i.id, state, run, result, stopped from perdure.batch_items i join perdure.batches on key = batch
     where batch = $1 and position > $2 order by position limit $3`,
    [key, after, limit],
  );
  const resultOf = ({ state, result, stopped }: Row): RunResult | undefined => {
    if (result) return JSON.parse(result).result;
    const usage = NO_USAGE;
    if (state === 'failed') return { status: 'cancelled', reason: 'cancelled', message: 'Its run was deleted.', usage };
    if (state === 'running' || !stopped) return undefined;
    return stopped === 'quota'
      ? { status: 'exhausted', reason: 'quota', message: "The batch's budget was spent before this item began.", usage }
      : { status: 'cancelled', reason: 'cancelled', message: 'The batch was cancelled before this item began.', usage };
  };
  return rows.map((row) => ({
    position: row.position,
    id: row.id,
    runId: row.run?.replace(/^.*\//, ''),
    result: resultOf(row),
  }));
}
