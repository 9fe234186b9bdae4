import type { Entry, EntryType } from '../protocol/journal.js';
import type { CallState } from './run-state.js';

/** Only a worker that has the run writes these. */
const SHOWS_WORK = new Set<EntryType>([
  'agent.started',
  'model.started',
  'step.finished',
  'call.started',
  'call.finished',
]);

/**
 * The least time that a run has worked for, by its journal. The workflow keeps the exact count, but loses part of it
 * when it is reset, or when a worker crashes before a chain of local activities is in its history.
 */
export class WorkingTime {
  private workedMs = 0;
  private runningSince: number | undefined;
  /** The open calls that have begun to wait, or have a sub-agent. The workflow's clock may be stopped while there is one. */
  private readonly idleCalls = new Set<CallState>();
  private awaitsBudget = false;

  at(now: number): number {
    return this.workedMs + Math.max(0, now - (this.runningSince ?? now));
  }

  /** `call` is the run's own call that the entry is about, if any. */
  apply({ type, body, at }: Entry, call: CallState | undefined): void {
    if (type === 'run.waiting' && body.pending.kind === 'budget') this.awaitsBudget = true;
    else if (type === 'budget.extended') this.awaitsBudget = false;
    else if (call?.result) this.idleCalls.delete(call);
    else if (call?.waitCount || call?.started?.child) this.idleCalls.add(call);

    if (this.awaitsBudget || this.idleCalls.size) {
      this.workedMs = this.at(at.getTime());
      this.runningSince = undefined;
    } else if (SHOWS_WORK.has(type)) this.runningSince ??= at.getTime();
  }
}
