import { EventEmitter, once } from 'node:events';
import { type Case, time } from '../support/measure.js';
import { newJob, progressOf, startModel, work } from '../support/workload.js';

export const resume: Case = {
  title: 'from SIGKILL during the last model call to the answer, on a worker started after the kill',
  systems: ['perdure', 'plugin', 'perdure-local'],
  async measure({ launch }) {
    const job = newJob({ steps: 3 });
    const stall = new EventEmitter();
    await using model = await startModel((turn) =>
      progressOf(turn) === job.steps && stall.emit('began') ? new Promise(() => {}) : work(turn),
    );
    await using doomed = await launch({ modelUrl: model.url });
    await Promise.race([once(stall, 'began'), doomed.run(job)]);
    await doomed.kill();

    let heir = doomed;
    const ms = await time(async () => {
      heir = await launch({ modelUrl: model.url, taskQueue: doomed.taskQueue });
      await heir.rejoin(job);
    }).finally(() => heir[Symbol.asyncDispose]());
    return { seconds: ms / 1000 };
  },
};
