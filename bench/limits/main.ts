// Quotas, rate limits and batches under load, on two workers. It starts Postgres and Temporal unless they are given.
//   npm run build && npx jiti bench/limits/main.ts quota|declared|learned|batch [--size N] [--rate REQUESTS_A_SECOND] [--local]
import { type ChildProcess, fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { connect, type RunResult, type StartOptions } from 'perdure/client';
import { MB, median, repeat } from '../support/measure.js';
import { provideServices } from '../support/services.js';
import { startProvider, TOKENS_PER_CALL } from './provider.js';

type Report = Record<string, unknown>;

const SIZES: Record<string, number> = { quota: 100, declared: 1000, learned: 1000, batch: 20_000 };
const STARTS_AT_ONCE = 20;
const PROBE_INTERVAL_MS = 1000;
/** Those of the embedded server, and fairness between tenants. */
const TEMPORAL_SETTINGS = [
  'system.enableActivityEagerExecution=true',
  'history.transferProcessorMaxPollRPS=1000',
  'matching.enableFairness=true',
];

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: { size: { type: 'string' }, rate: { type: 'string', default: '20' }, local: { type: 'boolean' } },
});
const [name = ''] = positionals;
if (!Object.hasOwn(SIZES, name)) throw new Error(`Name a benchmark: ${Object.keys(SIZES).join(', ')}.`);
const size = Number(values.size ?? SIZES[name]);
const rate = Number(values.rate);
const isRateLimited = name === 'declared' || name === 'learned';
const steps = name === 'batch' ? 1 : 3;

await provideServices({ stockTemporal: isRateLimited, settings: TEMPORAL_SETTINGS });
const provider = await startProvider({ steps, rate: isRateLimited ? rate : undefined });
const taskQueue = `bench-${randomUUID().slice(0, 8)}`;
const tenant = taskQueue;
const workers = await Promise.all([spawnWorker(), spawnWorker()]);
const client = await connect({ taskQueue });

async function spawnWorker(): Promise<ChildProcess> {
  const rateLimit = name === 'declared' ? { requestsPerMinute: rate * 60 } : undefined;
  const options = { taskQueue, baseURL: provider.baseURL, rateLimit, local: values.local };
  const child = fork(new URL('worker.js', import.meta.url), [JSON.stringify(options)], {
    env: { PERDURE_LOG_LEVEL: 'error', ...process.env },
  });
  await once(child, 'message');
  return child;
}

const percent = (share: number): string => `${(share * 100).toFixed(1)}%`;

/** Starts all the runs as fast as it can. */
async function startAll(): Promise<Promise<RunResult>[]> {
  const results: Promise<RunResult>[] = [];
  await repeat({ count: size, concurrency: STARTS_AT_ONCE }, async () => {
    const run = await client.start('bench', 'Bulk', { tenant });
    results.push(run.result());
  });
  return results;
}

async function countCompleted(results: Promise<RunResult>[]): Promise<number> {
  return (await Promise.all(results)).filter(({ status }) => status === 'completed').length;
}

async function measureQuota(): Promise<Report> {
  // Two thirds of what the runs would spend, at a dollar for a million tokens.
  const calls = size * 2;
  await client.setQuota({ tenant }, { cost: (calls * TOKENS_PER_CALL) / 1e6, per: 'month' });
  const completed = await countCompleted(await startAll());
  return { completed, 'of the quota billed': percent(provider.accepted.length / calls) };
}

/** Makes one run after another while `isBusy`. Each wait is from the start, or from the run's previous call. */
async function probe(options: StartOptions, isBusy: () => boolean): Promise<Report> {
  const waits: number[] = [];
  for (; isBusy(); await delay(PROBE_INTERVAL_MS)) {
    const id = randomUUID();
    let previous = performance.now();
    await (await client.start('bench', id, options)).result();
    for (const { at } of provider.accepted.filter(({ task }) => task.includes(id))) {
      waits.push(Math.round(at - previous));
      previous = at;
    }
  }
  return {
    calls: waits.length,
    'median ms': median(waits),
    'longest ms': Math.max(...waits),
  };
}

async function measureRateLimit(): Promise<Report> {
  const results = await startAll();
  const isBusy = (): boolean => provider.accepted.length < size * steps;
  const [completed, otherTenant, highPriority] = await Promise.all([
    countCompleted(results),
    probe({ tenant: `${tenant}-other` }, isBusy),
    probe({ tenant, priority: 'high' }, isBusy),
  ]);
  const { accepted, refused } = provider;
  const seconds = ((accepted.at(-1)?.at ?? 0) - (accepted[0]?.at ?? 0)) / 1000;
  return {
    completed,
    seconds: Math.round(seconds),
    refused: percent(refused / (refused + accepted.length)),
    'of the allowance used': percent(accepted.length / (seconds * rate)),
    "another tenant's waits": otherTenant,
    "a high priority's waits": highPriority,
  };
}

async function measureBatch(): Promise<Report> {
  function* items(): Generator<{ task: string }> {
    for (let number = 1; number <= size; number++) yield { task: `Item ${number}` };
  }
  const memory: number[] = [];
  workers[1].on('message', (bytes: number) => memory.push(Math.round(bytes / MB)));
  const began = performance.now();
  const batch = await client.batch('bench', items(), { tenant });
  for (const share of [0.25, 0.5]) {
    while (provider.accepted.length < size * share) await delay(100);
    workers[0].kill('SIGKILL');
    workers[0] = await spawnWorker();
  }
  const { completed, usage } = await batch.done();
  const seconds = (performance.now() - began) / 1000;
  const [totals] = await client.as({ tenant }).costs({ by: [] });
  const eighth = memory.length / 8;
  return {
    completed,
    runs: totals?.runs,
    steps: usage.steps,
    'items that reached the model': new Set(provider.accepted.map(({ task }) => task)).size,
    'model calls': provider.accepted.length,
    'items a second': (size / seconds).toFixed(1),
    "the surviving worker's most MB, by eighth": Array.from({ length: 8 }, (_, index) =>
      Math.max(...memory.slice(index * eighth, (index + 1) * eighth)),
    ).join(', '),
  };
}

const measure = { quota: measureQuota, batch: measureBatch }[name] ?? measureRateLimit;
console.log({ benchmark: name, size, ...(await measure()) });
// The workers and the services end with this process.
process.exit();
