import { type Json, type Part, parseArguments, type Source, simplify } from './content.js';
import type { GuardAction } from './guards.js';
import type { Bodies, Entry, Purpose } from './journal.js';
import type { CallStatus, ClientOutput, Effect, Pending, PlanStep, Reason, RunResult } from './run.js';
import { addUsage, NO_USAGE, type Usage } from './usage.js';
import type { FileChanges } from './workspace.js';

export interface ModelEvent {
  model: string;
  text: string;
  usage: Usage;
  durationMs: number;
}

interface EventFields {
  /** The run was stored. */
  'run.started': { agent: string; task: string | Part[]; messageId?: string };
  /** The run is a fork or a retry. The earlier events are copies from its original. */
  'run.forked': Bodies['run.forked'];
  /** The run is held up: it cannot continue for now, and Perdure keeps retrying. */
  'run.held': { reason: Reason; message: string };
  /** The run, or one of its sub-agents, began to wait. */
  'run.waiting': { pending: Pending };
  /** The run ended. This is the last event. */
  'run.finished': { status: RunResult['status']; result: RunResult };
  /** The run began, or was handed off to another agent. */
  'agent.started': { agent: string };
  /** Someone called `send()`. */
  'message.received': { content: string | Part[]; messageId?: string };
  /** Someone called `extend()`. */
  'budget.extended': Bodies['budget.extended'];
  /** A pending item was approved, rejected or resolved, or it expired. */
  'pending.settled': Bodies['pending.settled'];
  /** The plan changed. */
  'plan.updated': { plan: PlanStep[] };
  /** The model generated more text. */
  'text.delta': { step: number; text: string };
  /** The model call failed, so discard this step's text and reasoning. */
  'text.reset': { step: number };
  /** The model generated more reasoning. Only a reader that is connected at the time receives it. */
  'reasoning.delta': { step: number; text: string };
  /** A model call began, in a run with a token or cost limit. */
  'model.started': Record<never, never>;
  /** An attempt at a model call failed. */
  'model.failed': { reason: Reason; message: string };
  /** A model call that is not a step ended: a summary, a critique, a guard's call or the closing call. */
  'model.finished': ModelEvent & { purpose: Purpose };
  /** The model's reply was recorded. */
  'step.finished': ModelEvent & {
    step: number;
    agent: string;
    reasoning?: string;
    /** The text is an answer that awaits the agent's `verify`. */
    proposed?: boolean;
    /** The `seq` of the last event that the model knew of when it replied. */
    saw: number;
    /** The web pages that the provider cited. */
    sources?: Source[];
    /** The notes that the model read, from this step on, in place of images, files or messages that were left out. */
    omitted?: string[];
    calls: { id: string; tool: string; input: Json }[];
  };
  /** The `output` schema or `verify` checked an answer. */
  'answer.checked': { step: number; accepted: boolean; feedback?: string };
  /** A tool call began. For a sub-agent, `child` is its run's id. */
  'call.started': {
    step: number;
    id: string;
    tool: string;
    input: Json;
    effect: Effect;
    child?: string;
    toClient?: true;
  };
  /** What a tool yielded, or passed to `call.progress()`. */
  'call.progress': { step: number; id: string; data: Json; toClient?: ClientOutput };
  /** A tool that asked a question is running again, with the answer. */
  'call.resumed': { step: number; id: string };
  /** An attempt at a tool call failed, and will be retried or reconciled. */
  'call.failed': { step: number; id: string; message: string };
  /** A tool added to the run's cost, in USD. */
  'call.charged': { step: number; id: string; cost: number };
  /**
   * A tool call has its result. If `clipped`, `output` is the truncated copy that the model saw, and `run.output()`
   * returns it in full.
   */
  'call.finished': {
    step: number;
    id: string;
    tool: string;
    status: CallStatus;
    output: Json;
    clipped?: boolean;
    toClient?: ClientOutput;
    /** Set if the call, or its sub-agent, changed the workspace. */
    files?: FileChanges;
    durationMs: number;
  };
  /** A write returned after it was recorded as `outcome_unknown`. */
  'call.late': { step: number; id: string; tool: string; output: Json };
  /**
   * A guard replaced or blocked something, or asked for approval. `id` is the tool call's, if the verdict is about one.
   */
  'guard.acted': Omit<GuardAction, 'call'> & { id?: string };
  /** The guards finished checking an input or a call. */
  'guard.checked': Record<never, never>;
  /** A long output was summarised. */
  'output.summarized': { step: number; id: string };
  /** Older steps were replaced by a summary. */
  'context.compacted': Record<never, never>;
}

