import { condition } from '@temporalio/workflow';
import type { ActInput, CallBrief, CallDone, CallOutcome, Spend, Thought } from '../src/protocol/control.js';
import type { Pending } from '../src/protocol/run.js';
import { describeCall } from './details.js';
import { freshGuard, observe } from './loop-guard.js';
import { perform } from './perform.js';
import type { Run } from './run.js';
import { runSubagent } from './subagent.js';

export interface OpenCall extends CallBrief {
  refused?: ActInput['refused'];
  state: 'ready' | 'acting' | 'delegated' | 'waiting' | 'done';
  /** What it last waited for. */
  awaits?: Pending['kind'];
  outcome?: CallDone;
}

/** Temporal allows a workflow 2,000 pending activities, and one reply could ask for more. */
const MAX_AT_ONCE = 100;

const isBusy = ({ state }: OpenCall): boolean => state === 'acting' || state === 'delegated';
const isSubagent = ({ concurrency }: OpenCall): boolean => concurrency !== undefined;

/** The calls whose results the loop has not yet taken account of. Each is driven on its own, in parallel. */
export class OpenCalls {
  private open: OpenCall[] = [];
  private reserve: Spend | undefined;
  private failure: { error: unknown } | undefined;

  constructor(private readonly run: Run) {}

  get all(): readonly OpenCall[] {
    return this.open;
  }

  get areAllWaiting(): boolean {
    return this.open.every(({ state }) => state === 'waiting' || state === 'done');
  }

  /** Debits a step's calls in order, starts them, and waits for them. */
  async make({ calls, reserve, outcomes }: Extract<Thought, { kind: 'calls' }>): Promise<void> {
    this.reserve = reserve;
    const batch = calls.map((call): OpenCall => ({ ...call, state: 'ready', refused: this.run.budget.admit(call) }));
    for (const [index, call] of batch.entries()) {
      const outcome = outcomes?.[index];
      if (outcome?.kind === 'done') this.complete(call, outcome);
    }
    this.resume(batch);
    if (!outcomes) this.run.show(`step ${this.run.step - 1}, calling tools`);
    await this.settle(batch, () => this.run.mailbox.hasUnread);
  }

  resume(calls: OpenCall[]): void {
    this.open.push(...calls);
    for (const call of calls) {
      if (call.state === 'done') continue;
      this.drive(call).catch((error: unknown) => {
        this.failure ??= { error };
      });
    }
  }

  /** Waits for earlier steps' calls. Unless `toTheEnd`, a message cuts the wait short. */
  settleAll({ toTheEnd }: { toTheEnd: boolean }): Promise<void> {
    return this.settle(this.open, () => !toTheEnd && this.run.mailbox.hasUnread);
  }

  /** Like `condition`, but throws what has stopped a call. */
  async until(isMet: () => boolean): Promise<void> {
    if (!isMet()) await condition(() => this.failure !== undefined || isMet());
    if (this.failure) throw this.failure.error;
  }

  snapshot(): OpenCall[] {
    return this.open.map((call) => (call.state === 'done' ? call : { ...call, state: 'ready' }));
  }

  /** Waits until these calls are done, or are all idle while there is something else to do. */
  private async settle(calls: OpenCall[], isWanted: () => boolean): Promise<void> {
    const areDone = (): boolean => calls.every(({ state }) => state === 'done');
    const areIdle = (): boolean =>
      calls.every((call) => call.state !== 'acting' && !(call.state === 'ready' && this.hasRoom(call)));
    for (;;) {
      await this.until(areIdle);
      if (areDone() || isWanted()) break;
      this.run.show('waiting');
      await this.run.budget.offTheClock(this.until(() => areDone() || isWanted() || !areIdle()));
    }
    this.observeDone();
  }

  /** In the order they were asked for, so that the guard does not depend on which was quickest. */
  private observeDone(): void {
    const { run } = this;
    for (const { tool, outcome } of this.open) {
      if (!outcome) continue;
      const { signature, failed, handoff, waited } = outcome;
      const observation = { tool, signature, failed: failed !== undefined, handedOff: handoff !== undefined };
      run.guard = waited ? freshGuard() : observe(run.guard, observation, run.settings.loopGuard);
      if (handoff) run.settings = handoff;
    }
    this.open = this.open.filter(({ outcome }) => !outcome);
  }

  private async drive(call: OpenCall): Promise<void> {
    const { mailbox } = this.run;
    for (;;) {
      // Several calls can be woken for one free place, so each looks again.
      while (!this.hasRoom(call)) await condition(() => this.hasRoom(call));
      const isWoken = mailbox.watch(call.id);
      const outcome = await this.advance(call);
      if (outcome.kind === 'done') return;
      this.announce(call, outcome.for);
      call.state = 'waiting';
      await condition(isWoken, outcome.timeoutMs);
      call.state = 'ready';
    }
  }

  /** Holds the call's share of the budget for as long as it, or its sub-agent, is at work. */
  private async advance(call: OpenCall): Promise<Exclude<CallOutcome, { kind: 'delegated' }>> {
    const { budget } = this.run;
    const { id, refused, quick } = call;
    const ready = this.open.filter((each) => each.state === 'ready' && !each.refused);
    const share = refused
      ? {}
      : isSubagent(call)
        ? budget.shareForSubagent(ready.filter(isSubagent).length, this.reserve)
        : budget.shareForTool(ready.length, this.reserve);
    call.state = 'acting';
    let release = budget.hold(share);

    const input = {
      id,
      refused,
      share: Object.keys(share).length ? share : undefined,
      until: budget.allowance()?.until,
    };
    const local = quick || refused !== undefined || isSubagent(call);
    let outcome = await perform('act', input, { summary: describeCall(call), local });
    if (outcome.kind === 'delegated') {
      release();
      release = budget.hold(outcome.share);
      call.state = 'delegated';
      await runSubagent(budget, outcome);
      call.state = 'acting';
      outcome = await perform('collect', { id }, { summary: `${describeCall(call)}: answer`, local: true });
    }
    if (outcome.kind === 'done') this.complete(call, outcome);
    release();
    return outcome;
  }

  private complete(call: OpenCall, outcome: CallDone): void {
    const { run } = this;
    const { tally, child, limit, plan } = outcome;
    run.budget.hear(tally);
    run.budget.spend('steps', child?.steps ?? 0);
    run.budget.spend('toolCalls', child?.toolCalls ?? 0);
    if (limit === 'cost') run.budget.noteRefusal(limit);
    run.plan = plan ?? run.plan;
    Object.assign(call, { state: 'done', outcome });
  }

  private announce(call: OpenCall, kind: Pending['kind']): void {
    if (call.awaits !== kind && kind !== 'sleep') this.run.announce({ id: call.id, kind });
    call.awaits = kind;
  }

  private hasRoom({ tool, concurrency = Infinity }: OpenCall): boolean {
    const busy = this.open.filter(isBusy);
    return busy.length < MAX_AT_ONCE && busy.filter((each) => each.tool === tool).length < concurrency;
  }
}
