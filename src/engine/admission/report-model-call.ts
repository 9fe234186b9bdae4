import { endReservation } from '../../store/quotas.js';
import { correctTurn, recordRecovery } from '../../store/rate-limits.js';
import type { RunContext } from '../environment.js';
import { hasGuards } from '../guards/host.js';
import type { Failure } from '../model-call/ladder.js';
import type { ModelAttempt } from '../model-call/model-call.js';
import type { SendResult } from '../model-call/send.js';
import { type AdmittedCall, rateLimitKeyOf } from './admit-model-call.js';
import { RETRY_AFTER_ROUNDING_MS } from './rate-limiter.js';

const TOO_MANY_REQUESTS = 429;
const MAX_REQUEUES = 3;

/** Tells the rate limit how a call went. It makes no statement unless a limit is in force or the provider objected. */
export async function reportModelCall(
  context: RunContext,
  attempt: ModelAttempt,
  { key, turn, askedAt, sent }: AdmittedCall & { sent: SendResult },
): Promise<void> {
  const { rateLimiter, database } = context.environment;
  const { id: model } = attempt.model;
  const limitKey = async (): Promise<string> => key ?? rateLimitKeyOf(context, attempt);
  if (sent.kind === 'aborted') return;
  if (attempt.statedLimit) await rateLimiter.noteStatedLimit(await limitKey(), attempt.statedLimit);

  if (sent.kind === 'failed' && sent.failure.reason === 'provider_unavailable') {
    const { retryAfterMs, isolated } = sent.failure;
    if (isRateRefusal(sent.failure)) {
      await rateLimiter.noteRefused(await limitKey(), { model, retryAfterMs, ageMs: performance.now() - askedAt });
    } else if (!isolated) await rateLimiter.noteUnavailable(await limitKey(), { model, run: context.run.key });
    return;
  }
  if (rateLimiter.noteAnswered(model) || turn?.isProbe) await recordRecovery(database, await limitKey());

  const { inputTokens = 0, outputTokens = 0, cost = 0 } = sent.reply?.record.usage ?? {};
  // A guard may call a model before the reply is recorded, and must not wait for the reply's own reservation.
  if (sent.reply && context.run.log.sharedLimits.includes('quota') && hasGuards(context, 'answer')) {
    await endReservation(
      database,
      { run: context.run.key, name: attempt.job.name },
      { tokens: inputTokens + outputTokens, cost },
    );
  }
  if (!turn?.secondsPerToken || !inputTokens) return;
  const seconds = Math.max(turn.leastSeconds, (inputTokens + outputTokens) * turn.secondsPerToken);
  if (seconds !== turn.seconds) await correctTurn(database, await limitKey(), seconds - turn.seconds);
}

/**
 * Whether a call that failed may ask for another turn at once. A busy rate limit has just been slowed for everyone, so a
 * backoff on top of it would only let lower priorities overtake the call. `outages` counts this failure too.
 */
export function mayRequeue({ waitedForTurn }: AdmittedCall, failure: Failure, outages: number): boolean {
  const isBrief = (failure.retryAfterMs ?? 0) <= RETRY_AFTER_ROUNDING_MS;
  return waitedForTurn && isRateRefusal(failure) && isBrief && outages <= MAX_REQUEUES;
}

function isRateRefusal({ details }: Failure): boolean {
  return details?.status === TOO_MANY_REQUESTS || Boolean(details?.isRateLimit);
}
