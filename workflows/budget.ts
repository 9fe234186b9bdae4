import { type Limit, type Limits, mapLimits } from '../src/protocol/budget.js';
import type { ActInput, Allowance, ScheduledCall, Spend, UsageTotals } from '../src/protocol/control.js';

export interface BudgetState {
  limits: Limits;
  /** The limit on time that the run began with. */
  firstTimeLimit?: number;
  used: Record<Limit, number>;
  callsByTool: [tool: string, count: number][];
  /** The limit that has refused a call since the last extension. */
  refusedBy?: Limit;
}

/**
 * The fraction of its budget that a parent keeps from its sub-agents, to reply to messages meanwhile and to use their
 * answers.
 */
const PARENTS_PART = { steps: 0.1, toolCalls: 0.1, tokens: 0.2, cost: 0.2 };

export function newBudget(limits: Limits): BudgetState {
  return {
    limits,
    firstTimeLimit: limits.time,
    used: { steps: 0, toolCalls: 0, tokens: 0, cost: 0, time: 0 },
    callsByTool: [],
  };
}

/** A run's limits and what it has used. It decides what fits before anything is scheduled. */
export class Budget {
  /** The shares of the calls and sub-agents that are in progress. */
  private readonly reserved = new Set<Limits>();
  private clockStart: number | undefined = Date.now();

  constructor(private readonly state: BudgetState) {}

  get limits(): Limits {
    return this.state.limits;
  }

  used(limit: Limit): number {
    const running = limit === 'time' && this.clockStart !== undefined ? Date.now() - this.clockStart : 0;
    return this.state.used[limit] + running;
  }

  /**
   * A sub-agent's working time. It excludes waits for quotas and rate limits, which are the only thing that raises its
   * time limit.
   */
  get workedMs(): number {
    const { limits, firstTimeLimit = limits.time } = this.state;
    return this.used('time') - ((limits.time ?? 0) - (firstTimeLimit ?? 0));
  }

  left(limit: Limit): number {
    return this.ceiling(limit) - this.used(limit);
  }

  /** The limit that rules out another step. Whether tokens and money suffice depends on the request's size. */
  reached(): Limit | undefined {
    const { refusedBy } = this.state;
    if (refusedBy === 'cost' || (refusedBy === 'toolCalls' && this.left(refusedBy) <= 0)) return refusedBy;
    return (['steps', 'time'] as const).find((limit) => this.left(limit) <= 0);
  }

  allowance(): Allowance | undefined {
    const { tokens, cost, time } = mapLimits((limit) => (limit === 'time' ? this.left(limit) : this.ceiling(limit)));
    if ((tokens ?? cost ?? time) === undefined) return undefined;
    return { tokens, cost, until: time === undefined ? undefined : Date.now() + time };
  }

  /** Applies what the journal has charged, and any extension. */
  syncUsage({ tokens, cost, limits }: UsageTotals): void {
    const { used } = this.state;
    used.tokens = Math.max(used.tokens, tokens);
    used.cost = Math.max(used.cost, cost);
    if (!limits) return;
    const { refusedBy, limits: before } = this.state;
    this.state.limits = mapLimits((limit) => Math.max(before[limit] ?? Infinity, limits[limit] ?? 0));
    if (refusedBy && this.state.limits[refusedBy] !== before[refusedBy]) this.state.refusedBy = undefined;
  }

  spend(limit: Limit, amount: number): void {
    this.state.used[limit] += amount;
  }

  recordRefusal(limit: Limit): void {
    this.state.refusedBy = limit;
  }

  /** Debits one call, or says which limit refuses it. A call refused by its tool's own limit still counts. */
  admit({ tool, maxCalls, wasRefused }: ScheduledCall): ActInput['refused'] {
    if (this.left('toolCalls') <= 0) {
      this.recordRefusal('toolCalls');
      return 'toolCalls';
    }
    if (wasRefused) return 'toolCalls';
    this.spend('toolCalls', 1);
    if (maxCalls === undefined) return undefined;
    const counts = new Map(this.state.callsByTool);
    const count = (counts.get(tool) ?? 0) + 1;
    this.state.callsByTool = [...counts.set(tool, count)];
    return count > maxCalls ? 'maxCalls' : undefined;
  }

  /** A tool's equal share of the remaining money, for `call.charge()`. */
  shareForTool(sharers: number, reserve: Spend | undefined): Limits {
    return mapLimits((limit) =>
      limit === 'cost' ? Math.max(0, this.left(limit) - (reserve?.cost ?? 0)) / sharers : Infinity,
    );
  }

  /** A sub-agent's equal share of the remaining budget, after what the parent needs to continue. */
  shareForSubagent(sharers: number, reserve: Spend | undefined): Limits {
    return mapLimits((limit) => {
      const left = Math.max(0, this.left(limit));
      if (limit === 'time' || left === Infinity) return left;
      const part = left * PARENTS_PART[limit];
      if (limit === 'toolCalls') return Math.ceil((left - Math.floor(part)) / sharers);
      if (limit === 'steps') return Math.ceil(Math.max(0, left - Math.max(1, Math.floor(part))) / sharers);
      const share = Math.max(0, left - Math.max(part, 2 * (reserve?.[limit] ?? 0))) / sharers;
      return limit === 'tokens' ? Math.floor(share) : share;
    });
  }

  /** Sets a share aside until the returned function is called. */
  reserve(share: Limits): () => void {
    this.reserved.add(share);
    return () => this.reserved.delete(share);
  }

  async pauseClockDuring(wait: Promise<unknown>): Promise<void> {
    this.state.used.time = this.used('time');
    this.clockStart = undefined;
    try {
      await wait;
    } finally {
      this.clockStart = Date.now();
    }
  }

  /** Sub-agents work while their parent's clock is stopped, and in parallel, so the longest of them counts. */
  workedUntil(time: number): void {
    this.spend('time', Math.max(0, time - this.used('time')));
  }

  snapshot(): BudgetState {
    return { ...this.state, used: { ...this.state.used, time: this.used('time') } };
  }

  private ceiling(limit: Limit): number {
    let ceiling = this.state.limits[limit] ?? Infinity;
    if (limit !== 'time') for (const share of this.reserved) ceiling -= share[limit] ?? 0;
    return ceiling;
  }
}
