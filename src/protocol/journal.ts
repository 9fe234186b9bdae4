// The stored format. Entries written by a release must be read by every later one.

import type { Limit, Limits } from './budget.js';
import type { Json, Part, Source } from './content.js';
import type { CallCheck, GuardStage, InputCheck, RecordedAction } from './guards.js';
import type { ErrorDetails, JsonSchema, ModelCall, ModelReply, ToolSpec } from './model.js';
import type {
  CallStatus,
  ClientOutput,
  Effect,
  Metadata,
  Pending,
  PlanStep,
  Priority,
  Reason,
  RunResult,
  Scope,
  Stop,
} from './run.js';
import type { Usage } from './usage.js';
import type { FileChanges } from './workspace.js';

/** Names an OpenTelemetry span, and says whether its trace is sampled. */
export interface SpanIds {
  traceId: string;
  spanId: string;
  traceFlags: number;
}

export interface RunSpan {
  ids: SpanIds;
  /** Milliseconds since the epoch. */
  startedAt: number;
}

export interface RunRequest extends Scope {
  id: string;
  /** Makes idempotency keys differ from those of a run with the same id in another database. */
  nonce: string;
  agent: string;
  task: Part[];
  session?: string;
  /** The id that a browser gave the task, in a chat. */
  messageId?: string;
  /** The run was never carried out, and only records a turn from another system. A greeting has no task of the user's. */
  imported?: 'turn' | 'greeting';
  /** The task was blocked, or never checked, and only a note is left of it. */
  erased?: true;
  permissions: string[];
  context?: Json;
  metadata?: Metadata;
  budget: Limits;
  /** Milliseconds since the epoch. */
  deadline?: number;
  priority?: Priority;
  /** The batch whose budget it spends. With `pauses`, it waits for more instead of ending. */
  batch?: { key: string; pauses?: boolean };
  /** The task came through Temporal, so the result goes back that way. */
  inline?: boolean;
  /** The span that the run was started under. */
  caller?: SpanIds;
  parent?: {
    key: string;
    root: string;
    /** The agent of the root run, whose `onWaiting` is called for this run's waits too. */
    rootAgent: string;
    depth: number;
    /** This run's part of the parent's budget. */
    share: Limits;
    /** The agents above this run whose guards apply to it. */
    guardedBy?: string[];
  };
  /** For a fork, a digest of where it branches off and how. */
  fork?: string;
  /** For a retry, the keys of the runs whose place it takes, oldest first. */
  retryOf?: string[];
  /** For a fork, the part of a session that its original saw. */
  history?: { session: string; before: number };
}

/** What the model is told. It is fixed once written, since prompt caches and signatures depend on it. */
export interface Setup {
  agent: string;
  /** In a run's own first setup, the version of the agent that it was started with. */
  version?: string;
  instructions: string;
  tools: ToolSpec[];
  /** The names of the tools that the model may find by search. */
  lazyTools?: string[];
  /** The hash of the snapshot of the agent's skills. */
  skills?: string;
  /** Set if the run's attachments are in a workspace that the model can use. */
  workspace?: true;
  output?: JsonSchema;
  budget: Limits;
  /** Set if the model was not told how to give up, and so cannot. */
  giveUp?: false;
  /** Memory, shown before the task. */
  recalled?: string;
  /** When the worker that wrote this started. An older worker may lack one of the tools. */
  deployedAt: number;
  /** The stages at which guards check what clients store. Readers wait for those checks. */
  guarded?: GuardStage[];
  /** The agents whose guards apply from here on. A worker that lacks one must not work on the run. */
  guardedBy?: string[];
  /** In a run's first setup, if the worker had an OpenTelemetry SDK. */
  span?: RunSpan;
}

export interface RequestedCall {
  id: string;
  /** The id that providers see. */
  wireId: string;
  tool: string;
  arguments: string;
  /** What the model wrote, if it called the tool through `call_tool`. */
  via?: { tool: string; arguments: string };
}

/** A call as the model made it, which is how it must be shown to the model again. */
export function modelCallOf({ wireId, via, ...call }: RequestedCall): ModelCall {
  return { id: wireId, name: (via ?? call).tool, arguments: (via ?? call).arguments };
}

/** The tools that the model was told of, or may find. */
export function offeredTools({ tools, lazyTools }: Setup): readonly { name: string }[] {
  return lazyTools ? [...tools, ...lazyTools.map((name) => ({ name }))] : tools;
}

/** A question resumes its call when it is answered, declined or expires. Any wait with `pollMs` resumes it to poll. */
export interface Resume {
  state: Json;
  /** The least time between polls. With it, the resumed `execute` must be safe to repeat, even for a `write`. */
  pollMs?: number;
  /** The call depends on this worker's memory or connections, so the wait keeps its slot on the worker. */
  sameWorker?: boolean;
}

export type StopCode = Pick<Stop, 'status' | 'reason'>;

