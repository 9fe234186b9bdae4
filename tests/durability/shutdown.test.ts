import { setTimeout as delay } from 'node:timers/promises';
import { expect } from 'vitest';
import { expectAnswer, play, reached, statusesOf, visitsOf } from './support/stage.js';
import { call, makes, says } from './support/world.js';

/** Longer than a workflow task may stay open, and than the time between heartbeats. */
const SLOW_CALL_MS = 6000;

play(
  'when the worker gets SIGTERM',
  {
    async direct({ spawn }) {
      const leaving = await spawn({ release: 'old' });
      const drain = async () => {
        const exit = leaving.drain();
        await Promise.all([spawn({ release: 'new' }), delay(SLOW_CALL_MS)]);
        return { exit, wasWaiting: leaving.isAlive() };
      };
      return [drain];
    },
  },
  {
    async 'guarantee 2: a model call finishes, and another worker takes the next step'({ start, next }) {
      const read = call('read');
      const steps = [makes(call('read')).held(), makes(read), says('Done.')];
      const run = await start(steps);
      await reached(steps[0]);
      const { exit, wasWaiting } = await next();
      steps[0].release();

      await expectAnswer(run);
      expect(visitsOf(...steps, read)).toEqual([1, 1, 1, 1]);
      expect(read.visits[0].release).toBe('new');
      expect({ wasWaiting, code: await exit }).toEqual({ wasWaiting: true, code: 0 });
    },

    async 'guarantee 2: tool calls finish, and are recorded'({ start, next }) {
      const calls = ['read', 'idempotent', 'slow_write'].map((tool) => call(tool).held());
      const run = await start([makes(...calls), says('Done.')]);
      await Promise.all(calls.map((each) => reached(each)));
      await next();
      for (const each of calls) each.release();

      await expectAnswer(run);
      expect(await statusesOf(run)).toEqual(['ok', 'ok', 'ok']);
      expect(visitsOf(...calls)).toEqual([1, 1, 1]);
    },
  },
);

play(
  'when calls outlast the time to drain',
  {
    async direct({ spawn }) {
      const leaving = await spawn({ drainTime: 500 });
      const drain = async () => {
        const exit = leaving.drain();
        await spawn();
        return { exit };
      };
      return [drain];
    },
  },
  {
    async 'guarantee 3: reads and model calls move to another worker, and a write is waited for'({ start, next }) {
      const [answer, read, write] = [says('Done.').held(), call('read').held(), call('slow_write').held()];
      const [thinking, reading, writing] = await Promise.all(
        [[answer], [makes(read), says('Done.')], [makes(write), says('Done.')]].map((steps) => start(steps)),
      );
      await Promise.all([reached(answer), reached(read), reached(write)]);
      const { exit } = await next();

      await Promise.all([expectAnswer(thinking), expectAnswer(reading)]);
      write.release();
      await expectAnswer(writing);
      expect([await statusesOf(reading), await statusesOf(writing)]).toEqual([['ok'], ['ok']]);
      expect(visitsOf(answer, read, write)).toEqual([2, 2, 1]);
      expect(await exit).toBe(0);
    },
  },
);
