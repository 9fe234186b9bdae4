// The only errors that reach Temporal. They carry codes and never content, which would stay in the history.

import { ApplicationFailure } from '@temporalio/activity';
import { RETRY_FAILURE, STOP_FAILURE } from '../protocol/control.js';
import type { Reason } from '../protocol/run.js';
import { stopFor } from '../protocol/stop.js';

const FIRST_DELAY_MS = 500;
const LONGEST_DELAY_MS = 30_000;

export function backoff(failures: number): number {
  return Math.min(LONGEST_DELAY_MS, FIRST_DELAY_MS * 2 ** (failures - 1)) * (0.8 + Math.random() * 0.2);
}

/** Asks Temporal for another attempt, on any worker. */
export function retryLater(why: string, delayMs: number): ApplicationFailure {
  // Temporal takes a delay of 0 to mean no more attempts.
  const nextRetryDelay = Math.max(1, Math.ceil(delayMs));
  return ApplicationFailure.create({
    type: RETRY_FAILURE,
    message: why,
    nextRetryDelay,
    details: [nextRetryDelay],
    category: 'BENIGN',
  });
}

/** Tells the workflow to end the run. */
export function stopRun(reason: Reason): ApplicationFailure {
  return ApplicationFailure.create({
    type: STOP_FAILURE,
    message: reason,
    nonRetryable: true,
    details: [stopFor(reason)],
    category: 'BENIGN',
  });
}

/** The run was cancelled, is being ended or has ended. In the last two cases it keeps the reason that it has. */
export function halted(): ApplicationFailure {
  return stopRun('cancelled');
}

export function shuttingDown(): ApplicationFailure {
  return retryLater('the worker is stopping', 1);
}

/** The delay grows, since every worker may be cut off, and then each attempt only costs a request to Temporal. */
export function cutOff(attempt = 1): ApplicationFailure {
  return retryLater('the worker cannot reach Postgres', Math.min(backoff(attempt), 4000));
}

/** Whether this is the failure that ends a run, and not the one that asks for another attempt. */
export function isStop(error: unknown): boolean {
  return error instanceof ApplicationFailure && error.type === STOP_FAILURE;
}

export function replaced(): ApplicationFailure {
  return retryLater('another attempt took over', 1);
}
