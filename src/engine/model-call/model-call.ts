// The path of every model call, whether it is a step, a summary or a critique: choose the model, prepare the request,
// admit it, send it, and record the reply, or the failure and what to try next.

import { unboundedToolMessage, unknownPriceMessage } from '../../agent/roster.js';
import { subtractSpend } from '../../context/allowance.js';
import { roomForReply, windowOf } from '../../context/compaction.js';
import type { Size } from '../../context/size.js';
import type { Baseline } from '../../context/truncation.js';
import { failedAttemptEntries, lostAttemptEntries } from '../../journal/model-attempts.js';
import type { Limit } from '../../protocol/budget.js';
import type { Allowance, Spend } from '../../protocol/control.js';
import type { ModelRecord, NewEntry } from '../../protocol/journal.js';
import { names } from '../../protocol/journal.js';
import type { Model, ModelReply, ModelRequest, RateLimit, ToolChoice } from '../../protocol/model.js';
import type { Reason, RunInfo } from '../../protocol/run.js';
import { writeEnding } from '../../temporal/finish.js';
import type { ActiveRun } from '../active-run.js';
import type { AdmittedCall, ModelAdmission } from '../admission/admit-model-call.js';
import { admitModelCall } from '../admission/admit-model-call.js';
import type { Metered } from '../admission/metered.js';
import { mayRequeue, reportModelCall } from '../admission/report-model-call.js';
import type { Claim, ClaimRequest } from '../claims.js';
import type { RunContext } from '../environment.js';
import { backoff, isStop, replaced, retryLater } from '../failures.js';
import { hasGuards } from '../guards/host.js';
import { guardInputs, hasUncheckedInput } from '../guards/inputs.js';
import { guardReply } from '../guards/replies.js';
import { type AttemptChoice, chooseModel } from './choose-model.js';
import { type Failure, nextAdjustment, type Remedies } from './ladder.js';
import { warnOfGuessedWindow } from './model-health.js';
import { ReplyStream, resetEntry } from './reply-stream.js';
import { failureWithoutQuotes, send, wantedCap } from './send.js';

export interface ModelJob {
  /** Names the call across its attempts, and the entry that records its reply. */
  name: string;
  info: RunInfo;
  models: readonly Model[];
  allowance?: Allowance;
  /** Stream the text as this step's. */
  streamAs?: number;
  /** Give up after this many failed attempts. Default: never. */
  maxFailures?: number;
  /** A guard makes this call, so its request may contain what must not be stored. */
  isGuard?: true;
  /** The tool call that the guard is checking. */
  call?: string;
  /** A quota that has no room for it does not end or pause the run. */
  isOptional?: boolean;
  /** Called once the claim is taken and the state is current. `left` is what the budget has left. */
  prepare(choice: AttemptChoice, left: Spend): PreparedRequest | Unprepared;
}

export interface PreparedRequest {
  kind: 'ready';
  request: Pick<ModelRequest, 'instructions' | 'messages' | 'tools' | 'toolChoice' | 'output'>;
  size: Size;
  /** What the call must leave unspent. */
  reserve?: Spend;
  /** The model may use the provider's own web search, if it has one. */
  canSearch?: boolean;
  /** The call that the reply must make. */
  mustCall?: ToolChoice;
  /** The count that this request's count can be checked against. */
  baseline?: Baseline;
  remedies?: Remedies;
  /** Prepares it again without what earlier runs left, if that makes it fit what a quota has left. */
  reduceTo?(quotaLeft: Spend): PreparedRequest | Unprepared | undefined;
  /** Rewrites the reply before it is checked. */
  interpret?(reply: ModelReply): ModelReply;
  /** Turns the reply into entries. The function that it returns is called at the moment of writing, perhaps more than once. */
  record(reply: Reply): Promise<() => NewEntry[]> | (() => NewEntry[]);
}

export type Unprepared = { kind: 'compact_first' } | { kind: 'not_needed' };

export interface Reply extends ModelReply {
  record: ModelRecord;
  /** The limit that lowered the output cap. */
  cappedBy?: Limit;
  /** A guard has blocked it, and nothing is left of it but its charge. */
  isBlocked?: true;
}

