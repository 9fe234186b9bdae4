// Settles what a dead process left half done: a start without its workflow, a lost signal, a terminated run.
import { WORKFLOW_TYPE } from '../protocol/control.js';
import { reconcile } from '../store/reconcile.js';
import type { Services } from '../store/services.js';
import { isTemporalOutage } from '../store/workflow-control.js';

const BATCH = 50;
/** `sweep` reaches every run within this time. */
const FIRST_LOOK_BACK_MS = 3_600_000;
/** Temporal's lists lag behind its workflows, and its clock is not ours. */
const OVERLAP_MS = 30_000;

/** Checks the runs that are due. The longer a run has gone without news, the less often it is. */
export async function sweep(services: Services): Promise<void> {
  const due = await services.database.query<{ key: string }>(
    `update perdure.runs set check_at = now() + case
       when halted or wake_owed then interval '3 seconds'
       when status = 'queued' then least(greatest((now() - created_at) / 10, '5 seconds'), '1 minute')
       else least(greatest(now() - created_at, '1 minute'), '1 hour') end
     where key in (
       select key from perdure.runs where queue = $1 and finished_at is null and check_at < now()
       order by halted or wake_owed desc, status = 'queued' desc, check_at limit $2 for no key update skip locked)
     returning key`,
    [services.taskQueue, BATCH],
  );
  await reconcileAll(
    services,
    due.map(({ key }) => key),
  );
}

/** Gives a chore that finds terminated workflows in one query, so that their runs do not wait for their turn. */
export function terminationSweeper(services: Services): () => Promise<void> {
  let since = Date.now() - FIRST_LOOK_BACK_MS;
  return async () => {
    const began = Date.now();
    const query = `WorkflowType = '${WORKFLOW_TYPE}' AND TaskQueue = ${JSON.stringify(services.taskQueue)}
      AND ExecutionStatus IN ('Terminated', 'TimedOut') AND CloseTime > '${new Date(since).toISOString()}'`;
    const keys: string[] = [];
    for await (const { workflowId } of services.temporal.workflow.list({ query })) keys.push(workflowId);
    since = began - OVERLAP_MS;
    await reconcileAll(services, keys);
  };
}

/** One run's failure does not hold up the others. */
async function reconcileAll(services: Services, keys: string[]): Promise<void> {
  const errors: unknown[] = [];
  for (const key of keys) {
    await reconcile(services, key).catch((error: unknown) => {
      if (isTemporalOutage(error)) throw error;
      errors.push(error);
    });
  }
  if (errors.length) throw new AggregateError(errors);
}
