// The rest of the SDK and the command, from a client outside the worker, at a usual size and at ten times it.
import { randomUUID } from 'node:crypto';
import { type Client, connect, type Run, type RunEvent, type StartOptions } from 'perdure/client';
import { PERDURE, timeProcess } from '../support/command.js';
import { type Case, type Figures, KB, MB, medianTime, repeat, type Trial, time } from '../support/measure.js';
import { type Job, newJob, startModel, taskOf } from '../support/workload.js';

interface Probe extends Trial {
  client: Client;
  /** 1 or 10. */
  times: number;
}

async function complete(run: Run | Promise<Run>): Promise<Run> {
  const { status, message } = await (await run).result();
  if (status !== 'completed') throw new Error(`a run ended as ${status}: ${message}`);
  return run;
}

function runJob(client: Client, shape: Partial<Job>, options?: StartOptions): Promise<Run> {
  return complete(client.start('bench', taskOf(newJob(shape)), options));
}

async function nextEvent<Type extends RunEvent['type']>(run: Run, type: Type, after = 0): Promise<RunEvent<Type>> {
  for await (const event of run.events({ after })) if (event.type === type) return event as RunEvent<Type>;
  throw new Error(`a run ended without ${type}`);
}

async function starting({ client, times }: Probe): Promise<Figures> {
  const runs: Run[] = [];
  const task = `${taskOf(newJob({ steps: 0 }))}\n${'x'.repeat(10 * KB * times)}`;
  const start = await medianTime(async () => runs.push(await client.start('bench', task)));
  await Promise.all(runs.map(complete));
  return {
    [`start, task of ${10 * times} KB`]: start,
    [`start to result, task of ${10 * times} KB`]: await medianTime(() => complete(client.start('bench', task))),
  };
}

async function finishedRun({ client, times, scaled }: Probe): Promise<Figures> {
  const steps = scaled(10) * times;
  const run = await runJob(client, { steps, size: 4 * KB });
  return {
    [`describe, ${steps} steps`]: await medianTime(() => run.describe()),
    [`events, ${steps} steps`]: await medianTime(() => nextEvent(run, 'run.finished')),
    [`episode, ${steps} steps`]: await medianTime(() => run.episode()),
    [`trace, ${steps} steps`]: await medianTime(() => run.trace()),
    [`fork to result, ${steps} steps`]: await medianTime(() => complete(run.fork({ step: steps }))),
    [`delete, ${steps} steps`]: await time(() => run.delete()),
  };
}

async function waitingRun({ client, times, scaled }: Probe): Promise<Figures> {
  const steps = scaled(10) * times;
  const run = await client.start('clerk', taskOf(newJob({ steps, size: 4 * KB, lastCalls: [{ name: 'refund' }] })));
  let { seq, pending } = await nextEvent(run, 'run.waiting');
  return {
    [`send to reply, ${steps} steps`]: await medianTime(async () => {
      await run.send('Any news?');
      ({ seq } = await nextEvent(run, 'step.finished', seq));
    }),
    [`approve to result, ${steps} steps`]: await time(() => run.approve(pending.id).then(() => complete(run))),
  };
}

async function sessions({ client, times, scaled }: Probe): Promise<Figures> {
  const [turns, session] = [scaled(10) * times, randomUUID()];
  const turn = (): Promise<Run> => runJob(client, { steps: 0 }, { session });
  await repeat({ count: turns, width: 1 }, turn);
  return {
    [`session messages, ${turns} turns`]: await medianTime(() => client.session(session).messages()),
    [`session turn, after ${turns}`]: await medianTime(turn),
  };
}

async function subagents({ client, times, scaled }: Probe): Promise<Figures> {
  const length = scaled(3) * times;
  const lastCalls = Array.from({ length }, () => ({ name: 'bench', args: { task: taskOf(newJob({ steps: 1 })) } }));
  const task = taskOf(newJob({ steps: 0, lastCalls }));
  return { [`run with sub-agents, ${length}`]: await medianTime(() => complete(client.start('lead', task)), 3) };
}

async function largeOutput({ client, times, scaled }: Probe): Promise<Figures> {
  const shape = { steps: 1, size: scaled(MB) * times };
  const run = await runJob(client, shape);
  return {
    [`run with a large output, ${shape.size / MB} MB`]: await medianTime(() => runJob(client, shape), 3),
    [`episode with a large output, ${shape.size / MB} MB`]: await medianTime(() => run.episode()),
  };
}

async function listing({ client, times, scaled }: Probe): Promise<Figures> {
  const limit = scaled(50) * times;
  await repeat({ count: limit, width: 50 }, () => runJob(client, { steps: 0 }));
  return { [`runs, ${limit}`]: await medianTime(() => client.runs({ limit })) };
}

async function commandLine({ client, times, scaled, node }: Probe): Promise<Figures> {
  const [steps, limit] = [scaled(10) * times, scaled(20) * times];
  await repeat({ count: limit, width: 50 }, () => runJob(client, { steps: 0 }));
  const { id } = await runJob(client, { steps, size: 4 * KB });
  return {
    [`perdure runs, ${limit}`]: await timeProcess(node, [PERDURE, 'runs', '--limit', String(limit)]),
    [`perdure show, ${steps} steps`]: await timeProcess(node, [PERDURE, 'show', id]),
  };
}

function sweep(title: string, probes: ((probe: Probe) => Promise<Figures>)[]): Case {
  return {
    title,
    systems: ['perdure'],
    async measure(trial) {
      await using model = await startModel();
      await using system = await trial.launch({ modelUrl: model.url });
      const client = await connect({ taskQueue: system.taskQueue });
      try {
        await runJob(client, {});
        const rows: [string, number][] = [];
        for (const probe of probes) {
          const usual = Object.entries(await probe({ ...trial, client, times: 1 }));
          const large = Object.entries(await probe({ ...trial, client, times: 10 }));
          rows.push(...usual.flatMap((row, index) => [row, large[index] as [string, number]]));
        }
        return Object.fromEntries(rows);
      } finally {
        await client.close();
      }
    },
  };
}

export const features = sweep('the SDK, in ms', [
  starting,
  finishedRun,
  waitingRun,
  sessions,
  subagents,
  largeOutput,
  listing,
]);

export const commands = sweep('the command, in ms', [commandLine]);
