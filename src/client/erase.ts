import { setTimeout as delay } from 'node:timers/promises';
import { eraseMemory } from '../memory/erase.js';
import { PerdureError } from '../protocol/errors.js';
import type { Scope } from '../protocol/run.js';
import { stopFor } from '../protocol/stop.js';
import { eraseBatches } from '../store/batches.js';
import { DELETE_BATCH, deleteRuns } from '../store/delete.js';
import { openRunLog } from '../store/journal.js';
import { removeUsersFromLedger } from '../store/ledger.js';
import { listRuns } from '../store/list-runs.js';
import { findSchedules } from '../store/schedules.js';
import { finishRun } from '../temporal/finish.js';
import type { Services } from '../temporal/services.js';
import { cancelRun } from '../temporal/workflows.js';
import { removeSchedule } from './schedule.js';

const POLL_MS = 200;

/** Schedules and batches go first and memory last, so that nothing that is left can write more. It is safe to repeat. */
export async function erase(services: Services, scope: Scope): Promise<void> {
  const { database } = services;
  if (scope.tenant === undefined && scope.user === undefined) {
    throw new PerdureError('invalid', 'erase() needs to know whose data to erase: pass a tenant, a user or both.');
  }
  for (const key of await findSchedules(database, scope)) await removeSchedule(services, key);
  await eraseBatches(database, scope);
  for (;;) {
    const runs = await listRuns(database, { ...scope, limit: DELETE_BATCH });
    if (!runs.length) break;
    await stopAndDelete(
      services,
      runs.map(({ workflowId, finishedAt }) => ({ key: workflowId, isFinished: finishedAt !== undefined })),
    );
  }
  await eraseMemory(database, scope);
  await removeUsersFromLedger(database, scope);
}

export async function stopAndDelete(services: Services, runs: { key: string; isFinished: boolean }[]): Promise<void> {
  await Promise.all(runs.filter(({ isFinished }) => !isFinished).map(({ key }) => stop(services, key)));
  await deleteRuns(
    services.database,
    runs.map(({ key }) => key),
  );
}

/** Does not depend on a worker being alive. */
async function stop(services: Services, key: string): Promise<void> {
  await cancelRun(services, key);
  const log = openRunLog(services.database, key);
  while (!(await finishRun(services, log, stopFor('cancelled')))) await delay(POLL_MS);
}
