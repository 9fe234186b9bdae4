// Translates a run's events to UI messages, for both streams, which send the changes, and reloads, which get the whole
// result.

import { asText, type Part, partsOf, textParts } from '../../protocol/content.js';
import type { RunEvent } from '../../protocol/events.js';
import { callOfWait } from '../../protocol/ids.js';
import { isForUser, type Pending, type RunResult } from '../../protocol/run.js';
import type { FileChanges } from '../../protocol/workspace.js';
import { redactEvent, type StreamedEvent } from '../redact.js';
import { toolPartOf, type UiCall } from './ui-call.js';
import {
  type ChatData,
  type DataPart,
  replyIdOf,
  toolCallIdOf,
  type UiReply,
  type UiStep,
  waitingPartIdOf,
} from './ui-message.js';

export interface UiOptions {
  /**
   * In a chat, each user message has its own reply, and the reader is asked only for decisions that they may make.
   * Otherwise a run is one message, for an application that handles approvals on its server.
   */
  isChat: boolean;
  toolData: boolean;
  reasoning: boolean;
}

const SOMEONE_ELSE_DECIDES = 'Waiting for someone else to decide.';

/** The root run's call that a pending item belongs to. */
const rootCallOf = (pendingId: string): string => callOfWait(pendingId.split('~')[0] as string);

function questionTextOf({ input }: Pending): string {
  const { problem, question = asText(input ?? ''), url } = Object(input);
  return [problem, question, url].filter(Boolean).join('\n\n');
}

export class UiRun {
  readonly replies: UiReply[] = [];
  result: RunResult | undefined;
  /** The step that the model is writing, and the last one that it finished. */
  private draft: UiStep | undefined;
  private lastStep: { step: UiStep; calls: string[] } | undefined;
  /** The `seq` of a message that the model has yet to reply to. */
  private unread: number | undefined;
  private readonly openCalls = new Map<string, UiCall>();
  /** Sub-agents' calls that the user is asked to approve or run, by their pending ids. */
  private readonly nestedCalls = new Map<string, UiCall>();
  private readonly waits = new Map<string, { pending: Pending; data: ChatData['pending']; step: UiStep }>();

  constructor(
    private readonly runId: string,
    private readonly options: UiOptions,
  ) {}

  get reply(): UiReply {
    return this.replies.at(-1) as UiReply;
  }

  /** Whether nothing more will happen until a person, or their browser, acts. */
  get needsPerson(): boolean {
    const waits = [...this.waits.values()].map(({ pending }) => pending);
    if (waits.some(({ kind }) => kind === 'budget')) return true;
    const lastCalls = this.lastStep?.calls ?? [];
    const isModelNext =
      this.unread !== undefined || (lastCalls.length > 0 && !lastCalls.some((id) => this.openCalls.has(id)));
    const blocked = new Set(
      waits.filter((each) => each.kind === 'approval' || isForUser(each)).map(({ id }) => rootCallOf(id)),
    );
    return !isModelNext && blocked.size > 0 && [...this.openCalls.keys()].every((id) => blocked.has(id));
  }

  /** Returns the event as this reader may see it. */
  apply(whole: RunEvent): StreamedEvent {
    const { toolData, reasoning } = this.options;
    const event = (toolData ? whole : redactEvent(whole)) as StreamedEvent;
    this.applyToText(event);
    this.applyToCalls(event);
    if (reasoning && whole.type === 'reasoning.delta') this.editDraft().reasoning += whole.text;
    if (reasoning && whole.type === 'step.finished' && this.lastStep)
      this.lastStep.step.reasoning = whole.reasoning ?? '';
    if (this.replies.length && !this.result)
      this.reply.metadata.status = this.waits.size && this.needsPerson ? 'waiting' : 'running';
    return event;
  }

  /** For a run whose later events were rewound: nothing that it left open is still in progress. */
  cut(): void {
    for (const id of this.openCalls.keys()) this.finishCall(id, { status: 'cancelled' });
    this.closeWaits(() => true, 'closed');
    this.reply.metadata.status = 'cancelled';
  }

