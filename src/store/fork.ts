import { randomUUID } from 'node:crypto';
import { typesCopiedTo } from '../journal/codec.js';
import { digest } from '../journal/json.js';
import { assertKeyFits } from '../journal/request.js';
import type { CallState, RunState } from '../journal/run-state.js';
import type { Limits } from '../protocol/budget.js';
import type { Part } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';
import { keyOf, stepOf } from '../protocol/ids.js';
import { type NewEntry, names, type RunRequest } from '../protocol/journal.js';
import { listAgents } from './agents.js';
import { createRun } from './create-run.js';
import type { Database, Queryable } from './database.js';
import { append, openRunLog } from './journal.js';
import { runNotFound } from './runs.js';
import { copyWorkspace } from './workspaces.js';

export interface Fork {
  id?: string;
  taskQueue?: string;
  step?: number;
  budget?: Limits;
  message?: Part[];
  activeRuns?: number;
}

export interface ForkTarget {
  database: Database;
  taskQueue: string;
  namespace: string;
}

export interface StoredFork extends Pick<RunRequest, 'tenant' | 'priority'> {
  key: string;
  id: string;
  agent: string;
  queue: string;
}

/** A run that is about to be copied. */
export interface Original {
  key: string;
  state: RunState;
  ordinal: number;
  /** Where a copy of it runs. */
  queue: string;
}

export async function readOriginal(
  { database, taskQueue }: ForkTarget,
  key: string,
  wantedQueue?: string,
): Promise<Original> {
  const log = openRunLog(database, key);
  await log.refresh();
  const [row] = await database.query<{ queue: string; ordinal: number }>(
    'select queue, ordinal::float8 from perdure.runs where key = $1',
    [key],
  );
  if (!row) throw runNotFound(key);
  const { state } = log;
  // The original's queue may have been one command's own, and have no worker any more.
  const isServedHere = (await listAgents(database, taskQueue)).some(({ name }) => name === state.request.agent);
  return { key, state, ordinal: row.ordinal, queue: wantedQueue ?? (isServedHere ? taskQueue : row.queue) };
}

/** Stores a new run whose journal begins as a copy of this one's, up to the end of a step. */
export async function createFork(target: ForkTarget, key: string, fork: Fork): Promise<StoredFork> {
  const source = await readOriginal(target, key, fork.taskQueue);
  const { state } = source;
  const { step = state.lastStep, id = randomUUID() } = fork;
  const {
    session,
    parent,
    deadline: _deadline,
    inline: _inline,
    retryOf: _retryOf,
    batch: _batch,
    imported,
    ...original
  } = state.request;
  if (parent) throw new PerdureError('conflict', 'A sub-agent cannot be forked: fork the run that called it.');
  if (imported) throw new PerdureError('conflict', 'An imported turn cannot be forked: start a run in its session.');
  if (!state.limits && !state.result) {
    throw new PerdureError('conflict', 'The run has not begun: wait for it, or start another.');
  }
  if (step > state.lastStep) {
    throw new PerdureError('invalid', `The run has no step ${step}: its last is ${state.lastStep}.`);
  }
  const open = [...state.openCalls].find((call) => stepOf(call.id) <= step);
  if (open) throw new PerdureError('conflict', `Call ${open.id} has not ended: wait for it, or fork an earlier step.`);

  const request: RunRequest = {
    ...original,
    id,
    nonce: randomUUID(),
    fork: digest([key, step, fork.message]),
    budget: { ...original.budget, ...fork.budget },
    history: session === undefined ? original.history : { session, before: source.ordinal },
  };
  const copy = { request, step, message: fork.message, lastMessageSeq: state.steps.get(step)?.saw ?? 0 };
  return target.database.transaction((transaction) =>
    copyRun(transaction, source, { ...copy, namespace: target.namespace, activeRuns: fork.activeRuns }),
  );
}

interface Copy extends Pick<Fork, 'message' | 'activeRuns'> {
  request: RunRequest;
  namespace: string;
  /** The last step to copy. */
  step: number;
  /** Messages up to this entry are copied. */
  lastMessageSeq: number;
}

/** Returns what to copy for a retry of a run that has ended without an answer. */
export function planRetry(
  { key, state }: Pick<Original, 'key' | 'state'>,
  id: string,
): Pick<Copy, 'request' | 'step' | 'lastMessageSeq'> {
  const { deadline: _deadline, inline: _inline, retryOf = [], ...original } = state.request;
  const nonce = randomUUID();
  const last = state.steps.get(state.lastStep);
  // A reply is asked for again if it was itself the failure, such as a refusal, or if none of its calls was ever made.
  const isWasted = last?.calls.length ? last.calls.every(wasNeverMade) : last?.stop;
  return {
    request: { ...original, id, nonce, fork: nonce, retryOf: [...retryOf, key] },
    step: isWasted ? state.lastStep - 1 : state.lastStep,
    lastMessageSeq: Math.max(last?.saw ?? 0, state.unread.at(-1)?.seq ?? 0),
  };
}

/** The run ended while the call waited for approval, or for its turn. */
function wasNeverMade({ started, waits, result }: CallState): boolean {
  return result?.status === 'cancelled' && !started && !waits.result;
}

/** Does nothing if the copy is there already. */
export async function copyRun(
  transaction: Queryable,
  { key, state, queue }: Omit<Original, 'ordinal'>,
  copy: Copy,
): Promise<StoredFork> {
  const { request, namespace, step, message, activeRuns } = copy;
  const { id, agent, tenant, priority } = request;
  const created = { key: keyOf(request), id, agent, queue, tenant, priority };
  assertKeyFits(created.key);
  const entries: NewEntry[] = [
    { type: 'run.forked', name: 'forked', body: { from: state.request.id, step, isRetry: request.retryOf && true } },
  ];
  if (message)
    entries.push({ type: 'message.received', name: names.message(request.nonce), body: { content: message } });

  if (!(await createRun(transaction, { request, queue, namespace, origin: key, activeRuns }))) return created;
  // Entries keep their seq, since steps refer to each other's by it.
  await transaction.query(
    `with copied as (
         insert into perdure.journal
         select $2, seq, tenant, case name when 'setup' then 'setup:' || seq else name end, type, step, at, body, whole, fingerprint
         from perdure.journal
         where run = $1 and (type = any($3) and step <= $4 or type = 'message.received' and seq <= $5)
         returning seq)
       update perdure.runs set seq = greatest(1, $5, (select max(seq) from copied)) where key = $2`,
    [key, created.key, typesCopiedTo('fork'), step, copy.lastMessageSeq],
  );
  await copyWorkspace(transaction, { from: key, to: created.key, step });
  await append(transaction, created.key, { entries });
  return created;
}
