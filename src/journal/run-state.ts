import { extendLimits, type Limits, tighterLimits } from '../protocol/budget.js';
import type { MediaPart } from '../protocol/content.js';
import { excerpt, type Json, type Part, partsOf, type Source, textOf } from '../protocol/content.js';
import type { CallCheck } from '../protocol/guards.js';
import {
  type Bodies,
  type Entry,
  type RequestedCall,
  type RunRequest,
  type RunSpan,
  type Setup,
  waitOf,
} from '../protocol/journal.js';
import type { PlanStep, Reason, RunResult } from '../protocol/run.js';
import { addUsage, NO_USAGE, type Usage } from '../protocol/usage.js';
import { BudgetRefusals } from './budget-refusals.js';
import { fingerprintOf } from './call-result.js';
import { callIdOf } from './calls.js';
import type { InputEntry } from './inputs.js';
import { StoredInputs } from './inputs.js';
import { LimitWaits } from './limit-waits.js';
import { WorkingTime } from './working-time.js';

export interface CallState extends RequestedCall {
  /** What the model had been told when it asked. A handoff in the same step does not change it. */
  setup: Setup;
  askedAt: Date;
  /** Counts the entries about this call, so that a decision can tell that it is out of date. */
  revision: number;
  waits: Partial<Record<'approval' | 'result', Bodies['run.waiting']>>;
  approval?: Bodies['pending.settled'];
  resolution?: Bodies['pending.settled'];
  /** Counts its approval too. */
  waitCount: number;
  /** Set once the tool has begun to run again after its latest wait. */
  resumed?: Bodies['call.resumed'];
  started?: Bodies['call.started'] & { at: Date };
  /** What its guards made of it. A call that passed and started at once has no such record. */
  check?: CallCheck;
  failedAttempts: number;
  /** Set for a write that failed, and is to be reconciled. */
  failedWrite?: Bodies['call.failed'];
  charged: number;
  result?: Omit<Bodies['call.finished'], 'output'> & {
    seq: number;
    excerpt: string;
    /** How many different writes had succeeded in the run by then, this call included. */
    writesSoFar: number;
  };
}

export interface StepState extends Pick<Bodies['step.finished'], 'saw' | 'proposed' | 'stop'> {
  seq: number;
  calls: CallState[];
  /** The `seq` of the last message that the model had read by this step. */
  lastReadMessage?: number;
  checked?: Bodies['answer.checked'];
}

export interface JobState {
  /** The charge for an attempt that has started and not ended. */
  estimate?: Partial<Usage>;
  /** The model of that attempt. */
  model?: string;
  failures: Bodies['model.failed'][];
  done?: boolean;
  /** For a call that is not a step. */
  reply?: Pick<Bodies['model.finished'], 'text' | 'finish'>;
}

const EXCERPT_LENGTH = 100;

/** A run's state, folded from its journal. The transcript is kept separately. */
export class RunState {
  request!: RunRequest;
  /** The current agent's setup. In a fork that has not begun, it is the original's. */
  setup: Setup | undefined;
  /** Known once the run has begun. */
  limits: Limits | undefined;
  /** Set if the run is traced. */
  span: RunSpan | undefined;
  extensions: Limits[] = [];
  usage: Usage = NO_USAGE;
  firstStep = 1;
  lastStep = 0;
  lastText = '';
  closingText: string | undefined;
  /** The text of a reply that was still being written when the run was stopped. */
  interruptedText: string | undefined;
  /** What did not fit in the limit on tokens or cost, and how much it needed. */
  shortfall: string | undefined;
  forked = false;
  plan: PlanStep[] | undefined;
  /** The step in which the plan was first written. */
  plannedAt: number | undefined;
  /** The agent whose plan it is. One that takes the run over makes its own. */
  planner: string | undefined;
  refusedAnswers: string[] = [];
  held: { reason: Reason; message: string; since: Date } | undefined;
  readonly limitWaits = new LimitWaits();
  readonly refusals = new BudgetRefusals();
  workingTime = new WorkingTime();
  /** A 0.1.0 worker has journaled text for a model call that has not ended. */
  streamed = false;
  /** The `seq` of the last message or result: something that the model must read before it may answer. */
  lastInputSeq = 0;
  unread: { seq: number; content: Part[] }[] = [];
  result: RunResult | undefined;
  /** The images and files of the task and of each message, by the name of their entry. */
  readonly attachments = new Map<string, MediaPart[]>();
  /** The message of the guard that blocked the task or an answer. */
  blockedBecause: string | undefined;
  readonly inputs = new StoredInputs();
  /** Every agent that has had the run. */
  readonly agentNames = new Set<string>();
  readonly steps = new Map<number, StepState>();
  /** The web pages that the provider has cited, with repeats. */
  readonly sources: Source[] = [];
  /** The notes that stood for what the steps' requests left out. */
  readonly omitted: string[] = [];
  /** Which agent took over, by step. */
  readonly handoffs = new Map<number, string>();
  readonly calls = new Map<string, CallState>();
  readonly openCalls = new Set<CallState>();
  /** How many attempts were lost with their workers, by the name of their claim. */
  readonly crashes = new Map<string, number>();
  readonly jobs = new Map<string, JobState>();
  /** The cap on a reply that each model turned out to need, by slot. */
  readonly outputCaps = new Map<string, number>();
  /** Failures in a row, by model slot. */
  readonly modelFailures = new Map<string, { count: number; at: number; retryAfterMs?: number }>();
  /** By fingerprint, the `idempotent` calls that may have taken effect without saying so: the id that their key is made from. */
  readonly keysInDoubt = new Map<string, string>();
  /** The fingerprints of the calls that changed something, whether they are declared `write` or `idempotent`. */
  private readonly writes = new Set<string>();

