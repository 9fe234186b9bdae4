import { LIMITS, type Limit } from '../protocol/budget.js';
import { type Entry, names } from '../protocol/journal.js';

/**
 * Tells which of the budget's recorded refusals still hold. A workflow that catches up after a crash or a reset meets
 * them again, but has the extended limits from its start, so it cannot tell by itself.
 */
export class BudgetRefusals {
  /** The `seq` of each limit's last extension. */
  private readonly extendedAt: Partial<Record<Limit, number>> = {};
  /** The `seq` at which the last step began. Only a run with a limit on tokens or cost records that. */
  private stepStartedAt = 0;

  /** `seq` is that of the refusal's entry. A reply was cut short by the limit as it stood earlier, at its `saw`. */
  holds(limit: Limit, { seq, saw = seq }: { seq: number; saw?: number }): boolean {
    return (this.extendedAt[limit] ?? 0) <= saw && this.stepStartedAt < seq;
  }

  apply({ type, body, seq }: Entry, lastStep: number): void {
    if (type === 'model.started' && body.job === names.step(lastStep + 1)) this.stepStartedAt = seq;
    if (type !== 'budget.extended') return;
    for (const limit of LIMITS) if (body.extra[limit]) this.extendedAt[limit] = seq;
  }
}