/** Something that happened in a run. `seq` always increases, but is not always an integer. `at` is in ISO 8601. */
export type RunEvent<Type extends keyof EventFields = keyof EventFields> = {
  [Each in Type]: { seq: number; type: Each; at: string } & EventFields[Each];
}[Type];

/** Names each field, so that nothing reaches readers unless it is meant to: not the context, nor the instructions. */
const FIELDS: { [Type in keyof Bodies]: (body: Bodies[Type]) => Omit<EventFields[Type], 'step'> } = {
  'run.started': ({ request }) => ({
    agent: request.agent,
    task: simplify(request.task),
    messageId: request.messageId,
  }),
  'run.forked': (body) => body,
  'run.held': ({ reason, message }) => ({ reason, message }),
  'run.waiting': ({ pending }) => ({ pending }),
  'run.finished': ({ result }) => ({ status: result.status, result }),
  'agent.started': ({ agent }) => ({ agent }),
  'message.received': ({ content, messageId }) => ({ content: simplify(content), messageId }),
  'budget.extended': (body) => body,
  'pending.settled': (body) => body,
  'plan.updated': ({ plan }) => ({ plan }),
  'text.delta': (body) => body,
  'text.reset': () => ({}),
  'model.started': () => ({}),
  'model.failed': ({ reason, message }) => ({ reason, message }),
  'model.finished': (body) => ({ ...modelEvent(body), purpose: body.purpose }),
  'step.finished': (body) => ({
    ...modelEvent(body),
    agent: body.agent,
    reasoning: body.reasoning,
    proposed: body.proposed,
    saw: body.saw,
    sources: body.sources,
    omitted: body.omitted,
    calls: body.calls.map((call) => ({
      id: call.id,
      tool: call.tool,
      input: parseArguments(call.arguments) ?? call.arguments,
    })),
  }),
  'answer.checked': ({ feedback }) => ({ accepted: feedback === undefined, feedback }),
  'call.started': ({ id, tool, input, effect, child, toClient }) => ({ id, tool, input, effect, child, toClient }),
  'call.resumed': ({ id }) => ({ id }),
  'call.failed': ({ id, message }) => ({ id, message }),
  'call.charged': ({ id, usage }) => ({ id, cost: usage.cost ?? 0 }),
  'call.finished': ({ id, tool, status, output, clipped, toClient, files, durationMs }) => ({
    id,
    tool,
    status,
    output,
    clipped,
    toClient,
    files: files && { written: files.written, removed: files.removed },
    durationMs,
  }),
  'call.late': ({ id, tool, output }) => ({ id, tool, output }),
  'guard.acted': ({ guard, stage, verdict, reason, call }) => ({ guard, stage, verdict, reason, id: call }),
  'guard.checked': () => ({}),
  'output.summarized': ({ id }) => ({ id }),
  'context.compacted': () => ({}),
};

function modelEvent({ model, text, usage, durationMs }: Bodies['model.finished' | 'step.finished']): ModelEvent {
  return { model, text, usage: addUsage(NO_USAGE, usage), durationMs };
}

export function eventOf({ seq, type, at, step, body }: Entry): RunEvent {
  const fields = (FIELDS[type] as (body: unknown) => object)(body);
  return { seq, type, at: at.toISOString(), ...(step !== undefined && { step }), ...fields } as RunEvent;
}