  job(name: string): JobState {
    const job = this.jobs.get(name) ?? { failures: [] };
    this.jobs.set(name, job);
    return job;
  }

  apply(entry: Entry): void {
    if ('usage' in entry.body) this.usage = addUsage(this.usage, entry.body.usage);
    this.applyToRun(entry);
    this.applyToModelCalls(entry);
    this.applyToToolCalls(entry);
    this.refusals.apply(entry, this.lastStep);
    if (this.limits) this.workingTime.apply(entry, this.callOf(entry));
    if (this.limitWaits.apply(entry, this.openCalls) && entry.type !== 'model.failed') this.held = undefined;
    const rewritten = this.inputs.apply(entry);
    if (rewritten) this.applyRewrite(rewritten);
  }

  private applyRewrite(entry: InputEntry): void {
    const { type, name, body, seq } = entry;
    this.attachments.delete(name);
    if (type === 'run.started') this.applyToRun(entry);
    else if (type === 'pending.settled') this.applyToToolCalls(entry);
    else if (type === 'message.received') {
      this.addAttachments(name, body.content);
      this.unread = this.unread.map((message) => (message.seq === seq ? { seq, content: body.content } : message));
    }
  }

  private applyToRun({ type, body, name, seq, step, at }: Entry): void {
    switch (type) {
      case 'run.started':
        this.request = body.request;
        this.addAttachments(name, body.request.task);
        break;
      case 'run.forked':
        // The earlier entries belong to the original run, which also paid for them.
        Object.assign(this, { forked: true, usage: NO_USAGE, limits: undefined, refusedAnswers: [], lastText: '' });
        this.firstStep = body.step + 1;
        this.span = undefined;
        this.workingTime = new WorkingTime();
        break;
      case 'agent.started':
        this.setup = body;
        this.agentNames.add(body.agent);
        this.span ??= body.span;
        if (name.startsWith('handoff:')) this.handoffs.set(step ?? 0, body.agent);
        this.limits ??= limitsOf(this.request, body, this.extensions);
        this.held = undefined;
        break;
      case 'budget.extended':
        this.extensions.push(body.extra);
        this.limits &&= extendLimits(this.limits, body.extra);
        break;
      case 'run.held':
        this.held = { ...body, since: at };
        if (body.claim) this.crashes.set(body.claim, (this.crashes.get(body.claim) ?? 0) + 1);
        break;
      case 'message.received':
        this.unread.push({ seq, content: body.content });
        this.addAttachments(name, body.content);
        this.lastInputSeq = seq;
        break;
      case 'plan.updated':
        this.plan = body.plan;
        this.plannedAt ??= step;
        this.planner = body.agent;
        break;
      case 'answer.checked':
        (this.steps.get(step ?? 0) as StepState).checked = body;
        if (body.byVerify && body.feedback !== undefined) this.refusedAnswers.push(body.feedback);
        break;
      case 'guard.acted':
        if (body.verdict === 'block' && /^(request|step:\d+)$/.test(body.subject)) this.blockedBecause = body.reason;
        break;
      case 'run.finished':
        this.result = body.result;
    }
  }

  /** What was wrong with each of the answers that broke the schema in a row, up to this step. The latest is first. */
  invalidAnswersUpTo(step: number): string[] {
    const problems: string[] = [];
    for (;;) {
      const checked = this.steps.get(step - problems.length)?.checked;
      if (checked?.byVerify !== false) return problems;
      problems.push(checked.feedback ?? '');
    }
  }

  private addAttachments(name: string, content: Part[]): void {
    const parts = content.filter((part) => part.type !== 'text');
    if (parts.length) this.attachments.set(name, parts);
  }

