import { createHash } from 'node:crypto';
import type { Limit } from '../protocol/budget.js';
import { asText, type Json, parseArguments } from '../protocol/content.js';
import { stepOf } from '../protocol/ids.js';
import { type Bodies, type NewEntry, names } from '../protocol/journal.js';
import type { CallStatus, Effect } from '../protocol/run.js';
import type { Usage } from '../protocol/usage.js';
import { digest } from './json.js';
import type { CallState } from './run-state.js';

export interface CallResult
  extends Pick<
    Bodies['call.finished'],
    'status' | 'output' | 'clipped' | 'summarize' | 'files' | 'toClient' | 'trustUrls' | 'inDoubt' | 'unknownOutcomes'
  > {
  /** JSON, when `output` is clipped. */
  whole?: string;
  limit?: Limit;
  /** What a sub-agent used. */
  usage?: Usage;
  durationMs?: number;
  /** A write took effect, but the model is not shown its output. */
  isHiddenWrite?: true;
  /** The call was turned down, and no earlier attempt at it can have taken effect. */
  isDeclined?: boolean;
}

export function failure(status: Exclude<CallStatus, 'ok'>, message: string): CallResult {
  return { status, output: { error: status, message } };
}

export function unknownOutcome(cause: string): CallResult {
  const advice = 'It may or may not have taken effect. Check before you rely on it; repeating it needs approval.';
  return failure('outcome_unknown', `${cause} ${advice}`);
}

/** For an output that a guard blocked. `effect` is set if the call succeeded. */
export function blockedResult(reason: string, effect?: Effect): CallResult {
  if (!effect || effect === 'read') return failure('blocked', `The output was blocked: ${reason}`);
  const message = `The call took effect, so do not make it again, but its output was blocked: ${reason}`;
  return { ...failure('blocked', message), isHiddenWrite: effect === 'write' || undefined };
}

export function resultEntry(call: CallState, given: CallResult, now = Date.now()): NewEntry {
  const { whole, usage, isHiddenWrite, isDeclined, ...result } = isInDoubt(call, given) ? markInDoubt(given) : given;
  const output = whole ?? result.output;
  // The same command with the same output is no loop while it keeps changing the files.
  const outcome = result.files ? [output, result.files.snapshot] : output;
  return {
    type: 'call.finished',
    name: names.result(call.id),
    step: stepOf(call.id),
    whole,
    ...((result.status === 'outcome_unknown' || isHiddenWrite) &&
      call.started && {
        fingerprint: call.started.fingerprint,
        sentFingerprint: fingerprintOf(call.tool, call.started.input),
      }),
    body: {
      id: call.id,
      tool: call.tool,
      ...result,
      signature: signatureOf(call.tool, call.arguments, outcome),
      durationMs: result.durationMs ?? (call.started ? Math.max(0, now - call.started.at.getTime()) : 0),
      // A call that the limit on calls refused is not counted, or usage would end above that limit.
      usage: result.limit === 'toolCalls' ? {} : { ...usage, toolCalls: 1 + (usage?.toolCalls ?? 0) },
    },
  };
}

/** Whether a repeat under a new idempotency key could make the call happen twice. A workspace keeps nothing of a failure. */
function isInDoubt({ started }: CallState, { status, isDeclined }: CallResult): boolean {
  if (started?.effect !== 'idempotent' || started.workspace || started.repeatable || status === 'ok') return false;
  // A sub-agent that ended has given its own account of what it did.
  if (started.child) return status === 'cancelled';
  // That a repeat was turned down says nothing about the call that it repeats.
  return !isDeclined || started.repeats !== undefined;
}

/** Only a repeat with the same input, in the same run, gets the same key, so the model is warned too. */
function markInDoubt(result: CallResult): CallResult {
  const { message } = Object(result.output) as { message?: unknown };
  // A blocked result already says whether the call took effect.
  if (typeof message !== 'string' || result.status === 'blocked') return { ...result, inDoubt: true };
  const warning = 'It may or may not have taken effect. Check before you make it again, or it may happen twice.';
  return { ...result, inDoubt: true, output: { error: result.status, message: `${message} ${warning}` } };
}

/** Identifies a write. Fingerprints are stored, so how they are made must never change. */
export function fingerprintOf(tool: string, input: unknown): string {
  return digest([tool, input]);
}

const MAX_LOOSENED_LENGTH = 1_000_000;

/** For the loop guard: the same for calls that differ only in key order, letter case and spacing, and that had the same result. */
export function signatureOf(tool: string, args: string, output: Json): string {
  const loosen = (text: string): Json => {
    // Loosening makes several copies, and two texts this long are unlikely to differ only in those ways.
    if (text.length > MAX_LOOSENED_LENGTH) return createHash('sha256').update(text).digest('base64url');
    const loose = text.toLowerCase().replace(/\s+/g, '');
    return (/^[[{]/.test(loose) ? parseArguments(loose) : undefined) ?? loose;
  };
  return digest([tool, loosen(args), loosen(asText(output))]).slice(0, 12);
}