export type JobOutcome =
  { kind: 'done' } | Unprepared | { kind: 'limit'; limit: Limit } | { kind: 'failed'; reason: Reason };

/** One request to one model. */
export interface ModelAttempt extends AttemptChoice, PreparedRequest {
  job: ModelJob;
  claim: Claim;
  /** What the window has left for the reply. */
  room: number;
  stream: ReplyStream | undefined;
  /** The rejections that the model repaired itself. They are journaled with the attempt's outcome. */
  repaired: Failure[];
  /** Set under a token or cost limit. */
  metered?: Metered;
  /** A rate limit that the provider's response said is nearly used up. */
  statedLimit?: RateLimit;
}

type AttemptOutcome = JobOutcome | { kind: 'try_again'; skipSlot?: string };

export function isMetered({ tokens, cost }: Allowance = {}): boolean {
  return tokens !== undefined || cost !== undefined;
}

/** Makes attempts until the job ends, unless its reply is in the journal already. To wait, it throws `retryLater`. */
export async function callModel(context: RunContext, job: ModelJob): Promise<JobOutcome> {
  const { state, log } = context.run;
  const request: ClaimRequest = {
    name: job.name,
    isNeeded: () => !state.job(job.name).done,
    // An earlier attempt may have died with its worker.
    entries: (token) => [
      ...lostAttemptEntries(state, job.name),
      ...(state.streamed && job.streamAs !== undefined ? [resetEntry(job.streamAs, token)] : []),
    ],
  };
  // Models that other runs have found to be down or throttled. They count as having failed this job, for now.
  const skipped: Failure[] = [];
  for (;;) {
    if (!job.isGuard && hasUncheckedInput(context)) await guardInputs(context);
    const claimed = await context.environment.claims.withClaim(log, request, (claim) =>
      attemptJob(context, job, { claim, skipped }),
    );
    if (claimed.kind !== 'ran') return { kind: 'done' };
    if (claimed.result.kind !== 'try_again') return claimed.result;
    if (claimed.result.skipSlot) skipped.push(skipping(claimed.result.skipSlot));
    else skipped.length = 0;
  }
}

function skipping(slot: string): Failure {
  return { slot, reason: 'rate_limit', message: '' };
}