  private applyToModelCalls(entry: Entry): void {
    const { type, body, name, at } = entry;
    switch (type) {
      case 'text.delta':
      case 'text.reset':
        this.streamed = type === 'text.delta';
        break;
      case 'model.started':
        Object.assign(this.job(body.job), { estimate: body.estimate, model: body.model });
        break;
      case 'model.failed':
        this.job(body.job).estimate = undefined;
        this.job(body.job).failures.push(body);
        if (body.slot && body.reason !== 'context_overflow' && !body.retry) {
          const count = (this.modelFailures.get(body.slot)?.count ?? 0) + 1;
          this.modelFailures.set(body.slot, { count, at: at.getTime(), retryAfterMs: body.retryAfterMs });
        }
        this.interruptedText = body.partial;
        if ((body.reason === 'tokens' || body.reason === 'cost') && body.job !== 'closing')
          this.shortfall = body.message;
        // An attempt that we stopped ourselves is no reason to report the run as held up.
        if (body.slot) this.held = { reason: body.reason, message: body.message, since: at };
        break;
      case 'model.finished':
      case 'step.finished':
        this.jobs.set(name, { failures: [], done: true });
        this.modelFailures.delete(body.slot);
        if (type === 'step.finished' && body.cap) this.outputCaps.set(body.slot, body.cap);
        this.held = undefined;
        this.streamed = false;
        if (type === 'step.finished') this.addStep(entry);
        else if (body.purpose === 'closing') this.closingText = body.text;
        else if (body.purpose === 'critique') this.job(name).reply = body;
        else if (body.call) (this.calls.get(body.call) as CallState).charged += body.usage.cost ?? 0;
    }
  }

  private addStep({ body, step = 0, seq, at }: Entry<'step.finished'>): void {
    const setup = this.setup as Setup;
    if (body.sources) this.sources.push(...body.sources);
    if (body.omitted) this.omitted.push(...body.omitted);
    const calls = body.calls.map((call) => ({
      ...call,
      setup,
      askedAt: at,
      revision: 0,
      waits: {},
      waitCount: 0,
      failedAttempts: 0,
      charged: 0,
    }));
    for (const call of calls) {
      this.calls.set(call.id, call);
      this.openCalls.add(call);
    }
    const lastReadMessage =
      this.unread.findLast((message) => message.seq <= body.saw)?.seq ?? this.steps.get(this.lastStep)?.lastReadMessage;
    this.steps.set(step, { seq, calls, lastReadMessage, saw: body.saw, proposed: body.proposed, stop: body.stop });
    this.lastStep = step;
    this.shortfall =
      body.stop?.status === 'exhausted'
        ? `The last reply needed more than the ${body.usage.outputTokens} tokens that it could afford.`
        : undefined;
    this.lastText = body.text;
    this.unread = this.unread.filter((message) => message.seq > body.saw);
  }

  private callOf(entry: Entry): CallState | undefined {
    return this.calls.get(callIdOf(entry) ?? '');
  }

  private applyToToolCalls(entry: Entry): void {
    const { type, body, name, seq, at } = entry;
    const call = this.callOf(entry);
    if (!call) return;
    call.revision++;
    switch (type) {
      case 'run.waiting':
        call.waits[waitOf(body.pending.kind) as 'approval' | 'result'] = body;
        call.waitCount++;
        if (body.pending.kind === 'approval') call.approval = undefined;
        // These belonged to the call's previous wait.
        if (body.pending.id !== call.id) call.resolution = call.resumed = undefined;
        break;
      case 'pending.settled':
        if (name.startsWith('settled:approval:')) call.approval = body;
        else if (body.id === (call.waits.result?.pending.id ?? call.id)) call.resolution = body;
        break;
      case 'call.resumed':
        call.resumed = body;
        break;
      case 'call.started':
        call.started = { ...body, at };
        if (body.repeats) this.keysInDoubt.delete(fingerprintOf(body.tool, body.input));
        break;
      case 'call.failed':
        call.failedAttempts++;
        if (body.deadline !== undefined) call.failedWrite = body;
        break;
      case 'guard.checked':
        call.check = body as CallCheck;
        break;
      case 'call.charged':
        call.charged += body.usage.cost ?? 0;
        break;
      case 'call.finished': {
        const { output, ...result } = body;
        const isWrite = call.started !== undefined && call.started.effect !== 'read';
        if (isWrite && body.status === 'ok') this.writes.add(fingerprintOf(call.tool, call.started?.input));
        if (call.started && body.inDoubt) {
          this.keysInDoubt.set(fingerprintOf(call.tool, call.started.input), call.started.repeats ?? call.id);
        }
        const writesSoFar = this.writes.size;
        call.result = { ...result, seq, writesSoFar, excerpt: excerptOf(output) };
        this.openCalls.delete(call);
        this.lastInputSeq = seq;
        this.held = undefined;
      }
    }
  }
}

export function limitsOf(request: RunRequest, setup: Pick<Setup, 'budget'>, extensions: Limits[]): Limits {
  return extensions.reduce(extendLimits, tighterLimits({ ...setup.budget, ...request.budget }, request.parent?.share));
}

/** A copy, because a slice of a string keeps the whole string in memory. */
function excerptOf(output: Json): string {
  return Buffer.from(excerpt(textOf(partsOf(output)), EXCERPT_LENGTH)).toString();
}
