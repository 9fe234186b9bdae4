// A worker's side of the shared rate limits: acquiring permission for a call, and reporting the provider's responses.

import { setTimeout as delay } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import type { RateLimit } from '../../protocol/model.js';
import { PRIORITY_RANKS } from '../../protocol/run.js';
import type { Queryable } from '../../store/database.js';
import type { AdmittedTurn, QueuedTurn } from '../../store/rate-limits.js';
import { recordOutage, recordRateRefusal, recordStatedLimit, requestTurn } from '../../store/rate-limits.js';
import { type Applicant, recordWait, type Wait, type WaitCause } from './wait.js';

/**
 * A call books its turn this far ahead, so that the limit is not left unused when Temporal's retry comes late. It is
 * also how long a higher priority waits for the turns that are booked already.
 */
const LOOK_AHEAD_MS = 400;
/** A retry in Temporal costs more than a short wait in an idle slot, and is up to a second late. */
const LONGEST_IDLE_WAIT_MS = 2500;
/** How long `takeTurn` may take. The first in line books its turn further ahead than the rest. */
export const LONGEST_ADMISSION_MS: number = LONGEST_IDLE_WAIT_MS + 2 * LOOK_AHEAD_MS;
const POLL_MS = 40;
/**
 * One run's failures may be caused by its own request. Failures in this many runs in a row mean that the provider is
 * down.
 */
const RUNS_FOR_OUTAGE = 5;
const STATED_LIMIT_INTERVAL_MS = 10_000;
/** Retry-After is rounded up to whole seconds, so a provider that sends 1 may be ready at once. */
export const RETRY_AFTER_ROUNDING_MS = 1000;

export interface LimitedCall {
  key: string;
  /** For messages, such as `the model "gpt-5"`. */
  subject: string;
  limit: RateLimit | undefined;
  tokens?: number;
}

export type TurnOutcome = { kind: 'unlimited' } | AdmittedTurn | (Wait & Pick<QueuedTurn, 'expectedMs' | 'isDown'>);

/** What this worker has lately seen of one model, or of one rate limit. */
interface Observations {
  /** Calls sent and not refused, in the current second and in the one before it. */
  accepted: { second: number; current: number; previous: number };
  /** The runs that have met an outage since a call last succeeded. */
  failedRuns: Set<string>;
  statedAt: number;
}

export class RateLimiter {
  private readonly observed = new LRUCache<string, Observations>({ max: 10_000 });

  /** A call waits in its activity only while `hasIdleSlots`, so that no other work has to wait for its slot. */
  constructor(
    private readonly database: Queryable,
    private readonly hasIdleSlots: () => boolean,
  ) {}

  /** If the call is admitted, this resolves when it is time to make it. */
  takeTurn(applicant: Applicant, call: LimitedCall): Promise<TurnOutcome> {
    return applicant.claim.whileWaiting(() => this.waitForTurn(applicant, call));
  }

  private async waitForTurn(
    applicant: Applicant,
    { key, subject, limit, tokens = 0 }: LimitedCall,
  ): Promise<TurnOutcome> {
    const { run, name, claim } = applicant;
    const { tenant = '', priority = 'normal' } = run.state.request;
    const request = {
      ...limit,
      run: run.key,
      name,
      token: claim.token,
      tenant,
      priority: PRIORITY_RANKS[priority],
      tokens,
      lookAheadSeconds: LOOK_AHEAD_MS / 1000,
    };
    const began = performance.now();
    for (;;) {
      const mayWaitHere = this.hasIdleSlots() && !claim.signal.aborted;
      const turn = await requestTurn(this.database, key, { ...request, mayWaitHere });
      if (turn.kind === 'unlimited' || (turn.kind === 'admitted' && !turn.delayMs)) return turn;
      if (turn.kind === 'admitted') {
        // So short a wait is recorded only to stop the run's clock.
        const isTimed = run.state.limits?.time !== undefined;
        await Promise.all([delay(turn.delayMs), isTimed && recordWait(applicant, turnWait(subject))]);
        return turn;
      }
      const delayMs = turn.isNext ? POLL_MS : turn.retryMs;
      const isSoon = performance.now() - began + delayMs <= LONGEST_IDLE_WAIT_MS;
      if (!mayWaitHere || !isSoon || turn.isDown) return waitFor(turn, subject);
      await Promise.all([delay(delayMs), recordWait(applicant, turnWait(subject))]);
    }
  }

  /** Counted under the model's id, which is known without asking for its API key. */
  noteSent(model: string): void {
    this.acceptedOf(model).current++;
  }

  /** Slows every worker down. */
  async noteRefused(
    key: string,
    { model, retryAfterMs = 0, ageMs }: { model: string; retryAfterMs?: number; ageMs: number },
  ): Promise<void> {
    const accepted = this.acceptedOf(model);
    accepted.current = Math.max(0, accepted.current - 1);
    // One worker's count is a lower bound for all workers', and a rate that is too low soon rises.
    const perSecond = Math.max(accepted.current, accepted.previous, 5);
    const pauseMs = Math.max(0, retryAfterMs - RETRY_AFTER_ROUNDING_MS);
    await recordRateRefusal(this.database, key, { perSecond, pauseMs, ageMs });
  }

  async noteStatedLimit(key: string, limit: RateLimit): Promise<void> {
    const observations = this.observationsOf(key);
    if (performance.now() - observations.statedAt < STATED_LIMIT_INTERVAL_MS) return;
    observations.statedAt = performance.now();
    await recordStatedLimit(this.database, key, limit);
  }

  async noteUnavailable(key: string, { model, run }: { model: string; run: string }): Promise<void> {
    const { failedRuns } = this.observationsOf(model);
    if (failedRuns.size < RUNS_FOR_OUTAGE) failedRuns.add(run);
    if (failedRuns.size === RUNS_FOR_OUTAGE) await recordOutage(this.database, key);
  }

  /** Returns true if this worker had found the model to be down. */
  noteAnswered(model: string): boolean {
    const { failedRuns } = this.observationsOf(model);
    const wasDown = failedRuns.size === RUNS_FOR_OUTAGE;
    failedRuns.clear();
    return wasDown;
  }

  private acceptedOf(key: string): Observations['accepted'] {
    const observations = this.observationsOf(key);
    const second = Math.floor(performance.now() / 1000);
    const { accepted } = observations;
    if (accepted.second === second) return accepted;
    observations.accepted = { second, current: 0, previous: accepted.second === second - 1 ? accepted.current : 0 };
    return observations.accepted;
  }

  private observationsOf(key: string): Observations {
    let observations = this.observed.get(key);
    if (!observations) {
      const accepted = { second: 0, current: 0, previous: 0 };
      observations = { accepted, failedRuns: new Set(), statedAt: -Infinity };
      this.observed.set(key, observations);
    }
    return observations;
  }
}

function waitFor({ retryMs, expectedMs, isDown }: QueuedTurn, subject: string): TurnOutcome {
  const wait = { kind: 'wait', delayMs: retryMs, expectedMs, isDown } as const;
  return isDown
    ? {
        ...wait,
        reason: 'provider_unavailable',
        message: `Other runs are checking whether ${subject} is back from an outage.`,
      }
    : { ...wait, ...turnWait(subject) };
}

function turnWait(subject: string): WaitCause {
  return { reason: 'rate_limit', message: `The run is waiting for its turn under the rate limit of ${subject}.` };
}
