// The four cases that every system runs.
import { type Case, type Figures, KB, medianTime, repeat, sum, type Trial, time } from '../support/measure.js';
import { historySizes, rowsSize } from '../support/stored.js';
import { SYSTEMS, type System, type SystemName } from '../support/system.js';
import { newJob, startModel } from '../support/workload.js';

const WARM_UP_RUNS = 5;

function compared(title: string, measure: (system: System, trial: Trial) => Promise<Figures>): Case {
  return {
    title,
    systems: Object.keys(SYSTEMS) as SystemName[],
    async measure(trial) {
      await using model = await startModel();
      await using system = await trial.launch({ modelUrl: model.url });
      await repeat({ count: trial.scaled(WARM_UP_RUNS), width: 1 }, () => system.run(newJob()));
      return await measure(system, trial);
    },
  };
}

function oneRun(steps: number): Case {
  return compared(`one run of ${steps} steps of 4 KB`, async (system, trial) => {
    const job = newJob({ steps: trial.scaled(steps), size: 4 * KB });
    const figures: Figures = { 'ms a step': (await time(() => system.run(job))) / job.steps };
    const { usesTemporal, tables } = SYSTEMS[trial.system];
    if (usesTemporal) figures['history, KB'] = sum(await historySizes(job.id)) / KB;
    const stored = await rowsSize(tables, job.id);
    if (!stored) return figures;
    return { ...figures, 'Postgres, KB': stored / KB, 'Postgres, × the outputs': stored / (job.steps * job.size) };
  });
}

export const latency = compared('10 steps of 1 KB, the median of five runs', async (system) => ({
  'ms a step': (await medianTime(() => system.run(newJob()))) / 10,
}));

export const throughput = compared('100 runs of 10 steps, 50 at once', async (system, { scaled }) => {
  const count = scaled(100);
  const ms = await time(() => repeat({ count, width: scaled(50) }, () => system.run(newJob())));
  return { 'ms in all': ms, 'steps a second': (count * 10 * 1000) / ms };
});

export const long: Case = { ...oneRun(100), limits: { 'history, KB': 200, 'Postgres, × the outputs': 2 } };

export const longer = oneRun(300);
