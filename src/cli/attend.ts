// Stays with a run to its end: prints its progress, and asks for what it waits for.
import type { Interface } from 'node:readline/promises';
import type { Run } from '../client/index.js';
import type { RunEvent } from '../protocol/events.js';
import type { RunResult } from '../protocol/run.js';
import { reportError } from './exit.js';
import { remedyFor } from './format.js';
import type { Progress } from './progress.js';
import { askAbout, canAsk, openKeyboard } from './prompt.js';
import { stderr, styled } from './terminal.js';

interface Attendance {
  progress: Progress;
  signal: AbortSignal;
  /** Default: one that is open only while a question is. */
  keyboard?: Interface;
}

const GIVE_UP_MS = 30_000;
/** An earlier failure may have been followed by an attempt that is slow, but working. */
const STILL_FAILING_MS = 20_000;

/** Gives nothing if the signal aborts first. */
export async function attend(run: Run, attendance: Attendance): Promise<RunResult | undefined> {
  const { progress, signal } = attendance;
  const patience = new ProviderPatience(run);
  try {
    for await (const event of run.events({ signal })) {
      patience.note(event);
      if (event.type === 'run.finished') return patience.explain(event.result);
      progress.print(event);
      if (event.type === 'run.waiting') await offerToSettle(run, event, attendance);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    patience.stop();
  }
  return undefined;
}

async function offerToSettle(
  run: Run,
  event: RunEvent<'run.waiting'>,
  { keyboard, signal }: Attendance,
): Promise<void> {
  const { pending } = event;
  const { workflowId, pending: open } = await run.describe();
  if (!open.some(({ id }) => id === pending.id)) return;
  if (canAsk(pending)) {
    const asker = keyboard ?? openKeyboard();
    return askAbout(run, event, { keyboard: asker, signal }).finally(() => keyboard ?? asker.close());
  }
  const remedy = remedyFor(workflowId, pending);
  if (remedy) stderr.line(styled('dim', `  From another terminal: ${remedy}`));
}

/** A worker retries for as long as it takes, but a provider that has never answered is most likely a wrong address. */
class ProviderPatience {
  private readonly since = Date.now();
  private hasAnswered = false;
  private lastFailure = '';
  private timer: NodeJS.Timeout | undefined;
  private gaveUp = false;

  constructor(private readonly run: Run) {}

  note(event: RunEvent): void {
    if (event.type === 'step.finished' || event.type === 'model.finished' || event.type === 'text.delta') {
      this.hasAnswered = true;
      this.stop();
    }
    if (event.type !== 'model.failed' || this.hasAnswered || this.gaveUp) return;
    const waited = Date.now() - this.since;
    this.lastFailure = event.message;
    if (waited >= STILL_FAILING_MS) this.timer ??= setTimeout(() => this.giveUp(), Math.max(0, GIVE_UP_MS - waited));
  }

  explain(result: RunResult): RunResult {
    if (!this.gaveUp || result.status !== 'cancelled') return result;
    const message = `Gave up, since the provider has not answered in ${GIVE_UP_MS / 1000} s. ${this.lastFailure}`;
    return { ...result, reason: 'provider_unavailable', message };
  }

  stop(): void {
    clearTimeout(this.timer);
  }

  private giveUp(): void {
    this.gaveUp = true;
    this.run.cancel().catch(reportError);
  }
}
