import type { Entry, EntryType } from '../protocol/journal.js';
import { callIdOf } from './calls.js';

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
  private readonly idleCalls = new Set<string>();

  at(now: number): number {
    return this.workedMs + Math.max(0, now - (this.runningSince ?? now));
  }

  apply(entry: Entry): void {
    const { type, body } = entry;
    const at = entry.at.getTime();
    if (type === 'run.waiting' || (type === 'call.started' && body.child)) {
      this.workedMs = this.at(at);
      this.runningSince = undefined;
      const isForBudget = type === 'run.waiting' && body.pending.kind === 'budget';
      if (!isForBudget) this.idleCalls.add(callIdOf(entry) as string);
      return;
    }
    if (type === 'call.finished') this.idleCalls.delete(body.id);
    if (SHOWS_WORK.has(type) && !this.idleCalls.size) this.runningSince ??= at;
  }
}
