import { CancellationScope, isCancellation, sleep } from '@temporalio/workflow';
import { STOP_FAILURE } from '../src/protocol/control.js';
import type { StopCode } from '../src/protocol/journal.js';
import { stopFor } from '../src/protocol/stop.js';
import type { LoopEnd } from './loop.js';
import { applicationFailureOf } from './run-activity.js';

/** The part of a run that a cancel, its deadline or an activity can cut short. */
export class RunScope {
  private readonly scope = new CancellationScope();
  private hasDeadline = false;
  private isOverdue = false;

  /** Turns whatever cut the work short into a reason to stop. Anything else, such as a rollover, passes through. */
  async run(work: () => Promise<LoopEnd>): Promise<LoopEnd> {
    try {
      const end = await this.scope.run(work);
      // Calls that are still open must not start anything while the run is being ended.
      if ('stop' in end) this.scope.cancel();
      return end;
    } catch (error) {
      const stop = this.stopOf(error);
      if (!stop) throw error;
      this.scope.cancel();
      return { stop };
    }
  }

  /** Cancels the scope at the deadline. Call it within `run`. */
  endAt(deadline: number | undefined): void {
    if (deadline === undefined || this.hasDeadline) return;
    this.hasDeadline = true;
    const expire = (): void => {
      this.isOverdue = true;
      this.scope.cancel();
    };
    if (deadline <= Date.now()) expire();
    else sleep(deadline - Date.now()).then(expire, () => {});
  }

  private stopOf(error: unknown): StopCode | undefined {
    const failure = applicationFailureOf(error);
    if (failure?.type === STOP_FAILURE) return failure.details?.[0] as StopCode;
    if (!isCancellation(error)) return undefined;
    return stopFor(this.isOverdue ? 'deadline' : 'cancelled');
  }
}
