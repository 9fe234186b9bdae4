import type { Logger } from 'pino';
import { z } from 'zod';
import { type Agent, agentOption } from '../agent/agent.js';
import { modelOption } from '../agent/model.js';
import type { Run } from '../client/run.js';
import type { Json } from '../protocol/content.js';
import { DATA_FOLDER } from '../protocol/data-folder.js';
import type { Model } from '../protocol/model.js';
import { budgetOption, functionOption, labelOption, parseOptions } from '../protocol/options.js';
import type { Episode, Pending, StartOptions } from '../protocol/run.js';
import { serviceOptions } from '../temporal/services.js';
import { type Stubs, stubsOption } from '../testing/stubs.js';
import type { QueueOptions } from '../testing/test-queue.js';
import type { Case } from './cases/case.js';
import type { Trial } from './result.js';
import { SCORER_NAMES, type ScorerName } from './scorers.js';

type Score = boolean | number | { score: boolean | number; note?: string };

/**
 * A custom scorer, called for each run that completed. Return a boolean, a number from 0 to 1, or `{ score, note }`.
 */
export type ScoreFunction<Answer = unknown> = (
  answer: Answer,
  expected: Json | undefined,
  trial: { id: string; episode: Episode<Answer> },
) => Score | Promise<Score>;

/** How many of an eval's runs have been scored. */
export interface EvalProgress {
  /** The runs that have been scored. */
  done: number;
  /** The number of cases times the number of trials. */
  total: number;
  /** The trial that has just been scored. Absent in the first report. */
  trial?: Trial;
}

/** Options for `evaluate()`. A case's own `tenant`, `user`, `permissions` and `context` override these. */
export interface EvalOptions<Answer = unknown>
  extends Pick<StartOptions, 'tenant' | 'user' | 'permissions' | 'context' | 'budget'>,
    Omit<QueueOptions, 'taskQueue'> {
  /** The agent to evaluate. */
  agent: Agent<Answer>;
  /** A list of cases, or the path of a JSON Lines, JSON or CSV file. */
  cases: readonly Case[] | string | URL;
  /** The encoding of that file, such as `'gbk'`. Default: UTF-8, or else Windows-1252. */
  charset?: string;
  /**
   * How answers are scored. A model acts as a judge, and `'judge'` uses the agent's own model. Default: the benchmark's
   * scorer, or else `'exact'`.
   */
  scorer?: ScorerName | 'judge' | Model | ScoreFunction<Answer>;
  /** Tells a judge what a correct answer is. Default: one that agrees with the expected answer. */
  rubric?: string;
  /** The lowest score that passes. Default: 0.5. */
  threshold?: number;
  /** How many times to run each case. Default: 1. */
  trials?: number;
  /** Uses only this many cases, from the start. Default: all. */
  limit?: number;
  /** How many runs execute at once. Default: 8. */
  concurrency?: number;
  /**
   * The most that the eval may cost in USD, including the judge and any spending before it was resumed. Default: no
   * limit.
   */
  maxCost?: number;
  /** Replacements for tools' code, by tool name. Without `live`, every `write` or `idempotent` tool needs one. */
  stubs?: Stubs;
  /** Allows real side effects from tools, hooks and memory. Default: false. */
  live?: boolean;
  /** Starts over instead of resuming an interrupted eval. Default: false. */
  fresh?: boolean;
  /** Where the embedded services' data and the ids of unfinished evals go. Default: `.perdure`. */
  folder?: string;
  /** The worker's logger. Default: errors as JSON lines on standard error. */
  logger?: Logger;
  /** Stops the eval, which can be resumed. */
  signal?: AbortSignal;
  /**
   * Called whenever a run waits, to approve, reject or answer as a person would. If it does not, the default handling
   * applies.
   */
  onPending?(pending: Pending, run: Run): unknown;
  /** Called at the start, and after each run is scored. */
  onProgress?(progress: EvalProgress): void;
  /** Called once for each distinct notice, such as a failing provider. Default: prints to standard error. */
  onNotice?(text: string): void;
}

type Callback<Name extends keyof EvalOptions> = NonNullable<EvalOptions[Name]>;

const evalOptions = serviceOptions.pick({ databaseUrl: true, temporal: true }).extend({
  agent: agentOption,
  cases: z.custom<EvalOptions['cases']>(),
  charset: z.string().optional(),
  scorer: z
    .union([z.enum([...SCORER_NAMES, 'judge']), modelOption, functionOption<ScoreFunction>()], {
      error: `expected ${SCORER_NAMES.join(', ')}, judge, a model or a function`,
    })
    .optional(),
  rubric: z.string().min(1).optional(),
  threshold: z.number().gt(0).max(1).default(0.5),
  trials: z.int().min(1).max(1000).default(1),
  limit: z.int().positive().optional(),
  concurrency: z.int().min(1).max(1000).default(8),
  maxCost: z.number().nonnegative().optional(),
  stubs: stubsOption.prefault({}),
  live: z.boolean().default(false),
  fresh: z.boolean().default(false),
  folder: z.string().min(1).default(DATA_FOLDER),
  tenant: labelOption.optional(),
  user: labelOption.optional(),
  permissions: z.array(z.string()).optional(),
  context: z.unknown().optional(),
  budget: budgetOption.optional(),
  logger: z.custom<Logger>().optional(),
  signal: z.instanceof(AbortSignal).optional(),
  onPending: functionOption<Callback<'onPending'>>().optional(),
  onProgress: functionOption<Callback<'onProgress'>>().optional(),
  onNotice: functionOption<Callback<'onNotice'>>().optional(),
});

export type EvalConfig = z.output<typeof evalOptions> & { onNotice: Callback<'onNotice'>; startedAt: number };

export function parseEvalOptions(options: unknown): EvalConfig {
  const { onNotice = console.error, ...checked } = parseOptions('evaluate()', evalOptions, options);
  const notified = new Set<string>();
  const notifyOnce = (text: string): void => {
    if (!notified.has(text)) onNotice(text);
    notified.add(text);
  };
  return { ...checked, onNotice: notifyOnce, startedAt: Date.now() };
}