  private applyToText(event: StreamedEvent): void {
    switch (event.type) {
      case 'run.started':
        this.startReply(event.messageId ?? this.runId, event.task);
        break;
      case 'message.received':
        this.unread = Math.floor(event.seq);
        if (this.options.isChat)
          this.startReply(event.messageId ?? `${this.runId}~message~${this.unread}`, event.content);
        break;
      case 'text.delta':
        this.editDraft().text += event.text;
        break;
      case 'text.reset':
        if (this.draft) Object.assign(this.editDraft(), { text: '', reasoning: '' });
        break;
      case 'step.finished':
        if (event.saw >= (this.unread ?? 0)) this.unread = undefined;
        this.finishStep(event);
        break;
      case 'model.finished':
        if (event.purpose === 'closing') this.finishStep({ text: event.text ?? '', calls: [] });
        break;
      case 'answer.checked':
        if (event.accepted || !this.lastStep) break;
        if (this.options.isChat) this.lastStep.step.text = '';
        this.setPart(this.lastStep.step, { type: 'data-refused', id: String(event.step), data: { step: event.step } });
        break;
      case 'run.finished':
        this.finish(event.result);
    }
  }

  private applyToCalls(event: StreamedEvent): void {
    switch (event.type) {
      case 'call.started':
        this.updateCall(this.openCalls.get(event.id), { input: event.input ?? {} });
        break;
      case 'call.progress':
        if (event.data !== undefined) this.updateCall(this.openCalls.get(event.id), { progress: event.data });
        break;
      case 'call.finished':
        this.finishCall(event.id, { status: event.status, output: event.output });
        if (event.files) this.showFiles(event.files);
        break;
      case 'run.waiting':
        this.wait(event.pending);
        break;
      case 'pending.settled':
        this.settle(event);
        break;
      case 'budget.extended':
        this.closeWaits(({ kind }) => kind === 'budget', 'resolved');
    }
  }

  private startReply(messageId: string, content: string | Part[]): void {
    this.endDraft();
    this.replies.push({
      id: replyIdOf(this.runId, this.replies.length),
      prompt: { id: messageId, content: typeof content === 'string' ? textParts(content) : content },
      metadata: { runId: this.runId, status: 'running' },
      steps: [],
    });
  }

  private addStep(fields: Partial<UiStep> = {}): UiStep {
    // A client accepts a call's input only until the next step starts.
    for (const call of this.openCalls.values()) if (call.input === undefined) this.updateCall(call, { input: {} });
    const step = { reasoning: '', text: '', isDone: true, parts: new Map(), revision: 0, ...fields };
    this.reply.steps.push(step);
    return step;
  }

  private currentStep(): UiStep {
    return this.reply.steps.at(-1) ?? this.addStep();
  }

  private editDraft(): UiStep {
    this.draft ??= this.addStep({ isDone: false });
    this.draft.revision++;
    return this.draft;
  }

  private endDraft(): void {
    if (this.draft) this.editDraft().isDone = true;
    this.draft = undefined;
  }

  private finishStep({
    text,
    calls,
    sources = [],
    omitted,
  }: Pick<StreamedEvent<'step.finished'>, 'text' | 'calls' | 'sources' | 'omitted'>): void {
    const step = Object.assign(this.editDraft(), { text });
    this.endDraft();
    this.lastStep = { step, calls: calls.map(({ id }) => id) };
    if (omitted)
      this.setPart(step, {
        type: 'data-omitted',
        id: `${this.runId}:${this.reply.steps.length}`,
        data: { notes: omitted },
      });
    for (const { url, title } of sources) step.parts.set(url, { type: 'source-url', sourceId: url, url, title });
    for (const { id, tool, input } of calls) {
      const call = { toolCallId: toolCallIdOf(this.runId, id), tool, step, input };
      this.openCalls.set(id, call);
      this.updateCall(call, {});
    }
  }

  private updateCall(call: UiCall | undefined, change: Partial<UiCall>): void {
    if (!call) return;
    Object.assign(call, change);
    call.step.parts.set(call.toolCallId, toolPartOf(call, this.options.isChat));
    call.step.revision++;
  }

  private setPart(step: UiStep, part: DataPart): void {
    step.parts.set(`${part.type}:${part.id}`, part);
    step.revision++;
  }

  /** A reply has one part for each file that it wrote, which later changes to that file update. */
  private showFiles({ written, removed }: FileChanges): void {
    const { runId, reply } = this;
    const idOf = (path: string): string => `${reply.id}:${path}`;
    const stepWith = (path: string): UiStep | undefined =>
      reply.steps.find(({ parts }) => parts.has(`data-file:${idOf(path)}`));
    for (const { path, size } of written) {
      this.setPart(stepWith(path) ?? this.currentStep(), {
        type: 'data-file',
        id: idOf(path),
        data: { runId, path, size },
      });
    }
    for (const path of removed) {
      const step = stepWith(path);
      if (step)
        this.setPart(step, { type: 'data-file', id: idOf(path), data: { runId, path, size: 0, removed: true } });
    }
  }

