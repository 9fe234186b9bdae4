import type { ActiveRun } from '../src/engine/active-run.js';
import { timeLimitOf } from '../src/engine/admission/wait.js';
import type { Allowance, JournalPosition } from '../src/protocol/control.js';

type TimedInput = JournalPosition & { until?: number; allowance?: Allowance };

/**
 * Converts the moment when the run's time is up from the servers' clock to this machine's, which its timers use, and
 * corrects it by what the workflow does not know: waits since it last heard, and work that a crash erased from its
 * history. The closing call has a time of its own, which such work does not shorten.
 */
export function withLocalTimeLimit<Input extends TimedInput>(input: Input, run: ActiveRun, isClosing: boolean): Input {
  const { until, allowance, timeLimit = run.state.limits?.time ?? 0 } = input;
  const limit = timeLimitOf(run);
  if (limit === undefined) return input;
  const now = run.clock.now();
  const waited = Math.max(0, limit - timeLimit);
  const mostLeft = isClosing ? Infinity : limit - run.state.workingTime.at(now);
  const local = (moment: number): number => Date.now() + Math.min(moment - now + waited, mostLeft);

  if (until !== undefined) return { ...input, until: local(until) };
  return allowance?.until === undefined
    ? input
    : { ...input, allowance: { ...allowance, until: local(allowance.until) } };
}
