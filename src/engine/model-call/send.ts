// Sends one attempt at a model call, and classifies what comes back.
import { defaultCapOf } from '../../context/allowance.js';
import { DENSE_BYTES_PER_TOKEN } from '../../context/size.js';
import { SMALLEST_WINDOW, wasTruncated } from '../../context/truncation.js';
import { digest } from '../../journal/json.js';
import { generateReply, usageOf } from '../../models/generate-reply.js';
import { textParts } from '../../protocol/content.js';
import { describeError } from '../../protocol/errors.js';
import type { ModelRecord } from '../../protocol/journal.js';
import type { Model, ModelReply, ModelRequest, TokenCounts } from '../../protocol/model.js';
import { isModelError } from '../../protocol/model.js';
import type { Usage } from '../../protocol/usage.js';
import { traceModelCall } from '../../telemetry/spans.js';
import { abortAt, untilAborted } from '../abort.js';
import type { ActiveRun } from '../active-run.js';
import { usageOfAborted } from '../admission/metered.js';
import { checkReply } from './check-reply.js';
import type { Failure } from './ladder.js';
import type { ModelAttempt, Reply } from './model-call.js';
import { hasWorkedSince, isRequestToBlame, isServerError, needsProbe, noteOutcome } from './model-health.js';

export type SendResult =
  | { kind: 'replied'; reply: Reply }
  /** `reply` is set if the failure is a reply that is not good enough. */
  | { kind: 'failed'; failure: Failure; reply?: Reply }
  | { kind: 'aborted'; usage?: Partial<Usage> };

const PROBE_OUTPUT_TOKENS = 16;
const PROBE_TIMEOUT_MS = 30_000;

export async function send(run: ActiveRun, attempt: ModelAttempt): Promise<SendResult> {
  const { job, claim, model, adjustment, metered, room, stream } = attempt;
  const { signal, clear } = abortAt(claim.signal, job.allowance?.until);
  let streamedBytes = 0;
  const onPiece = (piece: string, kind?: 'reasoning'): void => {
    if (metered) streamedBytes += Buffer.byteLength(piece);
    stream?.push(piece, kind);
  };
  const request: ModelRequest = {
    ...attempt.request,
    run: job.info,
    maxOutputTokens: metered?.cap ?? (adjustment.cap && wantedCap(attempt)),
    maxSearches: attempt.canSearch ? metered?.searches : 0,
    room,
    // One agent's runs begin with the same instructions and tools. The hash keeps the names from the provider.
    cacheKey: digest([job.info.tenant, job.info.agent]),
    plain: adjustment.plain,
    signal,
    whileWaiting: claim.whileWaiting,
    onText: (piece) => onPiece(piece),
    onReasoning: (piece) => onPiece(piece, 'reasoning'),
    onRateLimit: (limit) => {
      attempt.statedLimit = limit;
    },
    // A provider's error may quote the request.
    onRepair: ({ code, message }) =>
      attempt.repaired.push({ reason: code, message: job.isGuard ? failureWithoutQuotes(model, code) : message }),
  };
  const began = performance.now();
  try {
    const generate = (): Promise<ModelReply> => untilAborted(generateReply(model, request), signal);
    const generated = await traceModelCall({ state: run.state, model, job: job.name }, generate);
    noteOutcome(model, true, Date.now());
    const reply = toReply(attempt, attempt.interpret?.(generated) ?? generated, Math.round(performance.now() - began));
    return classifyReply(attempt, reply);
  } catch (error) {
    if (signal.aborted)
      return {
        kind: 'aborted',
        usage: usageOfAborted(attempt, { elapsedMs: performance.now() - began, streamedBytes }),
      };
    const failure = classifyError(attempt, error);
    if (failure.reason !== 'provider_unavailable' || !isServerError(failure)) return { kind: 'failed', failure };
    return { kind: 'failed', failure: await classifyServerError(run, attempt, { failure, request }) };
  } finally {
    clear();
  }
}

/** Replaces a failure's own message, where that could quote content that a guard must remove. */
export function failureWithoutQuotes(model: Model, reason: Failure['reason']): string {
  return `The call to ${model.id} failed: ${reason}.`;
}

/** The cap on the reply, before a budget lowers it. The user's own is left as it is, unless it was rejected. */
export function wantedCap({ model, adjustment, room }: Pick<ModelAttempt, 'model' | 'adjustment' | 'room'>): number {
  return Math.min(adjustment.cap ?? defaultCapOf(model), model.maxOutputTokens ?? room);
}