export type Purpose = 'closing' | 'summary' | 'critique' | 'guard';

export type Settlement =
  | { outcome: 'approved'; input?: Json }
  | { outcome: 'rejected'; reason?: string }
  /** `blocked` has the message of the guard that erased the output. */
  | { outcome: 'resolved'; output: Json; blocked?: string }
  | { outcome: 'expired' };

/** `job` names a model call across its attempts, and `slot` names a model within a list of fallbacks. */
export interface Bodies {
  'run.started': { request: RunRequest };
  'run.forked': { from: string; step: number; isRetry?: true };
  /** `claim` names the call, if this records an attempt that was lost with its worker. */
  /** `wait` is set for a wait for a quota or a rate limit: the name of the claim that waits, and the tool call that it delays. */
  'run.held': { reason: Reason; message: string; wait?: { name: string; call?: string }; claim?: string };
  /** An approval has its tool's `inputSchema`, so that a client can check an edit. */
  'run.waiting': { pending: Pending; inputSchema?: JsonSchema; fallback?: Json; resume?: Resume };
  'run.finished': { result: RunResult };
  'agent.started': Setup;
  'message.received': { content: Part[]; messageId?: string; rewritten?: true };
  /** `pause` is the id of the pending item that this ended. */
  'budget.extended': { extra: Limits; by?: string; pause?: string };
  'pending.settled': Settlement & {
    id: string;
    by?: string;
    /** The run's own user settled it in a chat, and so may see the reason or the output. */
    byUser?: true;
    /** The id of the chat message that is the answer. */
    messageId?: string;
  };
  'plan.updated': { agent: string; plan: PlanStep[] };
  /** Written only by 0.1.0. */
  'text.delta': { text: string };
  'text.reset': Record<never, never>;
  /** Written under a token or cost limit, so that an attempt that is cut off can be charged, and at the end of a wait. */
  'model.started': { job: string; model?: string; estimate?: Partial<Usage>; endsWait?: boolean };
  'model.failed': {
    job: string;
    /** Who is owed `usage`. Unlike `slot`, it is set even if the failure was not the model's. */
    model?: string;
    slot?: string;
    reason: Reason;
    message: string;
    retryAfterMs?: number;
    usage?: Partial<Usage>;
    details?: ErrorDetails;
    /** How the next attempt at this model differs. Without it, only an outage or an overflow is tried again. */
    retry?: Adjustment;
    /** An overflow that no compaction can cure. */
    final?: boolean;
    /** A 5xx, although the model had answered another call since this one last failed. */
    isolated?: boolean;
    /** The text so far, if the attempt was stopped because the run is ending. */
    partial?: string;
    /** The step that `partial` was streamed as. */
    streamedAs?: number;
  };
  /** A model call that is not a step. */
  'model.finished': ModelRecord & { job: string; purpose: Purpose; call?: string };
  'step.finished': ModelRecord & {
    agent: string;
    reasoning?: string;
    sources?: Source[];
    calls: RequestedCall[];
    echo?: Json;
    /** The last entry that the request took account of. */
    saw: number;
    /** What the loop told the model just before. */
    notes?: string[];
    /** What the request left out, and so do all later ones. */
    omissions?: Omission[];
    /** The notes that the model read in place of that, and of new files that it cannot open. */
    omitted?: string[];
    /** `usage` counts a request with other tools than usual or with a web search, or is otherwise no guide to the next request's count. */
    count?: 'other_tools' | 'irregular';
    /** The text awaits the agent's `verify`. */
    proposed?: boolean;
    stop?: StopCode;
  };
  'answer.checked': { feedback?: string; byVerify: boolean };
  'call.started': {
    id: string;
    tool: string;
    input: Json;
    effect: Effect;
    /** It changes only the workspace, so a rewind undoes it. */
    workspace?: true;
    token?: string;
    fingerprint?: string;
    /** The earlier call that it repeats, and whose idempotency key it has. */
    repeats?: string;
    /** Making it twice does no harm, whatever its key. */
    repeatable?: true;
    /** Set for a write whose tool has `reconcile`: the tool's timeout. */
    reconcileAfterMs?: number;
    child?: string;
    share?: Limits;
    /** The end user may see `input`. */
    toClient?: true;
  };
  /** The tool is running again after a question. Like a start record, it keeps a write from running twice. */
  'call.resumed': { id: string; token: string };
  /** A write has this entry only if it is to be reconciled, after its `deadline`. */
  'call.failed': { id: string; message: string; deadline?: number };
  'call.charged': { id: string; usage: Partial<Usage> };
  'call.finished': {
    id: string;
    tool: string;
    status: CallStatus;
    /** What the model sees. If `clipped`, the entry's `whole` has the rest. */
    output: Json;
    clipped?: boolean;
    summarize?: boolean;
    toClient?: ClientOutput;
    /** `httpRequest()` may fetch the addresses in the output. */
    trustUrls?: boolean;
    /** The same for calls that the loop guard takes as identical. */
    signature: string;
    /** Set if it changed the workspace: how, and the new snapshot's hash. */
    files?: FileChanges & { snapshot: string };
    /** An `idempotent` call that is not `ok`, but may have taken effect. */
    inDoubt?: true;
    /** Those of the call's sub-agent, by the ids that they have in its result. */
    unknownOutcomes?: RunResult['unknownOutcomes'];
    /** The limit that refused it. */
    limit?: Limit;
    durationMs: number;
    usage: Partial<Usage>;
  };
  /** A write's result that came after the call was recorded as `outcome_unknown`. */
  'call.late': { id: string; tool: string; output: Json; clipped?: boolean };
  'guard.acted': RecordedAction;
  'guard.checked': InputCheck | CallCheck;
  'output.summarized': { id: string; summary?: string };
  'context.compacted': {
    summary: string;
    /** How many of the latest replies stay, with what followed them. */
    keep: number;
    /** The last entry that the summary took account of. */
    saw: number;
    /** The first run of the session that those replies come from. */
    since: number;
    /** The instructions of the skills loaded so far, by name. They outlive the messages that brought them. */
    skills?: Record<string, string>;
    /** A smaller window than the model claimed, learned from an overflow. */
    window?: number;
    /** It was made on a guess, and is undone if the run ends before a provider has accepted the result. */
    tentative?: boolean;
  };
}

