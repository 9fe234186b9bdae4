// Batches: their rows, and what users read and change. batch-items.ts stores their items, and advance-batch.ts runs them.

import type { Spend } from '../protocol/control.js';
import { PerdureError } from '../protocol/errors.js';
import type { Scope } from '../protocol/run.js';
import { addUsage, NO_USAGE, type Usage } from '../protocol/usage.js';
import type { Database, Queryable } from './database.js';
import type { Fleet } from './fleet.js';
import { haltRun } from './run-control.js';
import { IN_SCOPE, isoTime, scopeValues } from './runs.js';

/** How many of a batch's items are in each state. */
export interface BatchProgress {
  /** The number of items. */
  total: number;
  /** Items that have not started. */
  queued: number;
  /** Items whose run has started and not ended. */
  running: number;
  /** Items whose run completed. */
  completed: number;
  /** Items that ended with any status but `completed`, or never started because of a cancel or the budget. */
  failed: number;
  /** What the batch's runs have used. */
  usage: Usage;
}

/** A batch's progress and settings. */
export interface BatchSummary extends Scope, BatchProgress {
  /** The batch's id. */
  id: string;
  /** The agent that runs each item. */
  agent: string;
  /** How many runs execute at once. */
  concurrency: number;
  /** The cap on all the batch's runs together. */
  budget: Partial<Spend>;
  /** Set if the batch starts no more items, because it was cancelled or its budget is spent. */
  stopped?: 'cancelled' | 'quota';
  /** True if a run has had to wait for more budget since the budget was last set. */
  paused?: boolean;
  /** When it was created, in ISO 8601. */
  createdAt: string;
  /** For the next page, pass the last item's `cursor` as `before`. */
  cursor: string;
}

/** SQL for "the batch has items that are running, or that will be started". */
const IS_ACTIVE = '(running > 0 or stopped is null and completed + failed < total)';

/** SQL for the sum of the usage of the runs `run`. */
export const RUNS_USAGE = `json_strip_nulls(json_build_object('steps', sum(run.steps), 'toolCalls', sum(run.tool_calls),
  'inputTokens', sum(run.input_tokens), 'outputTokens', sum(run.output_tokens), 'cachedTokens', sum(run.cached_tokens),
  'cost', sum(run.cost), 'costUnknown', bool_or(run.cost_unknown), 'upperBound', bool_or(run.upper_bound)))`;

const SUMMARY = `json_strip_nulls(json_build_object('id', id, 'tenant', nullif(tenant, ''), 'user', nullif(user_id, ''),
    'agent', agent, 'concurrency', concurrency, 'budget', json_build_object('cost', max_cost, 'tokens', max_tokens),
    'stopped', stopped, 'paused', nullif(paused, false), 'createdAt', ${isoTime('created_at')}, 'cursor', ordinal::text, 'total', total,
    'queued', case when stopped is null then total - running - completed - failed else 0 end, 'running', running,
    'completed', completed, 'failed', case when stopped is null then failed else total - running - completed end,
    'usage', usage)) as summary,
  (select ${RUNS_USAGE} from perdure.runs run where run.key = any(array(
    select i.run from perdure.batch_items i where i.batch = r.key and state = 'running'))) as "runningUsage"`;

interface SummaryRow {
  summary: BatchSummary;
  runningUsage: Partial<Usage>;
}

function toSummary({ summary, runningUsage }: SummaryRow): BatchSummary {
  return {
    ...summary,
    usage: [summary.usage, runningUsage].reduce<Usage>((sum, usage) => addUsage(sum, usage), NO_USAGE),
  };
}

export function batchNotFound(id: string): PerdureError {
  return new PerdureError('not_found', `There is no batch "${id}": check the id, and the tenant it belongs to.`);
}

/** Returns the key of the batch that has this id within `view`. An operator may give `tenant/id`. */
export async function locateBatch(database: Queryable, view: Scope, id: string): Promise<string> {
  if (/[\p{Cc}\p{Cs}]/u.test(id)) throw batchNotFound(id.toWellFormed());
  const rows = await database.query<{ key: string; tenant: string }>(
    `select key, tenant from perdure.batches r where ${IN_SCOPE} and $3 in (id, tenant || '/' || id) order by tenant limit 2`,
    [...scopeValues(view), id],
  );
  const [first] = rows;
  if (!first) throw batchNotFound(id);
  if (rows.length === 1 || !first.tenant) return first.key;
  throw new PerdureError('conflict', `Several tenants have a batch "${id}": name one, as in "${first.tenant}/${id}".`);
}

export async function readBatch(database: Queryable, key: string): Promise<BatchSummary | undefined> {
  const [row] = await database.query<SummaryRow>(`select ${SUMMARY} from perdure.batches r where key = $1`, [key]);
  return row && toSummary(row);
}

/** Newest first. */
export async function listBatches(
  database: Queryable,
  view: Scope,
  { limit, before }: { limit: number; before?: string },
): Promise<BatchSummary[]> {
  const rows = await database.query<SummaryRow>(
    `select ${SUMMARY} from perdure.batches r where ${IN_SCOPE} and id is not null and ($4::bigint is null or ordinal < $4)
     order by ordinal desc limit $3`,
    [...scopeValues(view), limit, before],
  );
  return rows.map(toSummary);
}

