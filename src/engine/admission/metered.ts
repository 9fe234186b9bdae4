// What a model call under a budget or a quota is charged when its provider reports no usage.
import { worstSpend, worstUsage } from '../../context/allowance.js';
import type { Limit } from '../../protocol/budget.js';
import type { Usage } from '../../protocol/usage.js';
import type { ModelAttempt } from '../model-call/model-call.js';

/** How a call is kept within a budget or a quota. */
export interface Metered {
  /** The most output that is allowed. */
  cap: number;
  /** The limit of the run's budget that lowered the cap. */
  cappedBy?: Limit;
  isCappedByQuota?: boolean;
  /** The most searches by the provider that are allowed. */
  searches: number;
  /** What the attempt is charged if its real usage is never known. */
  estimate: Partial<Usage>;
}

/** Above the speed of the fastest models of the providers that are known to stop on an abort. */
const MAX_TOKENS_PER_SECOND = 300;
/** How long an abort may take to reach the model. */
const ABORT_LAG_MS = 1000;

/** The worst case of a call that may write `cap` tokens. */
export function meter({ model, size }: ModelAttempt, { cap, searches }: Pick<Metered, 'cap' | 'searches'>): Metered {
  const { inputTokens, outputTokens } = worstUsage(model, size.bound, cap, searches);
  const { cost } = worstSpend(model, size.bound, cap, searches);
  return {
    cap,
    searches,
    estimate: { inputTokens, outputTokens, cost, upperBound: true, ...(!model.cost && { costUnknown: true }) },
  };
}

/**
 * The worst case of a call that we aborted. What has streamed is only a lower bound, since hidden reasoning and a call's
 * arguments are not passed on to us, so it also goes by time.
 */
export function usageOfAborted(
  attempt: ModelAttempt,
  { elapsedMs, streamedBytes }: { elapsedMs: number; streamedBytes: number },
): Partial<Usage> | undefined {
  const { metered, model } = attempt;
  if (!metered || !model.stopsOnAbort) return metered?.estimate;
  const byTime = Math.ceil(((elapsedMs + ABORT_LAG_MS) * MAX_TOKENS_PER_SECOND) / 1000);
  const written = Math.max(byTime, streamedBytes);
  return meter(attempt, { cap: Math.min(metered.cap, written), searches: metered.searches }).estimate;
}
