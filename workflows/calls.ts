import { condition, patched } from '@temporalio/workflow';
import type { Limits } from '../src/protocol/budget.js';
import type { ActInput, CallDone, CallOutcome, ScheduledCall, Spend, StepResult } from '../src/protocol/control.js';
import { LOCAL_ACT_PREFIX, MAX_SUBAGENTS_AT_ONCE } from '../src/protocol/control.js';
import type { Pending } from '../src/protocol/run.js';
import { runSubagent } from './child.js';
import { describeCall } from './details.js';
import { freshLoopGuard, observe } from './loop-guard.js';
import type { Run } from './run.js';

export interface OpenCall extends ScheduledCall {
  refused?: ActInput['refused'];
  /** A call goes from `ready` to `acting`, and from there to any other. One that is `waiting` becomes `ready` again. */
  state: 'ready' | 'acting' | 'delegated' | 'waiting' | 'done';
  /** What it last waited for. */
  awaits?: Pending['kind'];
  waitId?: string;
  outcome?: CallDone;
}

/** Temporal allows a workflow 2,000 pending activities, and one reply could ask for more. */
const MAX_AT_ONCE = 100;

const isSubagent = ({ concurrency }: OpenCall): boolean => concurrency !== undefined;

/** A sub-agent whose `concurrency` is above the usual limit gets what it asks for. */
function mayExceedLimit({ concurrency = 0 }: OpenCall, busy: number): boolean {
  return concurrency > MAX_AT_ONCE && busy < MAX_SUBAGENTS_AT_ONCE && patched('subagents-above-100');
}

/**
 * The calls whose results the loop has not yet taken account of. They start only while the loop waits here, and the
 * loop leaves only when none is acting, so a tool and a model call never spend the same part of the budget.
 */
export class OpenCalls {
  /** The calls of the last step that ran in its model call's activity, and so have none of their own. */
  ranWithStep: OpenCall[] = [];
  private reserve: Spend | undefined;
  private hasChanged = false;
  private failure: { error: unknown } | undefined;
  /** The calls that the loop is waiting for. */
  private awaited: readonly OpenCall[] = [];
  /** The calls whose last wait ended at its timer. One that then waits again has polled. */
  private readonly timedOut = new WeakSet<OpenCall>();
  private polls = 0;

  constructor(
    private readonly run: Run,
    private open: OpenCall[],
  ) {}

  get all(): readonly OpenCall[] {
    return this.open;
  }

  /** Debits a step's calls in order, and waits for them, or until they are all idle and there is a message to read. */
  async add({ calls, reserve, outcomes }: Extract<StepResult, { kind: 'calls' }>): Promise<void> {
    const { mailbox } = this.run;
    this.reserve = reserve;
    const batch = calls.map((call): OpenCall => ({ ...call, state: 'ready', refused: this.admit(call) }));
    for (const [index, call] of batch.entries()) {
      const outcome = outcomes?.[index];
      if (outcome?.kind === 'done') this.complete(call, outcome);
    }
    this.ranWithStep = batch.filter(({ outcome }) => outcome);
    this.open.push(...batch);
    this.awaited = batch;
    await this.workUntil(() => mailbox.hasUnread || batch.every(({ outcome }) => outcome));
  }

  /** Waits for every open call, or until they are all idle and `isWanted`. */
  waitForAll(isWanted: () => boolean = () => false): Promise<void> {
    this.awaited = this.open;
    return this.workUntil(() => isWanted() || this.open.every(({ outcome }) => outcome));
  }

  /** Goes on with a wait that a rollover interrupted. */
  resumeWait(ids: readonly string[]): Promise<void> {
    this.awaited = this.open.filter(({ id }) => ids.includes(id));
    return this.workUntil(() => this.run.mailbox.hasUnread || this.awaited.every(({ outcome }) => outcome));
  }

  /** Each is marked ready, so that a new history checks on the waiting calls again. */
  snapshot(): OpenCall[] {
    return this.open.map((call) => ({ ...call, state: 'ready' }));
  }

  /** Runs the calls until none is acting and `isEnough` returns true. Throws any error that stopped a call. */
  async workUntil(isEnough: () => boolean): Promise<void> {
    for (;;) {
      if (this.failure) throw this.failure.error;
      this.startReady();
      this.hasChanged = false;
      const isActing = this.open.some(({ state }) => state === 'acting');
      if (!isActing && isEnough()) return this.observeDone();
      // Each poll adds to the history as a step does, and a wait may outlast any number of them.
      if (this.polls >= this.run.settings.stepsPerHistory && this.run.isAtRest && patched('roll-over-while-polling')) {
        this.observeDone();
        return this.run.rollOver(this.awaited.map(({ id }) => id));
      }
      this.run.show(isActing ? 'calling tools' : 'waiting');
      if (isActing) await condition(() => this.hasChanged);
      else await this.run.budget.pauseClockDuring(condition(() => this.hasChanged || isEnough()));
    }
  }