async function attemptJob(
  context: RunContext,
  job: ModelJob,
  { claim, skipped }: { claim: Claim; skipped: Failure[] },
): Promise<AttemptOutcome> {
  const { environment, run } = context;
  const { failures } = run.state.job(job.name);
  const { tokens = Infinity, cost = Infinity, until = Infinity } = job.allowance ?? {};
  const endUnsent = async (outcome: AttemptOutcome, ...causes: Failure[]): Promise<AttemptOutcome> => {
    await run.log.write(() => ({
      entries: failedAttemptEntries(run.state, job.name, causes),
      claim: claim.change('drop'),
    }));
    return outcome;
  };

  if (claim.refusal) {
    const reason = 'worker_crashed';
    return endUnsent({ kind: 'failed', reason }, { reason, message: claim.refusal });
  }

  // Choose the model.
  const choice = nextModel(run, job, [...failures, ...skipped]);
  if (!choice)
    return endUnsent({ kind: 'failed', reason: failures.findLast(({ slot }) => slot)?.reason ?? 'model_error' });
  const { model, slot } = choice;
  if (Date.now() >= until) return endUnsent({ kind: 'limit', limit: 'time' });
  if (cost !== Infinity && !model.cost) {
    const reason = 'unknown_price';
    return endUnsent({ kind: 'failed', reason }, { slot, reason, message: unknownPriceMessage(model) });
  }
  if (isMetered(job.allowance) && model.unboundedTool) {
    const reason = 'invalid_request';
    return endUnsent({ kind: 'failed', reason }, { slot, reason, message: unboundedToolMessage(model) });
  }

  // Prepare the request. Taking the claim may have loaded a message that no guard has checked.
  if (!job.isGuard && hasUncheckedInput(context)) return endUnsent({ kind: 'try_again' });
  warnOfGuessedWindow(environment.logger, model);
  const left = subtractSpend({ tokens, cost }, run.usageTotals);
  const hasFallback = (): boolean => nextModel(run, job, [...failures, ...skipped, skipping(slot)]) !== undefined;
  let prepared = job.prepare(choice, left);
  let attempt: ModelAttempt;
  let admission: ModelAdmission;

  // Admit it to the budget, the quotas and the rate limit. A quota may have it reduced, once.
  do {
    if (prepared.kind !== 'ready') return endUnsent(prepared);
    const room = roomForReply(windowOf(model, run.transcript), prepared.size);
    attempt = { ...choice, ...prepared, job, claim, room, stream: undefined, repaired: [] };
    admission = await admitModelCall(context, attempt, { left, hasFallback });
    if (admission.kind === 'reduced') prepared = admission.prepared;
  } while (admission.kind === 'reduced');
  if (admission.kind === 'refused') return endUnsent(admission.outcome, ...(admission.cause ? [admission.cause] : []));
  if (admission.kind === 'use_fallback') return endUnsent({ kind: 'try_again', skipSlot: slot });
  attempt.metered = admission.metered;

  // Send it, and record the reply or the failure with its charge.
  if (job.streamAs !== undefined && !hasGuards(context, 'answer')) {
    attempt.stream = new ReplyStream(
      environment.live,
      { run: run.key, name: job.name, token: claim.token },
      job.streamAs,
    );
  }
  const sent = await send(run, attempt);
  await reportModelCall(context, attempt, { ...admission, sent });
  switch (sent.kind) {
    case 'replied':
      return recordReply(context, attempt, sent.reply);
    case 'aborted':
      return recordAbort(run, attempt, sent);
    case 'failed':
      if (sent.failure.reason !== 'quota') return climbLadder(context, attempt, { ...sent, admission });
      await recordFailure(run, attempt, sent.failure);
      return { kind: 'try_again' };
  }
}

/** Returns `undefined` once every model has failed the job permanently, or the job has failed too often. */
function nextModel(run: ActiveRun, job: ModelJob, failures: readonly Failure[]): AttemptChoice | undefined {
  const { models, maxFailures = Infinity } = job;
  return failures.filter(({ slot }) => slot).length < maxFailures ? chooseModel(run, failures, models) : undefined;
}

async function recordReply(context: RunContext, attempt: ModelAttempt, unguarded: Reply): Promise<JobOutcome> {
  const { environment, run } = context;
  const { job, claim, record, stream, repaired } = attempt;
  const { reply, entries: actions } = await guardReply(context, unguarded, job).catch(async (error: unknown) => {
    const message = 'The check of the reply was cut off.';
    await recordFailure(run, attempt, { reason: 'interrupted', message, usage: unguarded.record.usage });
    throw error;
  });
  const reset = (await stream?.end(reply.text)) ?? [];
  const replyEntries = await record(reply);
  const appended = await writeEnding(environment, run.log, () => {
    if (run.state.job(job.name).done) return undefined;
    const entries = [...failedAttemptEntries(run.state, job.name, repaired), ...reset, ...actions, ...replyEntries()];
    const started = entries.flatMap(({ type, body }) => (type === 'call.started' ? [names.result(body.id)] : []));
    return { entries, claim: claim.change('release', started) };
  });
  claim.keepNext(appended);
  if (appended && appended.outcome !== 'ok') throw replaced();
  return { kind: 'done' };
}

/** We stopped the attempt ourselves, so it does not count against the model. */
async function recordAbort(
  run: ActiveRun,
  attempt: ModelAttempt,
  { usage }: Pick<Failure, 'usage'>,
): Promise<JobOutcome> {
  const { claim, job, stream } = attempt;
  const failure = (reason: Reason, message: string): Failure => ({ reason, message, usage });
  if (!claim.signal.aborted) {
    await recordFailure(run, attempt, failure('time', "The run's time ran out."));
    return { kind: 'limit', limit: 'time' };
  }
  // A run that is ending makes no further attempt, so the text so far is the best that it has.
  const stopped = isStop(claim.signal.reason)
    ? { ...failure('cancelled', 'The run was stopped.'), partial: stream?.soFar, streamedAs: job.streamAs }
    : failure('interrupted', 'The worker stopped before the reply had ended.');
  await recordFailure(run, attempt, stopped);
  throw claim.signal.reason;
}