function toReply(attempt: ModelAttempt, reply: ModelReply, durationMs: number): Reply {
  const { job, model, slot, size, metered, adjustment } = attempt;
  const { text, finish, calls, reasoning } = reply;
  const estimateCounts = (): TokenCounts => {
    const bytes = Buffer.byteLength(JSON.stringify([text, calls, reasoning]));
    if (metered) return { inputTokens: size.bound, outputTokens: Math.min(bytes, metered.cap) };
    return { inputTokens: size.estimate, outputTokens: Math.ceil(bytes / DENSE_BYTES_PER_TOKEN) };
  };
  const usage = {
    ...usageOf(model, reply.usage ?? estimateCounts()),
    ...(metered && !reply.usage && { upperBound: true }),
  };
  if (!Object.values(usage).every((figure) => Number.isFinite(Number(figure)) && Number(figure) >= 0)) {
    throw new Error(`The model "${model.id}" gave a reply whose text, calls or usage are not valid.`);
  }
  const record: ModelRecord = {
    model: model.id,
    slot,
    text,
    finish,
    durationMs,
    usage,
    streamedAs: job.streamAs,
    cap: adjustment.cap,
    ...(!reply.usage && { estimated: true }),
  };
  return { ...reply, record, cappedBy: metered?.cappedBy };
}

function classifyReply(attempt: ModelAttempt, reply: Reply): SendResult {
  const { model, slot, request, mustCall } = attempt;
  const { usage } = reply.record;
  const counted = reply.usage?.inputTokens;
  // A repair may have left out something that was counted before.
  const baseline = attempt.repaired.length ? undefined : attempt.baseline;
  if (counted && wasTruncated(request, counted, baseline)) {
    const message = `The server of model "${model.id}" counted only ${counted} tokens, so it dropped part of the prompt. Raise its context size, which is num_ctx in Ollama.`;
    const tokenLimit = Math.max(counted, baseline?.inputTokens ?? 0, SMALLEST_WINDOW);
    return { kind: 'failed', failure: { slot, reason: 'context_overflow', message, usage, details: { tokenLimit } } };
  }
  if (reply.finish === 'length' && attempt.metered?.isCappedByQuota) {
    const message = 'The reply was cut off, since a quota had no room for more of it.';
    return { kind: 'failed', failure: { reason: 'quota', message, usage }, reply };
  }
  // Another attempt would have even less of the budget.
  if (reply.finish === 'length' && reply.cappedBy) return { kind: 'replied', reply };
  const flaw = checkReply(reply, { ...request, mustCall });
  return flaw ? { kind: 'failed', failure: { ...flaw, slot, usage }, reply } : { kind: 'replied', reply };
}

function classifyError({ model, slot, metered }: ModelAttempt, error: unknown): Failure {
  if (!isModelError(error))
    return { slot, reason: 'model_error', message: describeError(error), usage: metered?.estimate };
  const { code, message, retryAfterMs, billed, details } = error;
  const usage = error.usage ? usageOf(model, error.usage) : billed ? metered?.estimate : undefined;
  return { slot, reason: code, message, retryAfterMs, details, usage };
}

/** Turns a 5xx into a rejection once it is clear that the model works and only this request fails. */
async function classifyServerError(
  run: ActiveRun,
  { model, slot, earlier }: ModelAttempt,
  { failure, request }: { failure: Failure; request: ModelRequest },
): Promise<Failure> {
  if (!earlier.some(isServerError)) noteOutcome(model, false, Date.now());
  const classified = { ...failure };
  if (hasWorkedSince(model, run.state.modelFailures.get(slot)?.at ?? Infinity)) classified.isolated = true;
  // The probe is paid from the attempt's reservation, so that must be unspent.
  else if (!failure.usage && !isRequestToBlame([...earlier, failure]) && needsProbe([...earlier, failure])) {
    const began = Date.now();
    classified.usage = await probe(model, request);
    noteOutcome(model, classified.usage !== undefined, Date.now());
    classified.isolated = hasWorkedSince(model, began) || undefined;
  }
  if (!isRequestToBlame([...earlier, classified])) return classified;
  const message = `${failure.message} The model answers other requests, so this is no outage.`;
  return { ...classified, reason: 'invalid_request', message, isolated: true };
}

/** Makes the smallest possible call. Returns what it used, or undefined if it failed too. */
async function probe(
  model: Model,
  { run, cacheKey, signal: parent }: ModelRequest,
): Promise<Partial<Usage> | undefined> {
  const { signal, clear } = abortAt(parent, Date.now() + PROBE_TIMEOUT_MS);
  try {
    const generating = model.generate({
      run,
      cacheKey,
      signal,
      instructions: '',
      messages: [{ role: 'user', content: textParts('Say OK.') }],
      tools: [],
      toolChoice: 'auto',
      maxOutputTokens: PROBE_OUTPUT_TOKENS,
      maxSearches: 0,
      room: PROBE_OUTPUT_TOKENS,
      onText() {},
    });
    const { usage } = await untilAborted(generating, signal);
    return usage ? usageOf(model, usage) : {};
  } catch {
    return undefined;
  } finally {
    clear();
  }
}
