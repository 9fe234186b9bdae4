import { setMaxListeners } from 'node:events';
import { join } from 'node:path';
import { destination, pino } from 'pino';
import { type Agent, isAgent } from '../agent/agent.js';
import { describeError } from '../agent/dispatch.js';
import { checkModels, rosterOf } from '../agent/roster.js';
import { startServices } from '../embedded/index.js';
import { PerdureError } from '../protocol/errors.js';
import { rewriteAgent } from '../testing/rewrite.js';
import { type Queue, withWorker } from '../testing/stage.js';
import { type LoadedCase, loadCases } from './cases/load.js';
import { Checkpoint, fingerprintOf } from './checkpoint.js';
import { type Judge, judgeOf } from './judge.js';
import { metricsOf } from './metrics.js';
import { type EvalOptions, type Settings, settingsOf } from './options.js';
import { Purse } from './purse.js';
import type { EvalResult, Trial } from './result.js';
import { subjectOf } from './subject.js';
import { type Arena, interrupted, type Planned, runTrial, unfinished } from './trial.js';

export interface Evaluate {
  <Answer>(options: EvalOptions<Answer>): Promise<EvalResult>;
  <Answer>(
    agent: Agent<Answer>,
    cases: EvalOptions['cases'],
    options?: Omit<EvalOptions<Answer>, 'agent' | 'cases'>,
  ): Promise<EvalResult>;
}

/** Runs an agent on each case and scores it. If the same eval was interrupted, this resumes it. */
export const evaluate: Evaluate = async (first: object, given?: unknown, rest?: object): Promise<EvalResult> => {
  const settings = settingsOf(isAgent(first) ? { ...rest, agent: first, cases: given } : first);
  const { agent, stubs, live, fresh, onNotice } = settings;
  const cases = await casesOf(settings);
  const warnings = new Set<string>();
  const plan = new Map<string, Planned>();
  const subject = subjectOf(agent, {
    live,
    stubs,
    caseTools: new Set(cases.flatMap(({ tools = [] }) => tools.map(({ name }) => name))),
    toolsOf: (runId) => plan.get(runId)?.case.tools ?? [],
    onBlocked: (tool) => warnings.add(`A call to ${tool} was refused, since it is not a read and has no stub.`),
  });
  const judge = judgeFor(settings);
  const agents = judge ? [subject, judge] : [subject];
  checkModels(rosterOf(agents).values());

  const fingerprint = fingerprintOf(agent, conditionsOf(settings, cases));
  const checkpoint = new Checkpoint({ folder: join(settings.folder, 'evals'), fingerprint, fresh });
  if (checkpoint.isResumed) onNotice(`Resuming the eval ${checkpoint.id}. To start again instead, use --fresh.`);
  // Round by round, so that an eval that stops early has tried as many cases as it could.
  for (let trial = 1; trial <= settings.trials; trial++) {
    for (const [index, each] of cases.entries()) {
      const runId = `eval-${checkpoint.id}-${index + 1}-${trial}`;
      plan.set(runId, { case: each, trial, runId });
    }
  }

  const purse = new Purse(settings.maxCost, checkpoint);
  const worker = {
    agents: agents.map((each) =>
      rewriteAgent(each, { model: (model) => purse.model(model), tool: (tool) => purse.tool(tool) }),
    ),
    logger: settings.logger ?? pino({ level: process.env.PERDURE_LOG_LEVEL || 'error' }, destination(2)),
  };
  const signal = AbortSignal.any([purse.signal, settings.signal ?? []].flat());
  const arena = { agent: agent.name, judge, settings, signal, warn: (text: string) => void warnings.add(text) };
  const results = await withQueue(settings, `perdure-eval-${checkpoint.id}`, (queue) =>
    withWorker(queue, worker, (client, stopWorker) => runAll({ ...arena, client }, [...plan.values()], stopWorker)),
  );

  const metrics = metricsOf(results);
  if (!metrics.unfinished) checkpoint.remove();
  const stopped = metrics.unfinished ? (purse.signal.aborted ? 'cost' : 'interrupted') : undefined;
  const about = { id: checkpoint.id, agent: agent.name, model: agent.models[0].id };
  return { ...metrics, ...about, stopped, warnings: [...warnings], results };
};

