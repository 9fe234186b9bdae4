// Turns a batch's items into runs, and collects those runs' results.
// Every change to an item's state is made under the lock on its batch's row, which keeps the counts there right.

import { randomUUID } from 'node:crypto';
import { keyOf } from '../protocol/ids.js';
import type { RunRequest } from '../protocol/journal.js';
import { addUsage, NO_USAGE, type Usage } from '../protocol/usage.js';
import { type BatchDefaults, runIdOf } from './batch-items.js';
import { RUNS_USAGE } from './batches.js';
import { createRun } from './create-run.js';
import type { Database, Queryable } from './database.js';
import type { Fleet } from './fleet.js';
import { copyRun, planRetry } from './fork.js';
import { openRunLog } from './journal.js';
import { isDatabaseFault } from './outage.js';

const STARTS_PER_TRANSACTION = 100;

interface LockedBatch extends Fleet {
  defaults: string;
  room: number;
  usage: Partial<Usage>;
}

/**
 * Collects the results of the batch's runs that have ended. With `mayStart`, it also stores runs for the next items, in the
 * transaction that marks them as running, so that no item gets two. Returns those runs, whose workflows must be started.
 */
export function advanceBatch(
  database: Database,
  key: string,
  { mayStart }: { mayStart: boolean },
): Promise<RunRequest[]> {
  return database.transaction(async (transaction) => {
    const [batch] = await transaction.query<LockedBatch>(
      `select queue, namespace, defaults, usage, case when stopped is null then concurrency - running end as room
       from perdure.batches where key = $1 for no key update`,
      [key],
    );
    if (!batch) return [];
    const ended = await collectResults(transaction, key, batch);
    const room = mayStart && batch.room !== null ? Math.min(batch.room + ended, STARTS_PER_TRANSACTION) : 0;
    return room > 0 ? startItems(transaction, key, { ...batch, room }) : [];
  });
}

/**
 * Gives the item of a failed run to its retry, and locks the batch until the commit. Returns false if the batch has
 * queued the item again, or started another run for it.
 */
export async function replaceItemRun(
  transaction: Queryable,
  key: string,
  { from, to }: { from: string; to: string },
): Promise<boolean> {
  const [batch] = await transaction.query<Pick<LockedBatch, 'usage'>>(
    'select usage from perdure.batches where key = $1 for no key update',
    [key],
  );
  if (!batch) return true;
  await collectResults(transaction, key, batch);
  const replaced = await transaction.query(
    `with item as (
       update perdure.batch_items set state = 'running', run = $3, result = null
       where batch = $1 and state = 'failed' and run = $2 returning 1)
     update perdure.batches set failed = failed - 1, running = running + 1, changed_at = now()
     where key = $1 and exists (select from item) returning 1`,
    [key, from, to],
  );
  return replaced.length > 0;
}

/**
 * Returns how many runs had ended. One that has been deleted counts as failed. An item keeps its task only if it is safe
 * to start from again: its run took no step, so made no write, and no guard changed the task.
 */
async function collectResults(transaction: Queryable, key: string, batch: Pick<LockedBatch, 'usage'>): Promise<number> {
  const [{ completed, failed, usage }] = (await transaction.query(
    `with ended as (
       select position, run.* from perdure.batch_items i left join lateral (
         select * from perdure.runs where key = i.run offset 0) run on true
       where i.batch = $1 and state = 'running' and (run.finished_at is not null or run.key is null)),
     collected as (
       update perdure.batch_items i set state = case status when 'completed' then 'completed' else 'failed' end,
         request = case when status <> 'completed' and steps = 0 and not exists (
           select from perdure.journal where run = ended.key and name like 'acted:guarded:1:%') then request end,
         result = (select body from perdure.journal where run = ended.key and name = 'end')
       from ended where i.batch = $1 and i.position = ended.position)
     select count(*) filter (where status = 'completed')::int as completed,
       count(*) filter (where status is distinct from 'completed')::int as failed, ${RUNS_USAGE} as usage
     from ended run`,
    [key],
  )) as [{ completed: number; failed: number; usage: Partial<Usage> }];
  if (!completed && !failed) return 0;
  await transaction.query(
    `update perdure.batches set completed = completed + $2, failed = failed + $3, running = running - $2 - $3, usage = $4,
       changed_at = now() where key = $1`,
    [key, completed, failed, JSON.stringify(addUsage(addUsage(NO_USAGE, batch.usage), usage))],
  );
  return completed + failed;
}

