// A run as one assistant message in the Vercel AI SDK's UI message stream, version 1.
import type { RunResult } from '../../protocol/run.js';
import type { StreamedEvent } from '../redact.js';

export const UI_MESSAGE_HEADERS = { 'x-vercel-ai-ui-message-stream': 'v1' };

/** Documented, since clients act on it. */
const RESTARTED = 'The reply was restarted: read it again.';

type Chunk = { type: string } & Record<string, unknown>;

interface Settings {
  runId: string;
  /** Text before this `seq` is held back until its reply is whole, so that a replay leaves out failed attempts. */
  liveFrom: number;
}

export async function* uiMessageFrames(
  events: AsyncIterable<StreamedEvent>,
  { runId, liveFrom }: Settings,
): AsyncGenerator<string> {
  const frameOf = (chunk: Chunk): string => `data: ${JSON.stringify(chunk)}\n\n`;
  const message = new UiMessage(runId);
  // A run's id is often that of the user's message, which this one must not replace.
  yield frameOf({ type: 'start', messageId: `${runId}~reply`, messageMetadata: { runId } });
  for await (const event of events) {
    const chunks = [...message.follow(event), ...(event.seq >= liveFrom ? message.showText() : [])];
    const failure = chunks.findIndex(({ type }) => type === 'error');
    if (chunks.length) yield (failure < 0 ? chunks : chunks.slice(0, failure + 1)).map(frameOf).join('');
    if (failure >= 0) break;
  }
  yield 'data: [DONE]\n\n';
}

class UiMessage {
  /** The text of the attempt under way, and what the client has been sent of this reply's attempts. */
  private draft = '';
  private shown = '';
  private replies = 0;
  private isInStep = false;
  private readonly openCalls = new Set<string>();
  private readonly waits = new Map<string, object & { kind: string }>();

  constructor(private readonly runId: string) {}

  *follow(event: StreamedEvent): Generator<Chunk> {
    switch (event.type) {
      case 'text.delta':
        this.draft += event.text;
        return;
      case 'text.reset':
        this.draft = '';
        return;
      case 'step.finished':
        return yield* this.finishStep(event);
      case 'model.finished':
        if (event.purpose === 'closing') yield* this.finishStep({ text: event.text ?? '', calls: [] });
        return;
      case 'answer.checked':
        if (!event.accepted) yield { type: 'data-refused', data: { step: event.step } };
        return;
      case 'call.finished':
        return yield* this.finishCall(event);
      case 'run.waiting':
        return yield* this.wait(event);
      case 'pending.settled':
        return yield* this.settle((id) => id === event.id, event.outcome);
      case 'budget.extended':
        return yield* this.settle((id) => this.waits.get(id)?.kind === 'budget', 'resolved');
      case 'run.held':
      case 'model.failed':
        return yield { type: 'data-held', transient: true, data: { reason: event.reason, message: event.message } };
      case 'run.finished':
        return yield* this.finish(event.result);
    }
  }

  /** The protocol cannot take text back. A retry that says the same again carries on; any other must be read anew. */
  *showText(): Generator<Chunk> {
    const { draft, shown } = this;
    if (shown.startsWith(draft)) return;
    if (!draft.startsWith(shown)) return yield { type: 'error', errorText: RESTARTED };
    const id = String(this.replies);
    if (!shown) yield* [...this.startStep(), { type: 'text-start', id }];
    yield { type: 'text-delta', id, delta: draft.slice(shown.length) };
    this.shown = draft;
  }

  private *startStep(): Generator<Chunk> {
    if (this.isInStep) yield { type: 'finish-step' };
    yield { type: 'start-step' };
    this.isInStep = true;
  }

  private *finishStep({ text, calls }: Pick<StreamedEvent<'step.finished'>, 'text' | 'calls'>): Generator<Chunk> {
    if (!text.startsWith(this.shown)) return yield { type: 'error', errorText: RESTARTED };
    this.draft = text;
    yield* this.showText();
    yield* text ? [{ type: 'text-end', id: String(this.replies) }] : this.startStep();
    this.draft = '';
    this.shown = '';
    this.replies++;
    for (const { id, tool, input = {} } of calls) {
      this.openCalls.add(id);
      yield { type: 'tool-input-available', ...this.toolPart(id), toolName: tool, input };
    }
  }

  private *finishCall({ id, status, output = null }: StreamedEvent<'call.finished'>): Generator<Chunk> {
    // A sub-agent's items are settled in its own journal, and none outlives the call that made it.
    yield* this.settle((waiting) => waiting === id || waiting.startsWith(`${id}~`), 'closed');
    if (!this.openCalls.delete(id)) return;
    const part = this.toolPart(id);
    if (status === 'ok') yield { type: 'tool-output-available', ...part, output };
    else if (status === 'rejected') yield { type: 'tool-output-denied', toolCallId: part.toolCallId };
    else yield { type: 'tool-output-error', ...part, errorText: Object(output).message ?? status };
  }

  private *wait({ pending }: StreamedEvent<'run.waiting'>): Generator<Chunk> {
    const { id, kind } = pending;
    this.waits.set(id, pending);
    if (kind === 'approval' && this.openCalls.has(id)) {
      yield { type: 'tool-approval-request', approvalId: id, toolCallId: this.toolPart(id).toolCallId };
    }
    yield { type: 'data-pending', id, data: pending };
  }

  private *settle(matches: (id: string) => boolean, outcome: string): Generator<Chunk> {
    for (const [id, pending] of this.waits) {
      if (!matches(id)) continue;
      this.waits.delete(id);
      yield { type: 'data-pending', id, data: { ...pending, outcome } };
    }
  }

  private *finish({ status, reason, message, usage }: RunResult): Generator<Chunk> {
    yield* this.settle(() => true, 'closed');
    if (this.shown) yield { type: 'text-end', id: String(this.replies) };
    this.draft = '';
    if (this.isInStep) yield { type: 'finish-step' };
    const finishReason = status === 'completed' ? 'stop' : 'error';
    yield { type: 'finish', finishReason, messageMetadata: { status, reason, usage } };
    // The client stops reading at an error, so it comes last.
    if (status !== 'completed') yield { type: 'error', errorText: message };
  }

  /** Call ids repeat from run to run of a chat. `providerExecuted` keeps the client from running the tool itself. */
  private toolPart(id: string): { toolCallId: string; providerExecuted: true } {
    return { toolCallId: `${this.runId}~${id}`, providerExecuted: true };
  }
}
