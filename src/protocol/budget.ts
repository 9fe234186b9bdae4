import type { Duration } from './duration.js';

export interface Budget {
  /** Model calls that may use tools. */
  steps?: number;
  /** Refused calls count too. */
  toolCalls?: number;
  /** Input and output together. */
  tokens?: number;
  /** USD. */
  cost?: number;
  /** Working time, without queueing and waiting. */
  time?: Duration;
}

export type Limit = keyof Budget;

/** A budget with its time in milliseconds. A missing field has no limit. */
export type Limits = Partial<Record<Limit, number>>;

export type OnLimit = 'answer' | 'pause' | 'stop';

export const LIMITS: readonly Limit[] = ['steps', 'toolCalls', 'tokens', 'cost', 'time'];

const DEFAULT_LIMITS: Limits = { steps: 50, toolCalls: 200 };

/** The defaults guard only an agent that has no bound of its own. */
export function withDefaultLimits(limits: Limits = {}): Limits {
  const bounded = limits.steps !== undefined || limits.tokens !== undefined || limits.cost !== undefined;
  return bounded ? limits : { ...DEFAULT_LIMITS, ...limits };
}

/** Builds limits field by field. A field that comes out infinite has no limit. */
export function mapLimits(valueOfLimit: (limit: Limit) => number): Limits {
  const pairs = LIMITS.map((limit) => [limit, valueOfLimit(limit)] as const);
  return Object.fromEntries(pairs.filter(([, value]) => Number.isFinite(value)));
}

export function tighterLimits(first: Limits, second: Limits = {}): Limits {
  return mapLimits((limit) => Math.min(first[limit] ?? Infinity, second[limit] ?? Infinity));
}

export function extendLimits(limits: Limits, extra: Limits): Limits {
  return mapLimits((limit) => (limits[limit] ?? Infinity) + (extra[limit] ?? 0));
}