/** Records a failure, with what to try next and when. */
async function climbLadder(
  context: RunContext,
  attempt: ModelAttempt,
  sent: { failure: Failure; reply?: Reply; admission: AdmittedCall },
): Promise<AttemptOutcome> {
  const { environment, run } = context;
  const { job, claim, model, slot, size, metered, remedies = {} } = attempt;
  const { reason, retryAfterMs } = sent.failure;
  // A provider's error may quote the request, and a bad sample's message may quote the reply.
  const mayQuoteReply = sent.reply !== undefined || reason === 'malformed_reply' || reason === 'refusal';
  const mayLeak = job.isGuard || (mayQuoteReply && hasGuards(context, 'answer'));
  const message = mayLeak ? failureWithoutQuotes(model, reason) : sent.failure.message;
  const cap = metered?.cap ?? wantedCap(attempt);
  const retry = nextAdjustment(sent.failure, {
    ...attempt,
    cap,
    capSetBy: capSetBy(attempt),
    inputEstimate: size.estimate,
    remedies,
  });
  const failure: Failure = {
    ...sent.failure,
    message,
    retry,
    ...(reason === 'context_overflow' && !retry && { final: true }),
  };
  const next = nextModel(run, job, [...run.state.job(job.name).failures, failure]);
  // If the last attempt's reply was cut off, refused or empty, it becomes the job's result, and the caller decides what
  // that means.
  if (!next && sent.reply && reason !== 'malformed_reply') return recordReply(context, attempt, sent.reply);

  await recordFailure(run, attempt, failure);
  claim.signal.throwIfAborted();
  environment.logger.warn({ run: run.key, model: model.id, reason }, message);
  if (!next) return { kind: 'failed', reason };

  // Only an outage is fixed by waiting. The model is chosen again, since this failure may have ruled it out for now.
  const { failures } = run.state.job(job.name);
  const { slot: nextSlot, earlier } = nextModel(run, job, failures) ?? next;
  if (earlier.at(-1)?.reason !== 'provider_unavailable') return { kind: 'try_again' };
  const outages = failures.filter((each) => each.reason === 'provider_unavailable').length;
  // A job with few attempts must not spend them all within one busy moment.
  const hasManyAttempts = job.maxFailures === undefined;
  if (nextSlot === slot && hasManyAttempts && mayRequeue(sent.admission, failure, outages))
    return { kind: 'try_again' };
  const wait = (nextSlot === slot ? retryAfterMs : undefined) ?? backoff(failure.isolated ? 1 : outages);
  throw retryLater(reason, Math.min(wait, (job.allowance?.until ?? Infinity) - Date.now()));
}

function capSetBy({ model, metered, adjustment }: ModelAttempt): 'user' | 'budget' | 'perdure' | 'default' {
  if (metered?.cappedBy || metered?.isCappedByQuota) return 'budget';
  if (model.maxOutputTokens !== undefined) return 'user';
  return metered || adjustment.cap ? 'perdure' : 'default';
}

async function recordFailure(run: ActiveRun, attempt: ModelAttempt, failure: Failure): Promise<void> {
  const { job, claim, model, stream, repaired } = attempt;
  const reset = (await stream?.end(failure.partial)) ?? [];
  const entries = [
    ...reset,
    ...failedAttemptEntries(run.state, job.name, [...repaired, { ...failure, model: model.id }]),
  ];
  const appended = await run.log.write(() => ({ entries, claim: claim.change('release') }));
  // Attempts are limited by counting journal entries, so no further attempt may be made without this one.
  if (appended?.outcome !== 'ok' && !claim.signal.aborted) throw replaced();
}
