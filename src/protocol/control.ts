// What passes between the workflow and its activities, and so what Temporal stores:
// counters, names, hashes and journal positions. Content appears only inline, or as a preview.
import type { Limit, Limits, OnLimit } from './budget.js';
import type { Content } from './content.js';
import type { StopCode } from './journal.js';
import type { CallStatus, Pending, Reason, RunResult, StartOptions, Status } from './run.js';
import type { Usage } from './usage.js';

export const WORKFLOW_TYPE = 'agentRun';
export const DEFAULT_TASK_QUEUE = 'perdure';
export const WAKE_SIGNAL = 'wake';
/** A local `act` is scheduled under this and its tool's name, since Temporal's timeline shows a local activity's name alone. */
export const LOCAL_ACT_PREFIX = 'act • ';
export const AGENT_ATTRIBUTE = 'PerdureAgent';

/** Long enough to replay a history on a busy worker, and short, since recovery from a crash waits for it. */
export const WORKFLOW_TASK_TIMEOUT_MS = 5000;

/** Half of the 2,000 children that Temporal allows a workflow at a time. */
export const MAX_SUBAGENTS_AT_ONCE = 1000;

/** For hooks, and for activities that are usually over before their first heartbeat. */
export const HEARTBEAT_TIMEOUT_MS = 10_000;
/** For model calls and tool calls. It is only a fallback: their worker's lease in Postgres reveals a crash sooner. */
export const CALL_HEARTBEAT_TIMEOUT_MS = 60_000;

/** The type of the failure by which an activity ends the run. Its one detail is a `StopCode`. */
export const STOP_FAILURE = 'Stop';
/** The type of the failure that asks for another attempt. Its one detail is the delay in milliseconds. */
export const RETRY_FAILURE = 'Retry';
/** The type of the failure of a user's hook. */
export const HOOK_FAILURE = 'HookFailed';
/** The type of the failure of a failed run's workflow. Its one detail is a `Report`. */
export const RUN_FAILURE = 'RunFailed';

/** How a plain Temporal client, or a parent workflow, starts a run. */
export interface InlineStart extends Omit<StartOptions, 'id'> {
  agent: string;
  task: Content;
}

export type Start = InlineStart | { agent: string; storedIn: 'postgres' } | { agent: string; schedule: string };

/** Signals that the journal has changed. With no `call`, every waiting call checks it. */
export interface Wake {
  /** The `seq` of a message. */
  message?: number;
  call?: string;
}

/** The current agent's options that the workflow acts on. */
export interface LoopSettings {
  agent: string;
  onLimit: OnLimit;
  loopGuard: false | { repeats?: number; failures?: number };
  local: boolean;
  onWaiting: boolean;
  onFinish: boolean;
  stepsPerHistory: number;
  /** Whether the namespace has the agent search attribute. */
  indexed: boolean;
  /** The task. */
  preview?: string;
}

export interface Spend {
  tokens: number;
  /** In USD. */
  cost: number;
}

/** What the journal has charged the run so far. Being a total, it is safe to receive twice or out of order. */
export interface UsageTotals extends Spend {
  /** Present once they have been extended. */
  limits?: Limits;
}

/** What a model call may use. */
export interface Allowance {
  /** The totals that the run must not pass. */
  tokens?: number;
  cost?: number;
  /** When its time runs out, in milliseconds since the epoch. */
  until?: number;
}

export interface Warning {
  kind: 'repeat' | 'failures';
  tool: string;
}

export interface ScheduledCall {
  id: string;
  tool: string;
  maxCalls?: number;
  /** The limit on calls refused it before a crash or a reset, so it must not use up an extension made since. */
  wasRefused?: boolean;
  /** Fit to run as a local activity. */
  quick?: boolean;
  /** It works on the workspace, so it waits for the step's earlier calls that do. */
  serial?: true;
  /** For a sub-agent: how many may run at once. */
  concurrency?: number;
  preview?: string;
}

