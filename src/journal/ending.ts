// The entries that end a run, and the message that explains why.

import { distinctSources, simplify } from '../protocol/content.js';
import { childOf } from '../protocol/ids.js';
import type { Bodies, NewEntry, StopCode } from '../protocol/journal.js';
import { names } from '../protocol/journal.js';
import type { Ending, RunResult } from '../protocol/run.js';
import { addUsage } from '../protocol/usage.js';
import type { CallResult } from './call-result.js';
import { blockedResult, failure, resultEntry, unknownOutcome } from './call-result.js';
import { NEVER_CHECKED } from './inputs.js';
import { lostAttemptEntries } from './model-attempts.js';
import type { CallState, RunState } from './run-state.js';

/** The entries that end a run, after the `earlier` entries of the same write. */
export function endingEntries(state: RunState, ending: Ending, earlier: NewEntry[] = []): NewEntry[] {
  const usage = earlier.reduce((sum, { body }) => addUsage(sum, 'usage' in body ? body.usage : {}), state.usage);
  const unread = state.unread.map(({ content }) => simplify(content));
  const steps = earlier.flatMap((entry) => (entry.type === 'step.finished' ? [entry.body] : []));
  const sources = distinctSources([...state.sources, ...steps.flatMap((step) => step.sources ?? [])]);
  const omitted = [...state.omitted, ...steps.flatMap((step) => step.omitted ?? [])];
  const result: RunResult =
    ending.status === 'completed'
      ? { ...ending, usage, ...(sources && { sources }), ...(omitted.length > 0 && { omitted }) }
      : { ...ending, usage, ...(unread.length > 0 && { unread }) };
  const unknownOutcomes = [
    ...[...state.calls.values()].flatMap((call) => call.result ?? []),
    ...earlier.flatMap((entry) => (entry.type === 'call.finished' ? [entry.body] : [])),
  ].flatMap(unknownOutcomesOf);
  if (unknownOutcomes.length > 0) result.unknownOutcomes = unknownOutcomes;
  return [...earlier, { type: 'run.finished', name: names.end, body: { result } }];
}

function unknownOutcomesOf(call: Omit<Bodies['call.finished'], 'output'>): { id: string; tool: string }[] {
  const { id, tool, status, unknownOutcomes: ofSubagent = [] } = call;
  if (status === 'outcome_unknown') return [{ id, tool }];
  return ofSubagent.map((write) => ({ id: childOf(id, write.id), tool: write.tool }));
}

/**
 * The entries that end a run without an answer: a charge for each model call that was lost, a result for each open
 * call, and the ending. `subagentResults` has how each open call's sub-agent ended, by the call's id.
 */
export function stoppingEntries(
  state: RunState,
  stop: StopCode,
  subagentResults: ReadonlyMap<string, RunResult | undefined>,
): NewEntry[] {
  const charges = [...state.jobs.keys()].flatMap((job) => lostAttemptEntries(state, job));
  const results = [...state.openCalls].map((call) => {
    const { usage, unknownOutcomes } = subagentResults.get(call.id) ?? {};
    return resultEntry(call, { ...interruptedResult(call), usage, unknownOutcomes });
  });
  const ending = { ...stop, message: explainStop(state, stop), partial: partialOf(state, stop) };
  return endingEntries(state, ending, [...charges, ...results]);
}

function interruptedResult({ started, resolution, waits }: CallState): CallResult {
  // The answer to a question that resumes its call goes to the tool, and says nothing of how the call ended.
  const isForTool = waits.result?.resume !== undefined && waits.result.pending.kind === 'question';
  if (resolution?.outcome === 'resolved' && !isForTool) {
    const { blocked, output } = resolution;
    return blocked ? blockedResult(blocked, started?.effect) : { status: 'ok', output };
  }
  if (started?.effect === 'write') return unknownOutcome('The run ended before the call reported back.');
  return failure('cancelled', 'The run ended before this call did.');
}

function partialOf(
  { closingText, interruptedText, lastText }: RunState,
  { status, reason }: StopCode,
): string | undefined {
  const wasCutShort = reason === 'cut_off' || reason === 'unverified' || status === 'exhausted';
  return closingText || interruptedText || (wasCutShort && lastText) || undefined;
}

function refusedCalls({ calls }: RunState, limit: StopCode['reason']): string {
  const refused = [...calls.values()].filter(({ result }) => result?.limit === limit);
  const last = refused.at(-1);
  return last
    ? `It had no room for ${refused.length} more ${refused.length > 1 ? 'calls' : 'call'}, the last to ${last.tool}.`
    : '';
}

function invalidAnswer(state: RunState): string | undefined {
  const [problem] = state.invalidAnswersUpTo(state.lastStep);
  return problem && `The model's answer was invalid: ${problem}`;
}

/** Builds the `message` of a result. The workflow knows only the codes, so the details come from the journal. */
function explainStop(state: RunState, { reason }: StopCode): string {
  const { limits, lastText, refusedAnswers, blockedBecause, held, shortfall } = state;
  const spent = (what: string, need: string): string =>
    `The run's budget of ${what} did not last: raise it, or fork the run to go on. ${need}`.trim();
  switch (reason) {
    case 'steps':
      return spent(`${limits?.steps} steps`, invalidAnswer(state) ?? 'The model needed at least one more step.');
    case 'toolCalls':
      return spent(`${limits?.toolCalls} tool calls`, refusedCalls(state, reason));
    case 'tokens':
      return spent(`${limits?.tokens} tokens`, shortfall ?? '');
    case 'cost':
      return spent(`$${limits?.cost}`, shortfall ?? refusedCalls(state, reason));
    case 'time':
      return spent(`${(limits?.time ?? 0) / 1000} s`, `It ran out after ${state.usage.steps} steps.`);
    case 'deadline':
      return `The run's deadline passed${held ? ` while it was held up: ${held.message}` : '.'}`;
    case 'repeated_call':
      return 'The model kept making the same call and getting the same result.';
    case 'repeated_failure':
      return 'One tool kept failing.';
    case 'endless_handoffs':
      return 'The agents kept passing the run to each other.';
    case 'insufficient_data':
      return lastText || 'The model lacked the data to answer.';
    case 'cancelled':
      return 'The run was cancelled.';
    case 'terminated':
      return "The run's workflow was closed from outside.";
    case 'cut_off':
      return "The model's reply was cut off: raise its maxOutputTokens.";
    case 'refusal':
      return `The model refused${lastText ? `: ${lastText}` : '.'}`;
    case 'empty_reply':
      return 'The model replied with no text and no calls.';
    case 'blocked':
      return blockedBecause ?? NEVER_CHECKED;
    case 'unverified':
      return `No answer passed verification. The last feedback: ${refusedAnswers.at(-1)}`;
    case 'malformed_reply':
      return held?.message ?? invalidAnswer(state) ?? "The model's reply was malformed.";
    default:
      return held?.message ?? `The run failed: ${reason}.`;
  }
}
