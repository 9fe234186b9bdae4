import { condition } from '@temporalio/workflow';
import type { Limit } from '../src/protocol/budget.js';
import type { Report } from '../src/protocol/control.js';
import type { StopCode } from '../src/protocol/journal.js';
import { stopFor } from '../src/protocol/stop.js';
import type { Run } from './run.js';
import { takeStep } from './step.js';

/** A run that has used its time still gets this long to say how far it got. */
const CLOSING_TIME_MS = 30_000;

export type LoopEnd = { report: Report; preview?: string } | { stop: StopCode };

/** Think, act, observe, until there is an answer or a reason to stop. */
export async function loop(run: Run): Promise<LoopEnd> {
  if (run.carried.awaited) await run.calls.resumeWait(run.carried.awaited);
  for (;;) {
    if (run.isHistoryLong) await rollOver(run);
    if (run.loopGuard.stuck && !run.mailbox.hasUnread) return close(run, stopFor(run.loopGuard.stuck));

    const { limits } = run.budget;
    const step = await takeStep(run);
    switch (step.kind) {
      case 'calls':
        await run.calls.add(step);
        break;
      case 'replied':
        await run.calls.waitForAll(() => run.mailbox.hasUnread);
        break;
      case 'limit':
        // Calls that were already paid for run to their end, and sub-agents return the budget that they did not use.
        if (run.calls.all.length) await run.calls.waitForAll();
        else if (!(await isExtended(run, step.limit, limits[step.limit]))) {
          return close(run, stopFor(step.limit));
        }
        break;
      case 'finished':
      case 'stopped':
        return step;
    }
  }
}

/** Returns whether the limit is now above `allowed`. A run that pauses waits until it is. */
async function isExtended(run: Run, limit: Limit, allowed: number | undefined): Promise<boolean> {
  const { budget, mailbox, settings } = run;
  for (let announced: string | undefined; ; ) {
    const isWoken = mailbox.watch();
    const input = { limit, allowed, pause: settings.onLimit === 'pause' };
    const { tally, pending } = await run.activity('reachLimit', input, {
      summary: `Limit reached: ${limit}`,
      local: true,
    });
    budget.syncUsage(tally);
    if (!pending) return budget.limits[limit] !== allowed;
    if (pending !== announced) run.notifyWaiting({ id: pending, kind: 'budget' });
    announced = pending;
    run.show(`waiting for more budget (${limit})`);
    await budget.pauseClockDuring(condition(isWoken));
  }
}

/** Makes the closing call, in which the model reports its progress with tools off, unless `onLimit` is `'stop'`. */
async function close(run: Run, stop: StopCode): Promise<LoopEnd> {
  if (stop.status === 'exhausted' && run.settings.onLimit === 'stop') return { stop };
  const allowance = run.budget.allowance();
  if (allowance?.until) allowance.until = Math.max(allowance.until, Date.now() + CLOSING_TIME_MS);
  await run.activity('close', { step: run.step, allowance, stop }, { summary: `Closing answer (${stop.reason})` });
  return { stop };
}

async function rollOver(run: Run): Promise<never> {
  await run.calls.workUntil(() => run.isAtRest);
  return run.rollOver();
}
