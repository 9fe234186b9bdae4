import { randomUUID } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { z } from 'zod';
import { toPlainJson } from '../journal/json.js';
import { assertKeyFits, checkContent, idOption, narrowScope, scopeOptions } from '../journal/request.js';
import type { Budget } from '../protocol/budget.js';
import type { Content } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';
import { keyOf } from '../protocol/ids.js';
import { budgetOption, labelOption, parseOptions } from '../protocol/options.js';
import type { RunResult, Scope, StartOptions } from '../protocol/run.js';
import { PRIORITIES } from '../protocol/run.js';
import { advanceBatch } from '../store/advance-batch.js';
import { assertKnownAgent } from '../store/agents.js';
import type { BatchResult, ItemState, NewBatch, NewItem } from '../store/batch-items.js';
import {
  findSameBatch,
  readBatchDefaults,
  readItems,
  readResultVersions,
  runIdOf,
  storeBatch,
} from '../store/batch-items.js';
import type { BatchProgress, BatchSummary } from '../store/batches.js';
import {
  batchNotFound,
  deleteBatch,
  haltBatch,
  locateBatch,
  readBatch,
  requeueFailedItems,
  updateBatch,
} from '../store/batches.js';
import type { Database } from '../store/database.js';
import { forEachRun } from '../temporal/requests.js';
import { cancelRun } from '../temporal/workflows.js';
import { cacheKey, waitOptions } from './handle.js';
import type { Link } from './link.js';

/** One item of a batch. Its `tenant`, `user`, `permissions` and `context` override the batch's. */
export interface BatchItem<Context = unknown> extends Scope, Pick<StartOptions<Context>, 'permissions' | 'context'> {
  /** Unique in the batch. Default: its position, from 1. */
  id?: string | number;
  /** The task of this item's run. */
  task: Content;
}

/** An item whose task could not be made, as from a damaged file. It gets no run, and fails with `error` as its message. */
export interface InvalidBatchItem extends Pick<BatchItem, 'id'> {
  error: string;
}

export type BatchItems<Context = unknown> =
  Iterable<BatchItem<Context> | InvalidBatchItem> | AsyncIterable<BatchItem<Context> | InvalidBatchItem>;

/** The settings of a batch that `update()` can change. */
export interface BatchSettings {
  /** A hard cap on all the batch's runs together, including retries. Default: none. */
  budget?: Pick<Budget, 'cost' | 'tokens'>;
  /** How many runs execute at once, up to 10,000. Default: 100. */
  concurrency?: number;
}

/** Options for `client.batch()`. */
export interface BatchOptions<Context = unknown>
  extends BatchSettings,
    Pick<StartOptions<Context>, 'tenant' | 'user' | 'permissions' | 'context'> {
  /** Starting the same id again returns the existing batch, and ignores the items. Default: a random id. */
  id?: string;
  /**
   * The id of an earlier batch that is done, or several with the newest first. An item that has not changed keeps its
   * result if it completed there, and otherwise goes on from its last step.
   */
  reuse?: string | string[];
  /** The priority of the batch's runs. Default: `'low'`. */
  priority?: StartOptions['priority'];
  /** The budget of each run. It overrides the agent's, one field at a time. */
  runBudget?: Budget;
  /**
   * When the batch's budget is spent, `'stop'` ends the remaining items and `'pause'` waits for `update()`. Default:
   * `'stop'`.
   */
  onLimit?: 'stop' | 'pause';
}

const MAX_BATCH_ITEMS = 1_000_000;
const POLL_MS = 250;
const PAGE_ITEMS = 100;
const given = z.unknown().optional();

export const batchSettings = z.strictObject({
  budget: z
    .strictObject({ cost: z.number().nonnegative().optional(), tokens: z.int().nonnegative().optional() })
    .optional(),
  concurrency: z.int().min(1).max(10_000).optional(),
});

const batchOptions = batchSettings.extend({
  ...scopeOptions.shape,
  id: idOption.optional(),
  reuse: z.union([z.string(), z.array(z.string())]).default([]),
  permissions: z.array(z.string()).default([]),
  context: given,
  priority: z.enum(PRIORITIES).default('low'),
  runBudget: budgetOption.default({}),
  onLimit: z.enum(['stop', 'pause']).default('stop'),
});

export const itemIdOption = z.union(
  [z.string().regex(/^[^\p{Cc}\p{Cs}]{1,500}$/u), z.int()],
  'use a whole number, or 1 to 500 characters without control characters',
);

const itemOptions = scopeOptions.extend({
  id: itemIdOption.optional(),
  task: given,
  error: z.string().min(1).optional(),
  context: given,
  permissions: z.array(z.string()).optional(),
});

