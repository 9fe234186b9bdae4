import { WorkflowNotFoundError } from '@temporalio/client';
import { WAKE_SIGNAL, type Wake } from '../protocol/control.js';
import type { StopCode } from '../protocol/journal.js';
import { isOnlyFleet } from '../store/fleet.js';
import { openRunLog } from '../store/journal.js';
import { adoptRun, lastMessageSeq, markWoken, type RunControl, readRunControl } from '../store/run-control.js';
import { finishRun } from './finish.js';
import { withTimeout } from './requests.js';
import type { Services } from './services.js';
import { failStart, idTaken, tryStart } from './start.js';
import { type FoundWorkflow, findWorkflow } from './workflows.js';

/** Makes Temporal and Postgres agree on a run: starts it, repeats a lost signal, or ends it if its workflow has ended. */
export async function reconcile(services: Services, key: string): Promise<void> {
  const run = await readRunControl(services.database, key);
  if (!run || run.isFinished) return;

  const workflow = await findWorkflow(services, run);
  switch (workflow.kind) {
    case 'open':
      return repeatRequests(services, run, workflow);
    case 'closed':
      return endRun(services, run, workflow.how);
    case 'foreign':
    case 'missing':
      return repairStart(services, run, workflow.kind);
    case 'elsewhere':
  }
}

async function repeatRequests(
  { database, temporal }: Services,
  run: RunControl,
  { handle }: Extract<FoundWorkflow, { kind: 'open' }>,
): Promise<void> {
  try {
    if (run.isHalted) await withTimeout(temporal, () => handle.cancel());
    else if (run.isWakeOwed) {
      const wake: Wake = { message: await lastMessageSeq(database, run.key) };
      await withTimeout(temporal, () => handle.signal(WAKE_SIGNAL, wake));
      await markWoken(database, run);
    }
  } catch (error) {
    // It has just closed or continued as new, and the next check sees which.
    if (!(error instanceof WorkflowNotFoundError)) throw error;
  }
}

async function endRun(
  services: Services,
  { key, isHalted, reason }: RunControl,
  how: Extract<FoundWorkflow, { kind: 'closed' }>['how'],
): Promise<void> {
  // A halt for `terminated` is left by an earlier try at this.
  const wasCancelled = isHalted && reason !== 'terminated';
  const stop: StopCode = {
    status: wasCancelled || how !== 'other' ? 'cancelled' : 'failed',
    reason: wasCancelled && how !== 'terminated' ? 'cancelled' : 'terminated',
  };
  await finishRun(services, openRunLog(services.database, key), stop);
}

async function repairStart(services: Services, run: RunControl, found: 'foreign' | 'missing'): Promise<void> {
  const { database, namespace } = services;
  // A run that was cancelled before it began can be ended by anyone: nothing of it is in progress anywhere.
  if (run.isHalted && !run.hasBegun) return endRun(services, run, 'cancelled');
  if (run.namespace === null) {
    // Its workflow may be in another namespace, and a second one here would run its tools on the wrong workers.
    if (!(await isOnlyFleet(database, { queue: run.queue, namespace }))) return;
    await adoptRun(database, run.key, namespace);
  }
  // Its own workflow was closed, and the id has been used again since.
  if (found === 'foreign' && run.hasBegun && !run.isChild) return endRun(services, run, 'other');
  if (run.isHalted) return endRun(services, run, 'cancelled');
  // A sub-agent's workflow is started by its parent's.
  if (run.isChild) return;
  const refusal = found === 'foreign' ? idTaken(run.key) : await tryStart(services, run);
  if (refusal) await failStart(services, run.key, refusal);
}