interface QueuedItem {
  position: number;
  attempts: number;
  request: string | null;
  /** The key of the run that failed. */
  run: string | null;
}

/** The item's next run. It has a `request` if it is new, and so needs a workflow. */
interface ItemRun {
  key: string;
  request?: RunRequest;
}

/** Stores the item's next run. If nothing is left to start one from, it returns the run that failed, to be collected again. */
async function createItemRun(
  transaction: Queryable,
  item: QueuedItem,
  { defaults: { runPrefix, ...defaults }, queue, namespace }: Fleet & { defaults: BatchDefaults },
): Promise<ItemRun> {
  const id = runIdOf(runPrefix, item.position, item.attempts + 1);
  if (item.request !== null) {
    // An item may name its first run.
    const first: RunRequest = { ...defaults, id, ...JSON.parse(item.request), nonce: randomUUID() };
    const request = item.run === null ? first : { ...first, id, retryOf: [item.run] };
    await createRun(transaction, { request, queue, namespace });
    return { key: keyOf(request), request };
  }

  const { key, mayRetry } = await lockLatestRetry(transaction, item.run as string);
  if (!mayRetry) return { key };
  const log = openRunLog(transaction, key);
  try {
    await log.refresh();
  } catch (error) {
    // A journal that cannot be read must not hold up the items behind it.
    if (isDatabaseFault(error)) throw error;
    return { key };
  }
  const retry = planRetry({ key, state: log.state }, id);
  // The run may come from an earlier batch.
  const request = { ...retry.request, batch: defaults.batch, priority: defaults.priority, budget: defaults.budget };
  await copyRun(transaction, { key, state: log.state, queue }, { ...retry, request, namespace });
  return { key: keyOf(request), request };
}

/** Batches that reuse one another share runs. A run that one of them has retried must not be continued a second time. */
async function lockLatestRetry(transaction: Queryable, key: string): Promise<{ key: string; mayRetry: boolean }> {
  const [run] = await transaction.query<{ tenant: string; retriedBy: string | null; hasFailed: boolean }>(
    `select tenant, retried_by as "retriedBy", finished_at is not null and status <> 'completed' as "hasFailed"
     from perdure.runs where key = $1 for no key update`,
    [key],
  );
  if (!run?.retriedBy) return { key, mayRetry: Boolean(run?.hasFailed) };
  return lockLatestRetry(transaction, keyOf({ tenant: run.tenant || undefined, id: run.retriedBy }));
}

async function startItems(transaction: Queryable, key: string, batch: LockedBatch): Promise<RunRequest[]> {
  const items = await transaction.query<QueuedItem>(
    `select position, attempts, request, run from perdure.batch_items
     where batch = $1 and state = 'queued' order by position limit $2`,
    [key, batch.room],
  );
  if (!items.length) return [];
  const settings = { ...batch, defaults: JSON.parse(batch.defaults) as BatchDefaults };
  const runs: ItemRun[] = [];
  for (const item of items) {
    const run = await createItemRun(transaction, item, settings);
    const original = run.request?.retryOf?.at(-1);
    // At once, since a later item may share the original.
    if (original)
      await transaction.query('update perdure.runs set retried_by = $2 where key = $1', [original, run.request?.id]);
    runs.push(run);
  }
  const requests = runs.flatMap(({ request }) => request ?? []);
  await transaction.query(
    `with counted as (update perdure.batches set running = running + cardinality($2::int[]) where key = $1)
     update perdure.batch_items i set state = 'running', attempts = attempts + 1, run = started.run
     from unnest($2::int[], $3::text[]) started (position, run) where batch = $1 and i.position = started.position`,
    [key, items.map(({ position }) => position), runs.map((run) => run.key)],
  );
  return requests;
}