const pageOptions = z.strictObject({
  after: z.int32().min(0).default(0),
  limit: z.int().min(1).max(1000).default(PAGE_ITEMS),
});

interface BatchStart extends Pick<NewBatch, 'beforeStart'> {
  agent: string;
  items: BatchItems;
  options: BatchOptions;
  /** The ids of the items' runs, in place of generated ones. */
  runIds?: string[];
  /** Identify what each item was made from, whatever its id and options. */
  contentDigests?: string[];
}

/** Stores a batch, unless one with its id already exists. Workers then execute it. */
export async function startBatch<Answer>(
  link: Link,
  view: Scope,
  { agent, items, options, beforeStart, ...lists }: BatchStart,
): Promise<Batch<Answer>> {
  const { database, taskQueue: queue, namespace } = link;
  const key = randomUUID();
  const { id = key, budget = {}, concurrency = 100, ...rest } = parseOptions('batch()', batchOptions, options);
  if (typeof items !== 'object' || !items || !(Symbol.iterator in items || Symbol.asyncIterator in items)) {
    throw new PerdureError(
      'invalid',
      'batch(): the items must be a list or an async iterable of { id, task, context }.',
    );
  }
  const scope = narrowScope(view, rest);
  const defaults = {
    ...scope,
    agent: parseOptions("The agent's name", labelOption, agent),
    permissions: rest.permissions,
    context: rest.context === undefined ? undefined : toPlainJson('The context', rest.context),
    budget: rest.runBudget,
    priority: rest.priority,
    batch: { key, pauses: rest.onLimit === 'pause' || undefined },
    runPrefix: runPrefixOf(key),
  };
  // A batch must not bypass the limit on a tenant's active runs.
  const allowed = Math.min(concurrency, link.activeRuns ?? Infinity);
  const batch: NewBatch = { key, id, queue, namespace, concurrency: allowed, budget, defaults, beforeStart };
  let stored = await findSameBatch(database, batch);
  if (!stored) {
    await assertKnownAgent(database, queue, agent);
    batch.reuse = await Promise.all([rest.reuse].flat().map((earlier) => locateReusable(database, scope, earlier)));
    stored = await storeBatch(database, batch, checkItems(items, { scope, runPrefix: defaults.runPrefix, ...lists }));
  }
  return new Batch(link, id, async () => stored);
}

/** Returns the batch's key. One that is still going on would run the same items as the batch that reuses it. */
async function locateReusable(database: Database, scope: Scope, id: string): Promise<string> {
  const key = await locateBatch(database, scope, id);
  await advanceBatch(database, key, { mayStart: false });
  const summary = await readBatch(database, key);
  if (summary?.queued || summary?.running) throw batchNotDone(id);
  return key;
}

function batchNotDone(id: string): PerdureError {
  return new PerdureError('conflict', `The batch "${id}" is not done: cancel it and wait for it first.`);
}

function runPrefixOf(batchKey: string): string {
  return `batch-${batchKey.slice(-12)}`;
}

/** Returns the position of the item that a run, or one of its sub-agents, works on, if the batch named that run. */
export function positionOfRun(runKey: string): number | undefined {
  const [, position] = /(?:^|\/)batch-[^/]{12}-(\d+)[^/]*$/.exec(runKey) ?? [];
  return position === undefined ? undefined : Number(position);
}

async function* checkItems(
  items: BatchItems,
  {
    scope,
    runPrefix,
    runIds,
    contentDigests,
  }: { scope: Scope; runPrefix: string } & Pick<BatchStart, 'runIds' | 'contentDigests'>,
): AsyncGenerator<NewItem> {
  let position = 0;
  for await (const item of items) {
    if (++position > MAX_BATCH_ITEMS)
      throw new PerdureError('invalid', `A batch may have at most ${MAX_BATCH_ITEMS} items: split this one.`);
    const subject = `Item ${position}`;
    const { id, task, error, context, permissions, ...wanted } = parseOptions(subject, itemOptions, item);
    const owner = narrowScope(scope, wanted);
    if (error !== undefined) {
      if (task !== undefined) throw new PerdureError('invalid', `${subject} has a task and an error: give only one.`);
      yield { id: id?.toString(), ...owner, error };
      continue;
    }
    assertKeyFits(keyOf({ ...owner, id: runIdOf(runPrefix, MAX_BATCH_ITEMS, 999) }));
    const request = {
      ...owner,
      id: runIds?.[position - 1],
      permissions,
      task: checkContent(`The task of item ${position}`, task),
      context: context === undefined ? undefined : toPlainJson(`The context of item ${position}`, context),
    };
    yield { id: id?.toString(), ...owner, request, contentDigest: contentDigests?.[position - 1] };
  }
}