  /** A 0.1.0 worker may have written this history, and it ignores `wasRefused`. */
  private admit(call: ScheduledCall): ActInput['refused'] {
    return this.run.budget.admit({ ...call, wasRefused: call.wasRefused && patched('was-refused') });
  }

  /** In the order they were asked for, each with an equal share of what those before it have left. */
  private startReady(): void {
    const { budget } = this.run;
    const busy = this.open.filter(({ state }) => state === 'acting' || state === 'delegated');
    const ready = this.open.filter(({ state }) => state === 'ready');
    let calls = ready.filter(({ refused }) => !refused).length;
    let subagents = ready.filter((call) => !call.refused && isSubagent(call)).length;
    for (const call of ready) {
      if (busy.length >= MAX_AT_ONCE && !mayExceedLimit(call, busy.length)) continue;
      if (call.concurrency && busy.filter(({ tool }) => tool === call.tool).length >= call.concurrency) continue;
      if (call.serial && busy.some(({ serial }) => serial)) continue;
      let share: Limits = {};
      if (!call.refused) {
        share = isSubagent(call)
          ? budget.shareForSubagent(subagents--, this.reserve)
          : budget.shareForTool(calls, this.reserve);
        calls--;
      }
      const isAlone = ready.length === 1 && busy.length === 0;
      busy.push(call);
      this.advance(call, { share, isAlone }).catch((error: unknown) => {
        this.failure ??= { error };
        this.hasChanged = true;
      });
    }
  }

  /** Takes a call to its result or its next wait. Its share is reserved for as long as it, or its sub-agent, is at work. */
  private async advance(call: OpenCall, { share, isAlone }: { share: Limits; isAlone: boolean }): Promise<void> {
    const { budget, mailbox } = this.run;
    const { id, refused, quick } = call;
    const isWoken = mailbox.watch(id);
    this.move(call, 'acting');
    let release = budget.reserve(share);

    const input = {
      id,
      refused,
      share: Object.keys(share).length ? share : undefined,
      until: budget.allowance()?.until,
    };
    const summary = describeCall(call);
    const local = quick || refused !== undefined || isSubagent(call);
    let outcome = await this.run.activity('act', input, { summary, local, localName: LOCAL_ACT_PREFIX + call.tool });
    if (outcome.kind === 'delegated') {
      release();
      release = budget.reserve(outcome.share);
      this.move(call, 'delegated');
      await runSubagent(budget, outcome);
      outcome = await this.run.activity('collect', { id }, { summary: `${summary}: answer`, local: true });
    }
    release();
    if (outcome.kind === 'waiting') return this.wait(call, outcome, isWoken);
    // A charge that exceeded its share in a parallel step may still fit when the call is made alone.
    if (outcome.limit === 'cost' && isAlone) budget.recordRefusal('cost');
    this.complete(call, outcome);
  }

  private async wait(
    call: OpenCall,
    wait: Extract<CallOutcome, { kind: 'waiting' }>,
    isWoken: () => boolean,
  ): Promise<void> {
    const isNew = call.awaits !== wait.for || (call.waitId !== wait.waitId && this.announcesRepeatOf(wait.for));
    if (isNew && wait.for !== 'sleep') this.run.notifyWaiting({ id: wait.waitId ?? call.id, kind: wait.for });
    call.awaits = wait.for;
    call.waitId = wait.waitId;
    if (this.timedOut.delete(call)) this.polls++;
    this.move(call, 'waiting');
    if (!(await condition(isWoken, wait.timeoutMs))) this.timedOut.add(call);
    this.move(call, 'ready');
  }

  /** A 0.1.0 worker may have written this history, and it calls no hook for an approval that is asked for again. */
  private announcesRepeatOf(kind: Pending['kind']): boolean {
    return kind !== 'approval' || (Boolean(this.run.settings.onWaiting) && patched('asked-again'));
  }

  private complete(call: OpenCall, outcome: CallDone): void {
    const { run } = this;
    const { tally, child, plan } = outcome;
    run.budget.syncUsage(tally);
    run.budget.spend('steps', child?.steps ?? 0);
    run.budget.spend('toolCalls', child?.toolCalls ?? 0);
    run.plan = plan ?? run.plan;
    call.outcome = outcome;
    this.move(call, 'done');
  }

  private move(call: OpenCall, state: OpenCall['state']): void {
    call.state = state;
    this.hasChanged = true;
  }

  /** In the order they were asked for, so that the loop guard does not depend on which was quickest. */
  private observeDone(): void {
    const { run } = this;
    for (const { tool, outcome } of this.open) {
      if (!outcome || outcome.limit === 'toolCalls') continue;
      const { signature, failed, handoff, waited } = outcome;
      const observation = { tool, signature, failed: failed !== undefined, handedOff: handoff !== undefined };
      run.loopGuard = waited ? freshLoopGuard() : observe(run.loopGuard, observation, run.settings.loopGuard);
      if (handoff) run.settings = handoff;
    }
    this.open = this.open.filter(({ outcome }) => !outcome);
  }
}
