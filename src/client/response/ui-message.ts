// The AI SDK's UI messages, as far as we write them. They are the same in versions 6 and 7.

import type { Part } from '../../protocol/content.js';
import type { Pending, Reason, RunResult, Status } from '../../protocol/run.js';
import type { Usage } from '../../protocol/usage.js';
import type { WorkspaceFile } from '../../protocol/workspace.js';

export interface ToolPart {
  type: `tool-${string}`;
  toolCallId: string;
  state:
    | 'input-streaming'
    | 'input-available'
    | 'approval-requested'
    | 'approval-responded'
    | 'output-available'
    | 'output-error'
    | 'output-denied';
  input?: unknown;
  output?: unknown;
  /** `output` is a report of progress. */
  preliminary?: true;
  errorText?: string;
  approval?: { id: string; approved?: boolean; reason?: string };
  /** False only while the browser is to run the tool, since that is when `onToolCall` must fire. */
  providerExecuted: boolean;
}

/** The `data` of each `data-` part, for `UIMessage<ChatMetadata, ChatData>`. */
export type ChatData = {
  /** A workspace file that the reply wrote. `removed` is set if the same reply later deleted it. */
  file: WorkspaceFile & { runId: string; removed?: true };
  /** Something that the run waits for. It gains an `outcome` once the wait is over. */
  pending: Omit<Pending, 'approver'> & {
    approver?: 'user' | 'operator';
    /** A message to show the user, if someone else must decide. */
    message?: string;
    outcome?: 'approved' | 'rejected' | 'resolved' | 'expired' | 'closed';
  };
  /** The step's answer was not accepted, and the model will try again. */
  refused: { step: number };
  /** Images, files or messages were left out of the step's request. The model read these notes in their place. */
  omitted: { notes: string[] };
  /** The run ended without an answer. */
  ended: Pick<RunResult, 'status' | 'reason' | 'message'>;
  /** Sent only to `onData`: a model call is being retried, or the run is held up. */
  held: { reason: Reason; message?: string };
};

export type DataPart = {
  [Name in keyof ChatData]: { type: `data-${Name}`; id: string; data: ChatData[Name] };
}[keyof ChatData];

export interface SourcePart {
  type: 'source-url';
  sourceId: string;
  url: string;
  title?: string;
}

export interface QuestionPart {
  type: 'text';
  text: string;
  state: 'done';
}

export type UiPart =
  | { type: 'step-start' }
  | { type: 'text' | 'reasoning'; text: string; state?: 'streaming' | 'done' }
  | { type: 'file'; mediaType: string; url: string; filename?: string }
  | ToolPart
  | DataPart
  | SourcePart;

/** The `metadata` of an assistant's message. */
export interface ChatMetadata {
  /** The id of the run that wrote the message. */
  runId: string;
  /** The run's current status. */
  status: Status;
  /** Why the run ended without an answer. */
  reason?: Reason;
  /** What the run used. Set once it has ended. */
  usage?: Usage;
}

export interface UiMessage {
  id: string;
  role: 'user' | 'assistant';
  metadata?: ChatMetadata;
  parts: UiPart[];
}

/** One step of an assistant's message. */
export interface UiStep {
  reasoning: string;
  text: string;
  /** Until it is done, its reasoning and text may grow or be discarded. */
  isDone: boolean;
  /** By id. A part that changes is replaced, never edited. */
  parts: Map<string, ToolPart | DataPart | SourcePart | QuestionPart>;
  /** Counts its changes. */
  revision: number;
}

/** An assistant's message, and the user's message that it follows. */
export interface UiReply {
  id: string;
  prompt: { id: string; content: Part[] };
  metadata: ChatMetadata;
  steps: UiStep[];
}

export function userMessageOf({ prompt }: UiReply): UiMessage {
  const parts = prompt.content.map((part): UiPart => {
    if (part.type === 'text') return part;
    const { mediaType, data, name } = part;
    return { type: 'file', mediaType, url: `data:${mediaType};base64,${data}`, filename: name };
  });
  return { id: prompt.id, role: 'user', parts };
}

export function assistantMessageOf({ id, metadata, steps }: UiReply): UiMessage {
  const parts = steps.flatMap((step): UiPart[] => {
    const state = step.isDone ? 'done' : 'streaming';
    const texts = (['reasoning', 'text'] as const).flatMap((type) =>
      step[type] ? ({ type, text: step[type], state } as const) : [],
    );
    return [{ type: 'step-start' }, ...texts, ...step.parts.values()];
  });
  return { id, role: 'assistant', metadata, parts };
}

/** A run's id is often that of the user's message, which a reply must not replace. Run ids never contain "~". */
export function replyIdOf(runId: string, index: number): string {
  return index ? `${runId}~reply~${index}` : `${runId}~reply`;
}

/** Call ids repeat from run to run of a chat. */
export function toolCallIdOf(runId: string, call: string): string {
  return `${runId}~${call}`;
}

/** The `toolCallId` of the part that answers a pending item. A sub-agent's call has one part for its approval, and one for the browser. */
export function waitingPartIdOf(runId: string, { id, client }: Pending): string {
  return toolCallIdOf(runId, client && id.includes('~') ? `${id}~client` : id);
}
