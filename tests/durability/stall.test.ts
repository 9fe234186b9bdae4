// A missed heartbeat is not a dead worker: here the first attempt is still alive when the second begins.
import { setTimeout as delay } from 'node:timers/promises';
import { expect } from 'vitest';
import { callsOf, eventually, expectAnswer, play, reached, statusesOf, textOf, visitsOf } from './support/stage.js';
import { call, makes, says } from './support/world.js';

const BLOCK_MS = 8000;

play(
  'when a tool blocks the event loop for 8 s',
  {
    async direct({ spawn, client, world }) {
      await spawn();
      const block = async () => {
        const blocker = call('slow_write', { output: 'ok', blockMs: BLOCK_MS }).held();
        const run = await client.start('clerk-default', world.task([makes(blocker), says('Done.')]));
        await reached(blocker);
        await spawn();
        blocker.release();
        await delay(BLOCK_MS / 2);
        return { run, blocker };
      };
      return [block];
    },
  },
  {
    async 'guarantee 2: no call is repeated, though a second worker is free'({ start, next }) {
      const answers = Array.from({ length: 5 }, () => says('Done.').held());
      const calls = ['read', 'idempotent', 'slow_write'].map((tool) => call(tool).held());
      const scripts = [[makes(...calls), says('Done.')], ...answers.map((answer) => [answer])];
      const runs = await Promise.all(scripts.map((steps) => start(steps)));
      const points = [...answers, ...calls];
      await Promise.all(points.map((point) => reached(point)));
      const blocking = await next();
      for (const point of points) point.release();

      await Promise.all([...runs, blocking.run].map((run) => expectAnswer(run)));
      expect(visitsOf(...points, blocking.blocker)).toEqual(Array(points.length + 1).fill(1));
      expect([...(await statusesOf(runs[0])), ...(await statusesOf(blocking.run))]).toEqual(Array(4).fill('ok'));
    },
  },
);

play(
  'when a worker is frozen until another has taken over',
  {
    async direct({ spawn }) {
      const first = await spawn();
      const freeze = async () => {
        first.freeze();
        await spawn();
      };
      return [freeze, () => first.thaw()];
    },
  },
  {
    async 'guarantee 3: the second attempt of a write waits for the first'({ start, next, workflows }) {
      const write = call('slow_write', { output: 'paid' }).held();
      const run = await start([makes(write), says('Done.')]);
      await reached(write);
      await next();
      await eventually(async () => {
        const { raw } = await workflows.getHandle(run.id).describe();
        expect(raw.pendingActivities[0].attempt).toBeGreaterThan(1);
      });
      await next();
      write.release();

      await expectAnswer(run);
      expect(await callsOf(run)).toMatchObject([{ status: 'ok', output: 'paid' }]);
      expect(write.visits).toHaveLength(1);
    },

    async 'guarantee 8: a result that comes after the deadline is kept beside outcome_unknown'({ start, next }) {
      const write = call('write', { output: 'paid' }).held();
      const run = await start([makes(write), says('Done.')]);
      await reached(write);
      await next();
      await expectAnswer(run);
      await next();
      write.release();

      await eventually(async () =>
        expect(await callsOf(run)).toMatchObject([{ status: 'outcome_unknown', lateOutput: 'paid' }]),
      );
      expect(write.visits).toHaveLength(1);
    },

    async "the replaced attempt's reply changes nothing"({ start, next }) {
      const answer = says('Stale.', { text: 'Done.', delayMs: 200 }).held(2);
      const run = await start([answer]);
      await reached(answer);
      await next();
      await reached(answer, 2);
      await next();
      answer.release();

      await expectAnswer(run);
      expect(await textOf(run)).toBe('Done.');
    },
  },
);
