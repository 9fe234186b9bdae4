// Checks a model call against its run's budget, the quotas that cover it, and its provider's rate limit.

import { unboundedToolMessage, unknownPriceMessage } from '../../agent/roster.js';
import { fitSearchingCall, SMALLEST_CAP, subtractSpend, USEFUL_CAP, worstSpend } from '../../context/allowance.js';
import type { Spend } from '../../protocol/control.js';
import { formatCost } from '../../protocol/usage.js';
import { hasUnregisteredWorker } from '../../store/fleet.js';
import { cancelReservation, reserveSpend } from '../../store/quotas.js';
import type { AdmittedTurn } from '../../store/rate-limits.js';
import type { RunContext } from '../environment.js';
import { replaced } from '../failures.js';
import type { Failure } from '../model-call/ladder.js';
import type { JobOutcome, ModelAttempt, PreparedRequest, Unprepared } from '../model-call/model-call.js';
import { isMetered } from '../model-call/model-call.js';
import { wantedCap } from '../model-call/send.js';
import { type Metered, meter } from './metered.js';
import { refuseForQuota, waitForReservations } from './quota.js';
import { type Applicant, attemptEntry, beginWait, isWaiting, watchClock } from './wait.js';

export interface AdmittedCall {
  kind: 'admitted';
  metered?: Metered;
  /** Names its rate limit, if one is in force. */
  key?: string;
  turn?: AdmittedTurn;
  /** When it asked the rate limiter, by `performance.now()`. */
  askedAt: number;
  /** Its rate limit was busy. */
  waitedForTurn: boolean;
}

type Refused = { kind: 'refused'; outcome: JobOutcome; cause?: Failure };

/** A quota has no room for the request, but has for this smaller one. */
type Reduced = { kind: 'reduced'; prepared: PreparedRequest | Unprepared };

/** `use_fallback` means that this model is down or throttled, and that the job has another. */
export type ModelAdmission = AdmittedCall | Refused | Reduced | { kind: 'use_fallback' };

type Metering = { kind: 'fits'; metered?: Metered; isReserved?: boolean } | Refused | Reduced;

/** A rate limit counts this much output until the reply's real size is known. */
const EXPECTED_OUTPUT_TOKENS = 256;
/** The longest wait for a learned rate limit, if a fallback model could take the call instead. */
const MAX_WAIT_WITH_FALLBACK_MS = 10_000;

/** `left` is what the run's budget has left. To wait, or to end the run, this throws what the activity must throw. */
export async function admitModelCall(
  context: RunContext,
  attempt: ModelAttempt,
  { left, hasFallback }: { left: Spend; hasFallback(): boolean },
): Promise<ModelAdmission> {
  const { environment, run } = context;
  const { job, model, size } = attempt;
  const applicant = applicantOf(context, attempt);
  const { sharedLimits } = run.log;
  const stoppedMs = watchClock(run);

  let metering = fitBudget(attempt, left);
  if (metering.kind === 'fits' && sharedLimits.includes('quota'))
    metering = await fitQuotas(context, attempt, metering.metered);
  if (metering.kind !== 'fits') return metering;
  const { metered, isReserved } = metering;

  const askedAt = performance.now();
  const tokens = size.estimate + Math.min(metered?.cap ?? Infinity, EXPECTED_OUTPUT_TOKENS);
  const call = { subject: `the model "${model.id}"`, limit: model.rateLimit, tokens };
  const key = model.rateLimit || sharedLimits.includes('learned') ? await rateLimitKeyOf(context, attempt) : undefined;
  // During an upgrade a 0.1.0 worker may take this run over, and would mistake a stopped clock for an extended budget.
  if (key !== undefined && !model.rateLimit && run.state.limits?.time !== undefined)
    applicant.keepsClockRunning = await hasUnregisteredWorker(environment.database, environment.taskQueue);
  const turn = key === undefined ? undefined : await environment.rateLimiter.takeTurn(applicant, { ...call, key });
  if (turn?.kind === 'wait') {
    if (isReserved) await cancelReservation(environment.database, { run: run.key, name: job.name });
    const isUnusable = turn.isDown || (!model.rateLimit && turn.expectedMs > MAX_WAIT_WITH_FALLBACK_MS);
    if (isUnusable && hasFallback()) return { kind: 'use_fallback' };
    // The run can continue without such a call, so it does not wait for the outage to end.
    if (turn.isDown && job.maxFailures !== undefined) return failed(attempt, 'provider_unavailable', turn.message);
    throw await beginWait(applicant, turn);
  }

  const admitted = turn?.kind === 'admitted' ? turn : undefined;
  const waitedForTurn = admitted !== undefined && (admitted.delayMs > 0 || isWaiting(applicant));
  if (metered || isWaiting(applicant)) await recordStart(applicant, model.id, metered);
  if (job.allowance?.until !== undefined) job.allowance.until += stoppedMs();
  environment.rateLimiter.noteSent(model.id);
  return { kind: 'admitted', metered, key, turn: admitted, askedAt, waitedForTurn };
}

export async function rateLimitKeyOf({ environment }: RunContext, { model, job }: ModelAttempt): Promise<string> {
  return (await model.rateLimitKey?.(job.info)) ?? `model:${environment.taskQueue}:${model.provider ?? ''}:${model.id}`;
}

