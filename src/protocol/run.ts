// What users read about a run.

import { type Budget, LIMITS, type Limit, type Limits } from './budget.js';
import type { Json, Part, Source } from './content.js';
import type { Duration } from './duration.js';
import type { GuardAction } from './guards.js';
import { MODEL_ERROR_CODES } from './model.js';
import type { Usage } from './usage.js';

/** Who something belongs to. In a filter or a client's scope, a missing field matches everyone. */
export interface Scope {
  /** The customer or organisation. Tenants cannot see each other's data. */
  tenant?: string;
  /** The end user, within the tenant. */
  user?: string;
}

/** A run, as an agent's own code sees it. */
export interface RunInfo<Context = unknown> extends Scope {
  /** The run's id. */
  id: string;
  /** The name of the current agent. A handoff changes it. */
  agent: string;
  /** The id of the run's session, if it has one. */
  session?: string;
  /** The permissions that the run was started with. */
  permissions: readonly string[];
  /** The `context` that the run was started with. */
  context: Context;
}

/** Your own labels for a run: up to 16 keys, whose values are numbers, booleans or strings of up to 500 characters. */
export type Metadata = Record<string, string | number | boolean>;

/** Options for `client.start()`. */
export interface StartOptions<Context = unknown> extends Scope {
  /**
   * Makes the start idempotent: starting the same id again returns the first run. Up to 128 characters, with no `/` or
   * `~`. Default: a random id.
   */
  id?: string;
  /** Continues a conversation. Runs with the same session, tenant and user share one history. */
  session?: string;
  /** Marks the task as a message in a chat, with the id that the browser gave it. The chat handler sets it. */
  messageId?: string;
  /**
   * What to do if the session has an unfinished run: wait for it (`'queue'`), send it the task as a message
   * (`'steer'`), cancel it (`'interrupt'`), or throw `conflict` (`'reject'`). Default: `'queue'`.
   */
  ifBusy?: 'queue' | 'steer' | 'interrupt' | 'reject';
  /** The run's permissions, for tools that require some. Default: none. */
  permissions?: string[];
  /** JSON for the agent's instructions and tools. The model never sees it. */
  context?: Context;
  /** Labels to find the run by, such as `{ ticket: 'T-7' }`. The model never sees them. */
  metadata?: Metadata;
  /** Overrides the agent's budget, one field at a time. */
  budget?: Budget;
  /**
   * When the run must end, as a `Date` or a duration from now. Unlike `budget.time`, it includes queueing and waiting.
   * Default: none.
   */
  deadline?: Duration | Date;
  /** Decides which runs go first at a rate limit, or when the workers are busy. Default: `'normal'`. */
  priority?: Priority;
}

export const PRIORITIES = ['high', 'normal', 'low'] as const;
/** Decides which runs go first at a rate limit, or when the workers are busy. */
export type Priority = (typeof PRIORITIES)[number];

/** As Temporal numbers them: lower goes first, and its default is 3. */
export const PRIORITY_RANKS: Record<Priority, number> = { high: 2, normal: 3, low: 4 };

export const FINAL_STATUSES = ['completed', 'exhausted', 'stuck', 'gave_up', 'cancelled', 'failed'] as const;
export const STATUSES = ['queued', 'running', 'waiting', ...FINAL_STATUSES] as const;
export type FinalStatus = (typeof FINAL_STATUSES)[number];
/**
 * An unfinished run is `queued`, `running` or `waiting`. It ends as `completed` (it has an answer), `exhausted` (it
 * reached a limit), `stuck` (it was looping), `gave_up` (it lacked data), `cancelled` or `failed`.
 */
export type Status = (typeof STATUSES)[number];

export function isFinal(status: Status): status is FinalStatus {
  return (FINAL_STATUSES as readonly Status[]).includes(status);
}

/** Why a run ended without an answer, or is held up. See docs/runs.md. */
export const REASONS = [
  ...LIMITS,
  ...MODEL_ERROR_CODES,
  'deadline',
  'quota',
  /**
   * These two are only for a run that is held up: other calls have reserved the rest of a quota, or it is waiting on a
   * rate limit.
   */
  'quota_reserved',
  'rate_limit',
  'repeated_call',
  'repeated_failure',
  'endless_handoffs',
  'insufficient_data',
  'cancelled',
  'terminated',
  'cut_off',
  'refusal',
  'empty_reply',
  'unverified',
  'blocked',
  'model_error',
  'unknown_price',
  'unknown_agent',
  'invalid_start',
  'too_large',
  'agent_error',
  'internal_error',
  'worker_crashed',
  // Only for an attempt at a model call: its worker stopped or crashed.
  'interrupted',
] as const;
export type Reason = (typeof REASONS)[number];

