// Records why a run cannot continue, so that `describe().heldUp` and its result can say so. Each function returns the
// failure that its caller must throw.

import { describeError } from '../protocol/errors.js';
import type { NewEntry } from '../protocol/journal.js';
import type { Reason } from '../protocol/run.js';
import type { Queryable } from '../store/database.js';
import { append } from '../store/journal.js';
import { isDatabaseFault } from '../store/outage.js';
import { isTemporalOutage } from '../temporal/requests.js';
import type { ActiveRun } from './active-run.js';
import { backoff, halted, retryLater, stopRun } from './failures.js';

/** How long a deploy may leave a new run without its agent, or a call without its tool. */
export const DEPLOY_GRACE_MS = 60_000;
export const RECHECK_MS = 2000;

function heldEntry(name: string, reason: Reason, message: string): NewEntry {
  return { type: 'run.held', name, body: { reason, message } };
}

/**
 * Has Temporal try again, perhaps on another worker. A run that has not begun fails after `DEPLOY_GRACE_MS`,
 * unless a service is down.
 */
export async function holdUp(
  { log, state, clock }: ActiveRun,
  reason: Reason,
  message: string,
  { isOutage = false } = {},
): Promise<Error> {
  // This write also finds out whether the run has been halted.
  const appended = await log.write(() => ({
    entries: state.held?.reason === reason ? [] : [heldEntry(`held:${log.seq}`, reason, message)],
    unlessHalted: true,
  }));
  if (appended?.outcome !== 'ok') return halted();
  const heldFor = state.held ? clock.now() - state.held.since.getTime() : 0;
  const hasBegun = state.limits !== undefined;
  return !hasBegun && !isOutage && heldFor > DEPLOY_GRACE_MS ? stopRun(reason) : retryLater(reason, RECHECK_MS);
}

/** Ends the run as failed. */
export async function failRun({ log }: ActiveRun, reason: Reason, message: string): Promise<Error> {
  await log.write(() => ({ entries: [heldEntry(`held:${log.seq}`, reason, message)] }));
  return stopRun(reason);
}

interface FailedTry {
  /** Names the work that failed, and is the same for each try at it. */
  id: string;
  reason: Reason;
  message: string;
  maxTries: number;
}

/**
 * Has Temporal try again, or ends the run after `maxTries`. Tries are counted in the journal, because Temporal's own
 * count includes crashes. It does not read the run's state, since loading that may be what failed.
 */
export async function countFailedTry(database: Queryable, key: string, failed: FailedTry): Promise<Error> {
  const { id, reason, message, maxTries } = failed;
  for (let tries = 1; tries <= maxTries; tries++) {
    const { written } = await append(database, key, { entries: [heldEntry(`${id}:${tries}`, reason, message)] });
    if (written && tries < maxTries) return retryLater(reason, backoff(tries));
  }
  return stopRun(reason);
}

const MAX_TRIES_AFTER_ERROR = 5;

interface UnexpectedError {
  error: unknown;
  /** Names the activity, and is the same for each attempt at it. */
  id: string;
  attempt: number;
  /** False for the activity that ends a run, since nothing could end the run after it. */
  mayFailRun: boolean;
}

/**
 * Handles an unexpected error in an activity. A service's error is retried for as long as it lasts. A bug is retried
 * only a few times.
 */
export async function reportUnexpected(
  database: Queryable,
  key: string,
  { error, id, attempt, mayFailRun }: UnexpectedError,
): Promise<Error> {
  const reason = 'internal_error';
  const message = `The worker met an unexpected error, which its log has in full: ${describeError(error)}`;
  const retry = retryLater(reason, backoff(attempt));
  try {
    if (mayFailRun && !isDatabaseFault(error) && !isTemporalOutage(error)) {
      return await countFailedTry(database, key, { id, reason, message, maxTries: MAX_TRIES_AFTER_ERROR });
    }
    // While a run is being ended, the entry would replace the message that explains its ending.
    await append(database, key, { entries: [heldEntry(id, reason, message)], unlessHalted: true });
    return retry;
  } catch {
    return retry;
  }
}
