import { LIMITS } from './budget.js';
import type { StopCode } from './journal.js';
import type { Reason } from './run.js';

const STATUS_BY_REASON: Partial<Record<Reason, StopCode['status']>> = {
  ...Object.fromEntries(LIMITS.map((limit) => [limit, 'exhausted'])),
  deadline: 'exhausted',
  quota: 'exhausted',
  repeated_call: 'stuck',
  repeated_failure: 'stuck',
  endless_handoffs: 'stuck',
  insufficient_data: 'gave_up',
  cancelled: 'cancelled',
  terminated: 'cancelled',
};

/** How a run ends for this reason. */
export function stopFor(reason: Reason): StopCode {
  return { status: STATUS_BY_REASON[reason] ?? 'failed', reason };
}