/** How a run ended without an answer. */
export interface Stop {
  status: Exclude<FinalStatus, 'completed'>;
  /** The cause, as a code. */
  reason: Reason;
  /** The cause, in words. */
  message: string;
  /** The model's best unfinished answer, if it has one. */
  partial?: string;
}

export type Ending<Answer = unknown> = { status: 'completed'; answer: Answer } | Stop;

/** How a run ended. It has an `answer` only if `status` is `completed`, and otherwise a `reason` and a `message`. */
export type RunResult<Answer = unknown> = {
  /** What the run and its sub-agents have used. */
  usage: Usage;
  /**
   * The writes that may or may not have taken effect, if there are any. Someone should check them. For a sub-agent's
   * write, the `id` starts with that of the call that started the sub-agent, as in `2.1~1.1`.
   */
  unknownOutcomes?: { id: string; tool: string }[];
} & (
  | {
      status: 'completed';
      /** The model's final text or, if the agent has an `output` schema, the validated value. */
      answer: Answer;
      /** The web pages that the provider cited in any step, if it did. */
      sources?: Source[];
      /** Set if this run left images, files or messages out of a request: the notes that the model read in their place. */
      omitted?: string[];
      reason?: undefined;
      message?: undefined;
      partial?: undefined;
    }
  | (Stop & {
      answer?: undefined;
      sources?: undefined;
      omitted?: undefined;
      /** Messages that were sent, but that the model never read. */
      unread?: (string | Part[])[];
    })
);

/** The type of an agent's answer, read from `typeof agent`. */
export type AnswerOf<Agent> = Agent extends { readonly answerType?: infer Answer } ? Answer : unknown;

/** An agent's name, read from `typeof agent`. */
export type NameOf<Agent> = Agent extends { readonly name: infer Name extends string } ? Name : string;

/** The `context` that an agent's runs start with, read from `typeof agent`. */
export type ContextOf<Agent> = Agent extends { readonly contextType?: infer Context } ? Context : unknown;

/** How a tool call ended. See docs/agents.md. */
export type CallStatus =
  | 'ok'
  | 'malformed_json_arguments'
  | 'unauthorized_tool'
  | 'validation_failed'
  | 'tool_error'
  | 'tool_execution_exception'
  | 'timeout'
  | 'outcome_unknown'
  | 'rejected'
  | 'blocked'
  | 'budget_exceeded'
  | 'cancelled';

/** Whether a tool call is safe to repeat. */
export type Effect = 'read' | 'idempotent' | 'write';

/** Something that a run is waiting for. */
export interface Pending {
  /**
   * Pass it to `approve()`, `reject()` or `resolve()`. For a tool call it is the call's id, and a sub-agent's is
   * prefixed with the call that started the sub-agent, as in `2.1~1.1`.
   */
  id: string;
  /**
   * What the run is waiting for: an approval, an answer, a deferred call's result, the end of a sleep, or more budget.
   */
  kind: 'approval' | 'question' | 'deferred' | 'sleep' | 'budget';
  /** The name of the tool that is waiting. */
  tool?: string;
  /** The call's input, or the question. */
  input?: Json;
  /** Why the run is waiting, if the cause is not the tool's own `approval` rule. */
  reason?: Limit | 'outcome_unknown' | 'rewound' | 'guard';
  /** The message of the guard that asked for this approval. */
  message?: string;
  /** Set if approval is being asked again because the last approver's edit was invalid. It says why. */
  editError?: string;
  /** Set if the run's own user may approve. Otherwise only an operator may. */
  approver?: 'user';
  /** Set on a deferred call that the user's browser runs. */
  client?: true;
  /** Set if the end user may see `input`. */
  toClient?: true;
  /** When it was created, in ISO 8601. */
  expiresAt?: string;
}

/** How a pending item ended. */
export interface Decision extends Pick<Pending, 'id' | 'kind' | 'tool' | 'input'> {
  /** How it ended. `extended` is for a budget pause. */
  outcome: 'approved' | 'rejected' | 'resolved' | 'expired' | 'extended';
  /** Who decided. */
  by?: string;
  /** The approver's input, which replaced the model's. */
  editedInput?: Json;
  /** Why it was rejected. */
  reason?: string;
  /** What was added to the budget. */
  extra?: Limits;
  /** When the wait times out, in ISO 8601. */
  at: string;
}

/** Whether the run's own user may approve or answer it. */
export function isForUser({ kind, approver, client }: Pending): boolean {
  return kind === 'question' || approver === 'user' || client === true;
}

/**
 * What the end user sees of an output or a progress report: all of it (`true`), or a substitute. If absent, they see
 * nothing.
 */
export type ClientOutput = true | { output: Json };

