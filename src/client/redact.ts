// What an end user may see of a run: the conversation and the run's progress, and of tools only what `toClient` allows.
// Each field that passes is named here, so a new one stays private until someone decides otherwise.

import type { Json } from '../protocol/content.js';
import type { RunEvent } from '../protocol/events.js';
import type { ClientOutput, Episode, Pending, Reason, RunDescription, RunResult, RunSummary } from '../protocol/run.js';

function pick<Value extends object, Key extends keyof Value>(value: Value, ...keys: Key[]): Pick<Value, Key> {
  return Object.fromEntries(keys.filter((key) => key in value).map((key) => [key, value[key]])) as Pick<Value, Key>;
}

/** A question's input is addressed to the user, so it stays. */
export function redactPending(pending: Pending): Pending {
  const kept = pick(pending, 'id', 'kind', 'tool', 'reason', 'approver', 'client', 'toClient', 'expiresAt');
  return pending.kind === 'question' || pending.toClient ? { ...kept, input: pending.input } : kept;
}

/** A note names its file after a colon, and that file may be part of a tool's output. */
function redactOmitted({ omitted }: { omitted?: string[] }): { omitted?: string[] } {
  return omitted ? { omitted: omitted.map((note) => note.replace(/: .*/s, ']')) } : {};
}

export function redactResult(result: RunResult): RunResult {
  if (result.status === 'completed')
    return { ...pick(result, 'status', 'answer', 'sources', 'usage'), ...redactOmitted(result) };
  return { ...pick(result, 'status', 'reason', 'partial', 'unread', 'usage'), message: messageForUser(result) };
}

function messageForUser({ status, reason, message }: Exclude<RunResult, { status: 'completed' }>): string {
  // These messages may quote a provider's error, an exception or a critic.
  const mayQuote = (status === 'failed' && reason !== 'blocked') || reason === 'deadline';
  if (mayQuote) return `The run ended without an answer (${reason}).`;
  // These name the tenant and its limits, and give advice that only an operator can follow.
  if (reason === 'quota') return 'This request needs more than the usage limit has left.';
  return status === 'exhausted' ? 'This request reached its limit before it was finished.' : message;
}

export function redactHeldUp({ reason }: { reason: Reason }): RunSummary['heldUp'] {
  return { reason, message: 'The run is held up, and is being retried.' };
}

/** The plan is left out: it is the input of the planning tools, and contains the results of others. */
export function redactDescription(description: RunDescription): RunDescription {
  const { pending, heldUp } = description;
  const summary: RunSummary = {
    ...pick(description, 'id', 'workflowId', 'tenant', 'user', 'agent', 'session', 'title'),
    ...pick(description, 'status', 'reason', 'usage', 'createdAt', 'finishedAt', 'cursor'),
    ...pick(description, 'version', 'retryOf', 'retriedBy', 'rewound'),
  };
  return {
    ...summary,
    ...pick(description, 'budget'),
    pending: pending.map(redactPending),
    ...(heldUp && { heldUp: redactHeldUp(heldUp) }),
  };
}

export function redactEpisode(episode: Episode): object {
  const steps = episode.steps.map((step) => ({
    ...pick(step, 'step', 'agent', 'model', 'text', 'sources', 'messages', 'usage', 'durationMs'),
    ...redactOmitted(step),
    calls: step.calls.map((call) => pick(call, 'id', 'tool', 'status', 'durationMs')),
  }));
  return { ...pick(episode, 'id', 'agent', 'task', 'status', 'answer', 'success', 'usage'), steps };
}

function shownOf(toClient: ClientOutput, output: Json): Json {
  return toClient === true ? output : toClient.output;
}

/** Reasoning, summaries and a critic's feedback are left out too, since they quote tools freely. */
const KEPT = {
  'run.started': (event) => pick(event, 'agent', 'task', 'messageId'),
  'run.forked': (event) => pick(event, 'from', 'isRetry'),
  'run.held': (event) => pick(event, 'reason'),
  'run.waiting': ({ pending }) => ({ pending: redactPending(pending) }),
  'run.finished': ({ status, result }) => ({ status, result: redactResult(result) }),
  'agent.started': (event) => pick(event, 'agent'),
  'message.received': (event) => pick(event, 'content', 'messageId'),
  'budget.extended': (event) => pick(event, 'extra'),
  'pending.settled': (event) => ({
    ...pick(event, 'id', 'outcome', 'byUser', 'messageId'),
    ...(event.byUser && event.outcome === 'resolved' && pick(event, 'output')),
    ...(event.byUser && event.outcome === 'rejected' && pick(event, 'reason')),
  }),
  'plan.updated': () => ({}),
  'text.delta': (event) => pick(event, 'text'),
  'text.reset': () => ({}),
  'reasoning.delta': () => ({}),
  'model.started': () => ({}),
  'model.failed': (event) => pick(event, 'reason'),
  'model.finished': (event) => ({
    ...pick(event, 'model', 'purpose', 'usage', 'durationMs'),
    ...(event.purpose === 'closing' && pick(event, 'text')),
  }),
  'step.finished': (event) => ({
    ...pick(event, 'agent', 'model', 'text', 'sources', 'saw', 'usage', 'durationMs'),
    ...redactOmitted(event),
    calls: event.calls.map((call): { id: string; tool: string; input?: Json } => pick(call, 'id', 'tool')),
  }),
  'answer.checked': (event) => pick(event, 'accepted'),
  'call.started': (event) => ({ ...pick(event, 'id', 'tool', 'effect'), ...(event.toClient && pick(event, 'input')) }),
  'call.progress': ({ id, data, toClient }) => ({ id, ...(toClient && { data: shownOf(toClient, data) }) }),
  'call.resumed': (event) => pick(event, 'id'),
  'call.failed': (event) => pick(event, 'id'),
  'call.charged': (event) => pick(event, 'id', 'cost'),
  'call.finished': (event) => ({
    ...pick(event, 'id', 'tool', 'status', 'files', 'durationMs'),
    ...(event.toClient && { output: shownOf(event.toClient, event.output) }),
  }),
  'call.late': (event) => pick(event, 'id', 'tool'),
  'guard.acted': (event) => pick(event, 'guard', 'stage', 'verdict', 'id'),
  'guard.checked': () => ({}),
  'output.summarized': (event) => pick(event, 'id'),
  'context.compacted': () => ({}),
} satisfies { [Type in RunEvent['type']]: (event: RunEvent<Type>) => object };

type Kept<Type extends RunEvent['type']> = ReturnType<(typeof KEPT)[Type]>;

/** An event as `toResponse()` sends it. The fields that need `toolData` are optional. */
export type StreamedEvent<Type extends RunEvent['type'] = RunEvent['type']> = {
  [Each in Type]: Pick<RunEvent<Each>, Extract<keyof RunEvent<Each>, 'seq' | 'type' | 'at' | 'step'>> &
    Kept<Each> &
    Partial<Omit<RunEvent<Each>, keyof Kept<Each>>>;
}[Type];

export function redactEvent(event: RunEvent): StreamedEvent {
  const kept = (KEPT[event.type] as (event: RunEvent) => object)(event);
  return { ...pick(event as RunEvent & { step?: number }, 'seq', 'type', 'at', 'step'), ...kept } as StreamedEvent;
}