/** Names the parts of a conversation that are replaced by notes. */
export interface Omission {
  /** Images and files. The `new` and `unusable` ones are among those that no provider has accepted yet. */
  media?: 'unusable' | 'new_files' | 'new_images' | 'failed_runs' | 'earlier_runs' | 'all';
  /** Of the images outside the task, all but this many of the latest. */
  keepImages?: number;
  /** What the session's earlier runs left that no provider has accepted: of those that failed, or of all. */
  text?: 'failed_runs' | 'unaccepted';
}

/** How an attempt at a model call differs from the first. */
export interface Adjustment {
  /** A cap on the reply in place of the default. */
  cap?: number;
  /** See `ModelRequest.plain`. */
  plain?: boolean;
  /** Tells the model what was wrong with its last reply. */
  note?: string;
  /** Offers only the tool that must be called. */
  narrow?: boolean;
  omit?: Omission;
  /** Compacts first, because of an overflow or on the guess that there was one. */
  compact?: 'overflow' | 'guess';
  /** How many times to halve the input of a summary. */
  halvings?: number;
}

/** A slot is a position and a model's id, as in `0:gpt-5-mini`. */
export function modelOfSlot(slot: string | undefined): string | undefined {
  return slot?.slice(slot.indexOf(':') + 1);
}

export interface ModelRecord extends Pick<ModelReply, 'text' | 'finish'> {
  model: string;
  slot: string;
  durationMs: number;
  usage: Partial<Usage>;
  /** The provider gave no count, so `usage` is ours. */
  estimated?: boolean;
  /** The cap that earlier attempts showed this model to need. Later steps start from it. */
  cap?: number;
  /** The step that the text was streamed as. Readers get what they lack of it from this entry. */
  streamedAs?: number;
}

export type EntryType = keyof Bodies;

export type NewEntry<Type extends EntryType = EntryType> = {
  [Each in Type]: {
    type: Each;
    /** Unique within the run. It says what the entry is for, never which attempt wrote it. */
    name: string;
    step?: number;
    body: Bodies[Each];
    /** JSON. */
    whole?: string;
    /** For a write whose outcome is unknown: of its input as parsed, and as sent. They are indexed, to find repeats. */
    fingerprint?: string;
    sentFingerprint?: string;
    /** The entry whose body `whole` replaces, and the run's new title if that entry is its task. */
    rewrite?: { seq: number; title?: string };
  };
}[Type];

export type Entry<Type extends EntryType = EntryType> = NewEntry<Type> & { seq: number; at: Date };

/** A call may wait twice: for approval, and then for its result. */
export type Wait = 'approval' | 'result' | 'budget';

export function waitOf(kind: Pending['kind']): Wait {
  return kind === 'approval' || kind === 'budget' ? kind : 'result';
}

/** The names of entries that more than one writer or reader must agree on. */
export const names = {
  request: 'request',
  setup: 'setup',
  end: 'end',
  /** Says that a call was given up for crashing its workers. */
  crashed: 'crashed',
  message: (id: string): string => `message:${id}`,
  step: (step: number): string => `step:${step}`,
  start: (call: string): string => `start:${call}`,
  result: (call: string): string => `result:${call}`,
  waiting: (wait: Wait, id: string): string => `waiting:${wait}:${id}`,
  settled: (wait: Wait, id: string): string => `settled:${wait}:${id}`,
  /** A check of the input at `seq`, after `earlier` checks of it. SQL reads these names too. */
  checked: (seq: number, earlier: number): string => `guarded:${seq}:${earlier}`,
} as const;
