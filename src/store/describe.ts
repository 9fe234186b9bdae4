import type { RunDescription } from '../protocol/run.js';
import type { Queryable } from './database.js';
import { type EntryRow, entryOf } from './journal.js';
import { readPending } from './pending.js';
import { RunState } from './run-state.js';
import { readRun } from './runs.js';

/** Reads a handful of entries, however long the run is. */
export async function describeRun(database: Queryable, key: string): Promise<RunDescription> {
  const { summary, heldSeq } = await readRun(database, key);
  const [pending, rows] = await Promise.all([
    summary.finishedAt ? [] : readPending(database, key),
    database.query<EntryRow>(
      `select seq, name, type, step, at, body from perdure.journal where run = $1 and seq in (
         select seq from perdure.journal where run = $1 and name in ('request', 'setup') union all
         select seq from perdure.journal where run = $1 and type = 'budget.extended' union all
         select max(seq) from perdure.journal where run = $1 and type = 'plan.updated' union all
         select $2::int)
       order by seq`,
      [key, heldSeq],
    ),
  ]);
  const state = new RunState();
  for (const row of rows) state.apply(entryOf(row));
  const { limits: budget, plan, held } = state;
  return {
    ...summary,
    // The item may have been settled between the two reads.
    status: summary.status === 'waiting' && !pending.length ? 'running' : summary.status,
    pending,
    ...(budget && { budget }),
    ...(plan && { plan }),
    ...(held && { heldUp: { reason: held.reason, message: held.message } }),
  };
}
