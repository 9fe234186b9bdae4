import { WorkflowNotFoundError } from '@temporalio/client';
import { finishRun } from './finish.js';
import { RunLog } from './run-log.js';
import type { Services } from './services.js';
import { cancelRun, startWorkflow, wakeWorkflow } from './workflow-control.js';

interface Unfinished {
  key: string;
  agent: string;
  queue: string;
  halted: boolean;
  isChild: boolean;
  wakeOwed: boolean;
  seq: number;
}

/** Makes Temporal and Postgres agree on a run: starts it, repeats a lost signal, or ends it if its workflow has. */
export async function reconcile(services: Services, key: string): Promise<void> {
  const { database } = services;
  const [run] = await database.query<Unfinished>(
    `select key, agent, queue, halted, parent is not null as "isChild", wake_owed as "wakeOwed", seq
     from perdure.runs where key = $1 and finished_at is null`,
    [key],
  );
  if (!run) return;

  const status = await workflowStatus(services, key);
  if (status === 'RUNNING' || status === 'CONTINUED_AS_NEW') {
    if (run.halted) await cancelRun(services, key);
    else if (run.wakeOwed) await repeatWake(services, run);
  } else if (status !== undefined || run.halted) {
    const wasAsked = run.halted && status !== 'TERMINATED';
    const stopped = run.halted || status === 'TERMINATED' || status === 'CANCELLED';
    const stop = { status: stopped ? 'cancelled' : 'failed', reason: wasAsked ? 'cancelled' : 'terminated' } as const;
    await finishRun(services, new RunLog(database, key), stop);
  } else if (!run.isChild) await startWorkflow(services, run);
}

async function workflowStatus({ temporal }: Services, key: string): Promise<string | undefined> {
  try {
    return (await temporal.workflow.getHandle(key).describe()).status.name;
  } catch (error) {
    if (error instanceof WorkflowNotFoundError) return undefined;
    throw error;
  }
}

async function repeatWake(services: Services, { key, seq }: Unfinished): Promise<void> {
  const [last] = await services.database.query<{ seq: number | null }>(
    `select max(seq) as seq from perdure.journal where run = $1 and type = 'message.received'`,
    [key],
  );
  if (!(await wakeWorkflow(services, key, { message: last?.seq ?? undefined }))) return;
  // A change since we looked is owed a wake of its own.
  await services.database.query('update perdure.runs set wake_owed = false where key = $1 and seq = $2', [key, seq]);
}
