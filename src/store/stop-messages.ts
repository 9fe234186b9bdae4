import type { StopCode } from '../protocol/journal.js';
import type { RunState } from './run-state.js';

/** The `message` of a result. The workflow knows only the codes: the words come from the journal. */
export function explainStop({ limits, lastText, refusedAnswers, held }: RunState, { reason }: StopCode): string {
  const spent = (what: string): string =>
    `The run's budget of ${what} did not last: raise it, or fork the run to go on.`;
  switch (reason) {
    case 'steps':
      return spent(`${limits?.steps} steps`);
    case 'toolCalls':
      return spent(`${limits?.toolCalls} tool calls`);
    case 'tokens':
      return spent(`${limits?.tokens} tokens`);
    case 'cost':
      return spent(`$${limits?.cost}`);
    case 'time':
      return spent(`${(limits?.time ?? 0) / 1000} s`);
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
    case 'unverified':
      return `No answer passed verification. The last feedback: ${refusedAnswers.at(-1)}`;
    default:
      return held?.message ?? `The run failed: ${reason}.`;
  }
}