function applicantOf({ run }: RunContext, { job, claim }: ModelAttempt): Applicant {
  return { run, claim, name: job.name, call: job.call };
}

function failed({ slot }: ModelAttempt, reason: Failure['reason'], message: string): Refused {
  return { kind: 'refused', outcome: { kind: 'failed', reason }, cause: { slot, reason, message } };
}

function maxSearchesOf({ canSearch, model }: ModelAttempt): number {
  return (canSearch && model.webSearch?.maxUses) || 0;
}

function fitBudget(attempt: ModelAttempt, left: Spend): Metering {
  const { job, model, size, reserve } = attempt;
  if (!isMetered(job.allowance)) return { kind: 'fits' };
  const call = { inputBound: size.bound, wanted: wantedCap(attempt), maxSearches: maxSearchesOf(attempt) };
  const fit = fitSearchingCall(model, subtractSpend(left, reserve), call);
  if ('cap' in fit) return { kind: 'fits', metered: { ...meter(attempt, fit), cappedBy: fit.byBudget } };

  const { limit, needed, searches } = fit;
  const amount = (spend: Spend): string =>
    limit === 'cost' ? formatCost(Math.max(0, spend.cost)) : `${Math.max(0, Math.ceil(spend.tokens))} tokens`;
  const setAside = reserve ? `, and ${amount(reserve)} set aside for a closing call` : '';
  const message = `The next model call needed ${amount(needed)} for an input of up to ${size.bound} tokens${searches ? ' and a web search' : ''}${setAside}, with ${amount(left)} left.`;
  return { kind: 'refused', outcome: { kind: 'limit', limit }, cause: { reason: limit, message } };
}

/** Reserves the worst case of the call, as the budget has sized it. Near the end of a quota, the reply's cap is lowered. */
async function fitQuotas(context: RunContext, attempt: ModelAttempt, byBudget: Metered | undefined): Promise<Metering> {
  const { environment, run } = context;
  const { job, model, size } = attempt;
  const applicant = applicantOf(context, attempt);
  if (model.unboundedTool) return failed(attempt, 'invalid_request', unboundedToolMessage(model));
  const full = byBudget ?? meter(attempt, { cap: wantedCap(attempt), searches: maxSearchesOf(attempt) });
  const cutOff = run.state.job(job.name).failures.filter(({ reason }) => reason === 'quota');
  const cutAt = cutOff.at(-1)?.usage?.outputTokens ?? 0;
  // A first attempt may have been held below what was left, so any more room is worth a second. A third needs much more.
  const leastCap = Math.max(SMALLEST_CAP * 2 ** cutOff.length, cutOff.length > 1 ? 2 * cutAt : cutAt + SMALLEST_CAP);
  const shortest = { cap: Math.min(full.cap, leastCap), searches: Math.min(full.searches, 1) };
  const least = worstSpend(model, size.bound, shortest.cap, shortest.searches);
  const most = worstSpend(model, size.bound, full.cap, full.searches);
  // A broken stream is charged its whole reservation, so a call asks for all that is left only once it has been cut off.
  const usual = cutOff.length ? most : worstSpend(model, size.bound, Math.min(full.cap, USEFUL_CAP), full.searches);

  const demand = { least, usual, most, isPriced: model.cost !== undefined };
  const reservation = await reserveSpend(environment.database, { run: run.key, name: job.name }, demand);
  switch (reservation.kind) {
    case 'unlimited':
      return { kind: 'fits', metered: byBudget };
    case 'unpriced':
      return failed(attempt, 'unknown_price', unknownPriceMessage(model));
    case 'blocked':
      throw await beginWait(applicant, waitForReservations(applicant));
    case 'refused': {
      if (job.isOptional) return { kind: 'refused', outcome: { kind: 'failed', reason: 'quota' } };
      const prepared = attempt.reduceTo?.({
        tokens: reservation.left.tokens ?? Infinity,
        cost: reservation.left.cost ?? Infinity,
      });
      if (prepared) return { kind: 'reduced', prepared };
      throw await refuseForQuota(context, applicant, { refusal: reservation, needed: least });
    }
    case 'reserved': {
      const { spend } = reservation;
      if (spend.tokens >= most.tokens && spend.cost >= most.cost)
        return { kind: 'fits', metered: full, isReserved: true };
      // A free model reserves no money, which must not be mistaken for having none left.
      const room = { tokens: spend.tokens, cost: spend.cost < most.cost ? spend.cost : Infinity };
      const fit = fitSearchingCall(model, room, {
        inputBound: size.bound,
        wanted: full.cap,
        maxSearches: full.searches,
      });
      return {
        kind: 'fits',
        metered: { ...meter(attempt, 'cap' in fit ? fit : shortest), isCappedByQuota: true },
        isReserved: true,
      };
    }
  }
}

/**
 * Journals the attempt before it is sent, so that it can be charged if its worker crashes. It also ends the run's wait.
 */
async function recordStart(applicant: Applicant, model: string, metered: Metered | undefined): Promise<void> {
  const { run, claim } = applicant;
  const started = await run.log.write(() => ({
    entries: [attemptEntry(applicant, { model, estimate: metered?.estimate })],
    claim: claim.change('hold'),
  }));
  if (started?.outcome !== 'ok') throw replaced();
}