/** One step of an agent's plan. */
export interface PlanStep {
  /** Numbered from 1. */
  number: number;
  /** What the step is to do. */
  description: string;
  /** The tool that the model plans to use, if it named one. */
  tool?: string;
  /** Whether the step is still to do, or how it ended. */
  state: 'todo' | 'done' | 'failed' | 'skipped';
  /** The outcome that the model recorded. */
  result?: string;
}

/** A run, as `client.runs()` lists it. */
export interface RunSummary extends Scope {
  /** The run's id. */
  id: string;
  /** The workflow's id in Temporal. An operator's `client.run()` takes it too. */
  workflowId: string;
  /** The name of the agent that the run was started with. */
  agent: string;
  /** The id of the run's session, if it has one. */
  session?: string;
  /** For a sub-agent, the id of the run that called it. */
  parent?: string;
  /** The start of the task. */
  title: string;
  /** The run's current status. */
  status: Status;
  /** Why it ended without an answer. */
  reason?: Reason;
  /** Set while the run is making no progress and Perdure keeps retrying. It says why. */
  heldUp?: { reason: Reason; message: string };
  /** The agent's version when the run began. */
  version?: string;
  /** The labels that the run was started with. */
  metadata?: Metadata;
  /** For a retry, the id of the run that it replaced. */
  retryOf?: string;
  /** The id of the retry that replaced this run. */
  retriedBy?: string;
  /** Set if a rewind or a retry has removed the whole run from its session. */
  rewound?: true;
  /** What the run and its sub-agents have used. */
  usage: Usage;
  /** When it was started, in ISO 8601. */
  createdAt: string;
  /** When it ended, in ISO 8601. */
  finishedAt?: string;
  /** For the next page, pass the last item's `cursor` as `before`. */
  cursor: string;
}

/** What `run.describe()` returns. */
export interface RunDescription extends RunSummary {
  /** What the run and its sub-agents are waiting for. */
  pending: Pending[];
  /** The run's limits. Set once the run has begun. */
  budget?: Limits;
  /** The plan, if the agent has `planning`. */
  plan?: PlanStep[];
  /** Names the first call that was abandoned because it kept crashing workers. */
  crashed?: string;
}

/** A tool call in an episode. */
export interface EpisodeCall {
  /** The call's step and position, such as `3.1`. */
  id: string;
  /** The tool's name. */
  tool: string;
  /** The arguments, after any edit by an approver. Malformed JSON is kept as text. */
  input: Json;
  /** What the model asked for, if a person edited it. */
  requestedInput?: Json;
  /**
   * The full output, which is `{ error, message }` for any status but `ok`. Absent, like `status`, until the call ends.
   */
  output?: Json;
  /** How the call ended. */
  status?: CallStatus;
  /** How long the call took, in milliseconds. */
  durationMs: number;
  /** Who approved, rejected or answered it. */
  by?: string;
  /** The id of the sub-agent's run. */
  child?: string;
  /** What a write returned after it had been recorded as `outcome_unknown`. */
  lateOutput?: Json;
}

/** One reply of the model, with the tool calls that it asked for. */
export interface EpisodeStep {
  /** Numbered from 1. */
  step: number;
  /** The agent that took this step. */
  agent: string;
  /** The id of the model that replied. */
  model: string;
  /** The text of the reply. */
  text: string;
  /** The reasoning that the model showed. */
  reasoning?: string;
  /** The web pages that the provider cited. */
  sources?: Source[];
  /** The messages that people sent since the previous step. */
  messages?: (string | Part[])[];
  /** The notes that the model read, from this step on, in place of images, files or messages that were left out. */
  omitted?: string[];
  /** What the step used. */
  usage: Usage;
  /** How long the model took to reply, in milliseconds. */
  durationMs: number;
  /** The tool calls that the model asked for, in order. */
  calls: EpisodeCall[];
}

/** What `run.episode()` returns: everything that the agent said and did. */
export interface Episode<Answer = unknown> {
  /** The run's id. */
  id: string;
  /** The name of the agent that the run was started with. */
  agent: string;
  /** The task that the run was started with. */
  task: string | Part[];
  /** The run's current status. */
  status: Status;
  /** The run's steps, in order. */
  steps: EpisodeStep[];
  /** Set if the run completed. */
  answer?: Answer;
  /** Whether the run completed, unless `rate()` has overridden that. */
  success: boolean;
  /** The note given to `rate()`. */
  note?: string;
  /** What guards replaced, blocked or asked about, in order. */
  guards?: GuardAction[];
  /** The plan, if the agent has `planning`. */
  plan?: PlanStep[];
  /** What the run and its sub-agents have used. */
  usage: Usage;
}