/** Refuses now, before any money is spent, a case that could not be run or scored. */
async function casesOf({ agent, cases: source, scorer, rubric, context, limit }: Settings): Promise<LoadedCase[]> {
  const cases = (await loadCases(source)).slice(0, limit);
  const needsExpected = typeof scorer !== 'function' && !rubric;
  for (const each of cases) {
    if (needsExpected && each.expected === undefined && (!each.calls || isJudged(scorer))) {
      const fix = 'add one, or score with a function or a rubric';
      throw new PerdureError('invalid', `${each.place}: there is no "expected" answer: ${fix}.`);
    }
    const checked = await agent.context?.safeParseAsync(each.context ?? context);
    if (checked?.error)
      throw new PerdureError('invalid', `${each.place}: the context does not fit: ${describeError(checked.error)}`);
  }
  return cases;
}

function isJudged(scorer: Settings['scorer']): boolean {
  return scorer === 'judge' || typeof scorer === 'object';
}

function judgeFor({ agent, scorer, rubric }: Settings): Judge | undefined {
  if (isJudged(scorer) || (rubric && !scorer))
    return judgeOf(typeof scorer === 'object' ? scorer : agent.models[0], rubric);
  if (rubric) throw new PerdureError('invalid', 'A rubric is for a judge: leave it out, or the scorer.');
  return undefined;
}

/** What decides how the runs go. The scorer and the cap do not, so they may change before an eval is resumed. */
function conditionsOf(settings: Settings, cases: LoadedCase[]): unknown {
  const { stubs, live, trials, tenant, user, permissions, context, budget } = settings;
  const tasks = cases.map(({ place: _place, ...rest }) => rest);
  return [tasks, stubs, live, trials, tenant, user, permissions, context, budget];
}

async function withQueue<Result>(
  { folder, databaseUrl, temporal, onNotice }: Settings,
  taskQueue: string,
  work: (queue: Queue) => Promise<Result>,
): Promise<Result> {
  if (databaseUrl && temporal?.address) return work({ taskQueue, databaseUrl, temporal });
  const services = await startServices({ folder, onNotice });
  const isEmbedded = services.embeddedTemporal && !temporal?.address;
  return work({
    taskQueue,
    databaseUrl: databaseUrl ?? services.databaseUrl,
    // Credentials left in the environment are for some other Temporal, and would turn TLS on.
    temporal: isEmbedded ? { address: services.temporalAddress, tls: false, apiKey: undefined } : temporal,
  }).finally(services.stop);
}

/** Runs the trials in order, so many at once, until they are done or the eval must stop. */
async function runAll(arena: Arena, plan: Planned[], stopWorker: () => Promise<void>): Promise<Trial[]> {
  const { concurrency, onProgress } = arena.settings;
  const failed = new AbortController();
  const signal = AbortSignal.any([arena.signal, failed.signal]);
  setMaxListeners(0, signal);
  const done = new Map<Planned, Trial>();
  const begun = new Set<Planned>();
  const queue = plan.values();
  const lane = async (): Promise<void> => {
    for (const planned of queue) {
      if (signal.aborted) return;
      begun.add(planned);
      const trial = await runTrial({ ...arena, signal }, planned);
      done.set(planned, trial);
      onProgress?.({ done: done.size, total: plan.length, trial });
    }
  };
  const stopOnFailure = (error: unknown): void => {
    if (!signal.aborted) failed.abort(error);
  };
  onProgress?.({ done: 0, total: plan.length });
  await Promise.all(Array.from({ length: concurrency }, () => lane().catch(stopOnFailure)));
  failed.signal.throwIfAborted();

  // Calls that are in flight have been paid for, so they are recorded and counted.
  await stopWorker();
  const cutOff = (planned: Planned): Trial | Promise<Trial> =>
    begun.has(planned) ? interrupted(arena.client, planned) : unfinished(planned);
  return Promise.all(plan.map((planned) => done.get(planned) ?? cutOff(planned)));
}