/** A handle to a batch. It caches nothing, so any process can use one. */
export class Batch<Answer = unknown> {
  readonly #link: Link;
  readonly #find: () => Promise<string>;

  /** `locate` returns the batch's key, or throws if the client may not see it. */
  constructor(
    link: Link,
    readonly id: string,
    locate: () => Promise<string>,
  ) {
    this.#link = link;
    this.#find = cacheKey(locate);
  }

  /** Returns how many items are in each state, and their usage so far. */
  async progress(): Promise<BatchProgress> {
    return progressOf(await this.describe());
  }

  /** Returns the batch's progress and settings. */
  describe(): Promise<BatchSummary> {
    return this.#read(this.#link.database);
  }

  /** Returns the permissions of the batch's runs. An item may override them. */
  async permissions(): Promise<string[]> {
    const defaults = await readBatchDefaults(this.#link.database, await this.#find());
    if (!defaults) throw batchNotFound(this.id);
    return defaults.permissions;
  }

  /** Returns each version of the agent that completed an item. Runs that have been deleted are not counted. */
  async versions(): Promise<string[]> {
    await this.describe();
    return readResultVersions(this.#link.database, await this.#find());
  }

  /** Waits until no item is queued or running, and returns the progress. */
  async done(options: { signal?: AbortSignal } = {}): Promise<BatchProgress> {
    const { signal } = parseOptions('done()', waitOptions, options);
    for (;;) {
      const summary = await this.#read(this.#link.retryingDatabase);
      if (!summary.queued && !summary.running) return progressOf(summary);
      await this.#pause(signal);
    }
  }

  /** Yields each item's result, in the order of the items. It waits for those that have not ended. */
  async *results(options: { signal?: AbortSignal } = {}): AsyncGenerator<BatchResult<Answer>> {
    const { signal } = parseOptions('results()', waitOptions, options);
    const database = this.#link.retryingDatabase;
    const key = await this.#find();
    for (let after = 0; ; ) {
      const items = await readItems(database, key, { after, limit: PAGE_ITEMS });
      // Throws if the batch has been deleted, which must not look like its end.
      if (!items.length) return void (await this.#read(database));
      for (const { position, id, runId, result } of items) {
        if (!result) {
          await this.#pause(signal);
          await this.#read(database);
          break;
        }
        after = position;
        yield { id, runId, result: result as RunResult<Answer> };
      }
    }
  }

  /**
   * Returns a page of up to `limit` items (at most 1,000), without waiting for them. For the next page, pass the last
   * item's `position` as `after`.
   */
  async items(options: { after?: number; limit?: number } = {}): Promise<ItemState[]> {
    return readItems(this.#link.database, await this.#find(), parseOptions('items()', pageOptions, options));
  }

  /** Retries each failed item as `run.retry()` does, and starts those that a cancel or the budget had kept from starting. */
  async retryFailed(): Promise<void> {
    await this.describe();
    await requeueFailedItems(this.#link.database, await this.#find());
  }

  /** Changes the budget or the concurrency. What has already been spent counts against a new budget. */
  async update(settings: BatchSettings): Promise<void> {
    const { budget, concurrency } = parseOptions('update()', batchSettings, settings);
    const allowed = concurrency && Math.min(concurrency, this.#link.activeRuns ?? Infinity);
    await updateBatch(this.#link.database, await this.#find(), { budget, concurrency: allowed });
  }

  /** Starts no more items, and cancels the runs in progress. */
  async cancel(): Promise<void> {
    const running = await haltBatch(this.#link.database, await this.#find());
    await forEachRun(running, (key) => cancelRun(this.#link, key));
  }

  /** Deletes a batch that is done, with its copies of the tasks and results. Its runs are kept. */
  async delete(): Promise<void> {
    await this.describe();
    if (await deleteBatch(this.#link.database, await this.#find())) return;
    throw batchNotDone(this.id);
  }

  /** Collects results first, so that it is current even when no worker is running. */
  async #read(database: Database): Promise<BatchSummary> {
    const key = await this.#find();
    await advanceBatch(database, key, { mayStart: false });
    const summary = await readBatch(database, key);
    if (!summary) throw batchNotFound(this.id);
    return summary;
  }

  async #pause(signal: AbortSignal | undefined): Promise<void> {
    await delay(POLL_MS, undefined, { signal }).catch(() => signal?.throwIfAborted());
  }
}

function progressOf({ total, queued, running, completed, failed, usage }: BatchSummary): BatchProgress {
  return { total, queued, running, completed, failed, usage };
}
