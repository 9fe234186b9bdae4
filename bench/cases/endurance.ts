import { countTokens } from '../../tests/support/model-server/write.js';
import { type Case, KB, sum } from '../support/measure.js';
import { historySizes } from '../support/stored.js';
import { newJob, startModel, work } from '../support/workload.js';

const WINDOW = 32_000;
const SUMMARY = 'Rows were looked up in order. '.repeat(40);

export const endurance: Case = {
  title: 'one run of 2,000 steps of 4 KB in a 32,000-token window',
  systems: ['perdure', 'perdure-local'],
  limits: { 'requests over the window': 0, 'largest history, KB': 2000, 'last hundred steps, × the first': 1.3 },
  async measure({ launch, scaled }) {
    const stepsAt: number[] = [];
    const overflows: number[] = [];
    let summaries = 0;
    await using model = await startModel((turn) => {
      overflows.push(Number(countTokens(turn.raw) + (turn.maxOutputTokens ?? 0) > WINDOW));
      if (turn.toolsOff) summaries++;
      else stepsAt.push(performance.now());
      return turn.toolsOff ? SUMMARY : work(turn);
    });
    await using system = await launch({ modelUrl: model.url, contextWindow: WINDOW });
    // A cold start would flatter the last hundred steps.
    await system.run(newJob({ steps: scaled(200), size: 4 * KB }));
    stepsAt.length = summaries = 0;

    const job = newJob({ steps: scaled(2000), size: 4 * KB });
    await system.run(job);
    const span = scaled(100);
    const pace = (from: number): number => (Number(stepsAt[from + span]) - Number(stepsAt[from])) / span;
    const [first, last] = [pace(0), pace(job.steps - span)];
    return {
      'requests over the window': sum(overflows),
      'largest history, KB': Math.max(...(await historySizes(job.id))) / KB,
      'first hundred steps, ms a step': first,
      'last hundred steps, ms a step': last,
      'last hundred steps, × the first': last / first,
      summaries,
    };
  },
};