export async function findActiveBatches(database: Queryable, { queue, namespace }: Fleet): Promise<string[]> {
  const rows = await database.query<{ key: string }>(
    // The order changes, so that none is always last when time runs short.
    `select key from perdure.batches where queue = $1 and namespace = $2 and id is not null and ${IS_ACTIVE} order by random()`,
    [queue, namespace],
  );
  return rows.map(({ key }) => key);
}

/** Keeps a batch from starting more items. */
export async function stopBatch(database: Queryable, key: string, why: 'cancelled' | 'quota'): Promise<void> {
  await database.query(
    `update perdure.batches set stopped = $2, changed_at = now() where key = $1 and stopped is distinct from 'cancelled' and ${IS_ACTIVE}`,
    [key, why],
  );
}

export async function markBatchPaused(database: Queryable, key: string): Promise<void> {
  await database.query('update perdure.batches set paused = true where key = $1 and not paused', [key]);
}

/** Stops a batch and halts its runs together, so that the sweeper cancels them if the caller dies. Returns their keys. */
export function haltBatch(database: Database, key: string): Promise<string[]> {
  return database.transaction(async (transaction) => {
    await stopBatch(transaction, key, 'cancelled');
    const rows = await transaction.query<{ run: string }>(
      `select run from perdure.batch_items where batch = $1 and state = 'running'`,
      [key],
    );
    for (const { run } of rows) await haltRun(transaction, run);
    return rows.map(({ run }) => run);
  });
}

/** A batch that its budget had stopped continues. */
export async function updateBatch(
  database: Queryable,
  key: string,
  { budget, concurrency }: { budget?: Partial<Spend>; concurrency?: number },
): Promise<void> {
  await database.query(
    `update perdure.batches set concurrency = coalesce($2, concurrency), changed_at = now()
       ${budget ? `, max_cost = $3, max_tokens = $4, paused = false, stopped = nullif(stopped, 'quota')` : ''} where key = $1`,
    [key, concurrency, ...(budget ? [budget.cost, budget.tokens] : [])],
  );
}

/** SQL for whether a guard erased the task of this run. It is null if the run has been deleted. */
export function hasErasedTask(run: string): string {
  return `(select perdure.readable(body) -> 'request' ? 'erased' from perdure.journal where run = ${run} and name = 'request')`;
}

/** An item stays failed if it has neither a task to start from, nor a run with a task to continue from. */
export function requeueFailedItems(database: Database, key: string): Promise<void> {
  return database.transaction(async (transaction) => {
    await transaction.query('select from perdure.batches where key = $1 for no key update', [key]);
    await transaction.query(
      `with queued as (
         update perdure.batch_items i set state = 'queued', result = null
         where batch = $1 and state = 'failed' and (request is not null or not ${hasErasedTask('i.run')})
         returning 1)
       update perdure.batches set failed = failed - (select count(*) from queued), stopped = null, changed_at = now() where key = $1`,
      [key],
    );
  });
}

/** Leaves its runs. Returns false if it is still active. */
export async function deleteBatch(database: Queryable, key: string): Promise<boolean> {
  const deleted = await database.query(
    `delete from perdure.batches where key = $1 and (id is null or not ${IS_ACTIVE}) returning 1`,
    [key],
  );
  return deleted.length > 0;
}

export async function deleteExpiredBatches(
  database: Queryable,
  { queue, namespace }: Fleet,
  retentionMs: number,
): Promise<void> {
  await database.query(
    `delete from perdure.batches where queue = $1 and namespace = $2 and id is not null and not ${IS_ACTIVE}
       and changed_at < now() - $3::float8 * interval '1 ms'`,
    [queue, namespace, retentionMs],
  );
}

/** Removes what clients left behind when they died while storing a batch. */
export async function deleteAbandonedBatches(database: Queryable): Promise<void> {
  await database.query(`delete from perdure.batches where id is null and changed_at < now() - interval '1 day'`);
}

/** Removes the scope's batches, and its items in anyone else's. */
export function eraseBatches(database: Database, scope: Scope): Promise<void> {
  return database.transaction(async (transaction) => {
    await transaction.query(`delete from perdure.batches r where ${IN_SCOPE}`, scopeValues(scope));
    await transaction.query(
      `select from perdure.batches where key in (select batch from perdure.batch_items r where ${IN_SCOPE}) order by key for update`,
      scopeValues(scope),
    );
    await transaction.query(
      `with erased as (delete from perdure.batch_items r where ${IN_SCOPE} returning batch, state)
       update perdure.batches b set (total, running, completed, failed) = (
         select b.total - count(*), b.running - count(*) filter (where state = 'running'),
           b.completed - count(*) filter (where state = 'completed'), b.failed - count(*) filter (where state = 'failed')
         from erased where batch = b.key)
       where key in (select batch from erased)`,
      scopeValues(scope),
    );
  });
}