export interface CallDone {
  kind: 'done';
  failed?: CallStatus;
  signature: string;
  tally: UsageTotals;
  limit?: Limit;
  /** What a sub-agent used. */
  child?: Pick<Usage, 'steps' | 'toolCalls'>;
  /** The agent that took over. */
  handoff?: LoopSettings;
  /** It waited for a person, a webhook or a timer. */
  waited?: boolean;
  plan?: string;
  preview?: string;
}

export type CallOutcome =
  | CallDone
  /** `waitId` is set only for a numbered wait. The workflow of 0.1.0 ignores it. */
  | { kind: 'waiting'; for: Pending['kind']; timeoutMs: number; waitId?: string }
  | { kind: 'delegated'; key: string; agent: string; share: Limits };

/** A result without its content, unless the start was inline. */
export type Report = RunResult | { status: Status; reason?: Reason; usage: Usage };

export type StepResult = {
  tally: UsageTotals;
  /** The `seq` of the last message that the model had read by this step. */
  heard?: number;
} & (
  | { kind: 'finished'; report: Report; preview?: string }
  | { kind: 'stopped'; stop: StopCode }
  /** `reserve` is what a closing call would need. `outcomes` is there if the calls have been made already. */
  | { kind: 'calls'; calls: ScheduledCall[]; reserve?: Spend; outcomes?: CallOutcome[] }
  /** Text that does not end the run: it was refused, or there is more to read or wait for. */
  | { kind: 'replied' }
  /** An answer that must be verified. */
  | { kind: 'proposed' }
  /** The context must be made smaller before the step can be taken. */
  | { kind: 'crowded' }
  | { kind: 'limit'; limit: Limit }
);

export interface StepInput {
  step: number;
  allowance?: Allowance;
}

export interface ThinkInput extends StepInput {
  warnings?: Warning[];
  /** The context has just been made as small as it will get. */
  condensed?: boolean;
  /** How many quick reads the activity may run itself, within the limit on calls. */
  freeCalls?: number;
}

export interface ActInput {
  id: string;
  /** The workflow found no room for the call. */
  refused?: 'toolCalls' | 'maxCalls';
  /** What it may spend, and until when. */
  share?: Limits;
  until?: number;
  /** The next step will be made in this process, so the last result can take its claim. */
  passOn?: boolean;
}

export type Opened = { deadline?: number } & (
  | { kind: 'queued' }
  | { kind: 'ready'; settings: LoopSettings; limits: Limits; step: number }
);

export interface Condensed {
  tally: UsageTotals;
  /** Set if the step cannot continue without a summary that this limit rules out. */
  limit?: Limit;
}

export interface LimitInput {
  limit: Limit;
  /** The value that the workflow knows for it. */
  allowed?: number;
  /** Ask a person for more, if it has not been raised. */
  pause: boolean;
}

export interface LimitResult {
  tally: UsageTotals;
  /** The id of the pending item that asks for more. */
  pending?: string;
}

export interface CloseInput extends StepInput {
  stop: StopCode;
}

export interface NotifyInput {
  /** Without it, the run has finished. */
  waiting?: { id: string; kind: Pending['kind'] };
}

/**
 * In a result, the last journal entry that the activity saw. In an input, the last that the workflow was told of, so a
 * worker whose copy is that current need not read the journal. Without one, it must.
 */
export interface JournalPosition {
  seq?: number;
  /** In an input, the limit on time from which its `until` was worked out. */
  timeLimit?: number;
}

type RunActivity<Input, Output> = (input: Input & JournalPosition) => Promise<Output & JournalPosition>;

/** Each acts on the run whose key is its workflow's id. Histories store these names, so they never change. */
export interface Activities {
  open(start: Start): Promise<Opened & JournalPosition>;
  think: RunActivity<ThinkInput, StepResult>;
  act: RunActivity<ActInput, CallOutcome>;
  collect: RunActivity<{ id: string }, CallDone>;
  condense: RunActivity<StepInput, Condensed>;
  verify: RunActivity<StepInput, StepResult>;
  reachLimit: RunActivity<LimitInput, LimitResult>;
  close: RunActivity<CloseInput, unknown>;
  finish(stop: StopCode): Promise<Report>;
  notify: RunActivity<NotifyInput, unknown>;
}