  private finishCall(id: string, result: UiCall['result']): void {
    // No wait outlives the call that it belongs to.
    this.closeWaits((pending) => pending.kind !== 'budget' && rootCallOf(pending.id) === id, 'closed');
    this.updateCall(this.openCalls.get(id), { result });
    this.openCalls.delete(id);
  }

  private wait(pending: Pending): void {
    const { isChat } = this.options;
    const { id, kind, input, client } = pending;
    const call = this.callThatWaits(pending);
    const isAsked = kind === 'approval' && (!isChat || isForUser(pending));
    const change: Partial<UiCall> = isAsked
      ? { approval: { id: isChat ? toolCallIdOf(this.runId, id) : id } }
      : { waitsFor: client && isChat ? 'browser' : 'other', progress: undefined };
    this.updateCall(call, { ...change, input: input ?? call?.input ?? {} });
    if (id.includes('~'))
      this.updateCall(this.openCalls.get(rootCallOf(id)), { waitsFor: 'other', progress: undefined });

    const step = this.currentStep();
    // As text, a question shows in a page that knows nothing of data parts.
    if (isChat && kind === 'question')
      step.parts.set(`question:${id}`, { type: 'text', text: questionTextOf(pending), state: 'done' });
    const isOthers = (kind === 'approval' || kind === 'budget') && !isAsked && isChat;
    const data = isOthers ? ({ ...pending, approver: 'operator', message: SOMEONE_ELSE_DECIDES } as const) : pending;
    this.waits.set(id, { pending, data, step });
    this.setPart(step, { type: 'data-pending', id, data });
  }

  /** The AI SDK's client acts on the last step of the last message, so a call that needs it gets a part there. */
  private callThatWaits(pending: Pending): UiCall | undefined {
    const id = callOfWait(pending.id);
    const call = pending.kind === 'budget' ? undefined : this.openCalls.get(id);
    const needsPart = this.options.isChat && isForUser(pending) && pending.kind !== 'question';
    const isInReach = pending.client
      ? call?.step === this.reply.steps.at(-1)
      : this.reply.steps.some((step) => step === call?.step);
    if (!needsPart || (call && isInReach)) return call;
    const step = this.addStep();
    if (call) {
      call.step.parts.delete(call.toolCallId);
      return Object.assign(call, { step });
    }
    const nested = { toolCallId: waitingPartIdOf(this.runId, pending), tool: pending.tool ?? '', step };
    this.nestedCalls.set(pending.id, nested);
    return nested;
  }

  private settle(event: StreamedEvent<'pending.settled'>): void {
    const { id, outcome, messageId } = event;
    const { output, reason } = event as NonNullable<UiCall['answer']>;
    const call = this.nestedCalls.get(id) ?? this.openCalls.get(callOfWait(id));
    const isApproval = call?.approval && call.approval.approved === undefined;
    const approval = isApproval
      ? { approval: { ...call.approval, approved: outcome === 'approved', reason } as UiCall['approval'] }
      : {};
    this.updateCall(call, { ...approval, waitsFor: undefined, answer: isApproval ? undefined : { output, reason } });
    this.closeWaits((pending) => pending.id === id, outcome);
    if (id.includes('~')) this.updateCall(this.openCalls.get(rootCallOf(id)), { waitsFor: undefined });
    if (this.options.isChat && messageId && output !== undefined) this.startReply(messageId, partsOf(output));
  }

  private closeWaits(
    matches: (pending: Pending) => boolean,
    outcome: NonNullable<ChatData['pending']['outcome']>,
  ): void {
    for (const [id, { pending, data, step }] of this.waits) {
      if (!matches(pending)) continue;
      this.waits.delete(id);
      this.setPart(step, { type: 'data-pending', id, data: { ...data, message: undefined, outcome } });
      // A sub-agent's results are not among these events, so its call's part ends with the user's answer.
      const status =
        outcome === 'approved' || outcome === 'resolved' ? 'ok' : outcome === 'closed' ? 'cancelled' : 'rejected';
      this.updateCall(this.nestedCalls.get(id), { result: { status } });
      this.nestedCalls.delete(id);
    }
  }

  private finish(result: RunResult): void {
    const { status, reason, message, usage } = result;
    this.result = result;
    this.closeWaits(() => true, 'closed');
    this.endDraft();
    this.reply.metadata = { runId: this.runId, status, reason, usage };
    if (status === 'completed' || !this.options.isChat) return;
    this.setPart(this.currentStep(), {
      type: 'data-ended',
      id: this.runId,
      data: { status, reason, message },
    });
  }
}
