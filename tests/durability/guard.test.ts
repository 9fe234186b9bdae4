// A write whose outcome is unknown is repeated only by a person's decision.
import { expect } from 'vitest';
import { unique } from '../support/harness.js';
import { callsOf, eventually, expectAnswer, play, reached, statusesOf, waitingItem } from './support/stage.js';
import { call, makes, says, uses } from './support/world.js';

const doubtful = () => call('write', { fault: 'The connection was reset.' });

async function expectGuarded(run, write) {
  expect(await waitingItem(run)).toMatchObject({ kind: 'approval', tool: write.tool, reason: 'outcome_unknown' });
  expect(write.visits).toHaveLength(1);
}

play(
  'guarantee 3: after outcome_unknown',
  { direct: ({ spawn }) => spawn().then(() => []) },
  {
    async 'an identical call in the run waits, and a rejection keeps it from running'({ start }) {
      const write = doubtful();
      const run = await start([makes(write), makes(write), says('Done.')]);
      await expectGuarded(run, write);
      await run.reject('2.1');

      await expectAnswer(run);
      expect(await statusesOf(run)).toEqual(['outcome_unknown', 'rejected']);
      expect(write.visits).toHaveLength(1);
    },

    async 'an identical call in a sub-agent waits'({ start, world, named }) {
      const write = doubtful();
      await expectGuarded(
        await start([makes(write), uses(named('helper'), { task: world.task([makes(write)]) })]),
        write,
      );
    },

    async "an identical call in a sub-agent's parent waits"({ start, world, named }) {
      const write = doubtful();
      const task = world.task([makes(write), says('Unsure.')]);
      await expectGuarded(await start([uses(named('helper'), { task }), makes(write)]), write);
    },

    async "an identical call in the session's next run waits"({ start }) {
      const [session, write] = [unique('session'), doubtful()];
      await start([makes(write), says('Unsure.')], { session });
      await expectGuarded(await start([makes(write)], { session }), write);
    },

    async 'an identical call in a fork from before the write waits'({ start }) {
      const write = doubtful();
      const run = await start([makes(write), says('Unsure.')]);
      await run.result();
      await expectGuarded(await run.fork({ step: 0 }), write);
    },

    async 'a different call, and the same call in an unrelated run, go ahead'({ start }) {
      const write = doubtful();
      const run = await start([makes(write), makes(call('write')), says('Done.')]);
      await expectAnswer(run);
      await expectAnswer(await start([makes(write), says('Done.')]));

      expect(await statusesOf(run)).toEqual(['outcome_unknown', 'ok']);
      expect(write.visits).toHaveLength(2);
    },

    async 'a ToolError leaves no doubt, so the call may be made again'({ start }) {
      const write = call('write', { refusal: 'The card was declined.' });
      const run = await start([makes(write), makes(write), says('Done.')]);

      await expectAnswer(run);
      expect(await statusesOf(run)).toEqual(['tool_error', 'tool_error']);
    },

    async 'the model reads the late result of a write that timed out'({ start }) {
      const [write, read, answer] = [
        call('hasty_write', { output: 'paid' }).held(),
        call('read').held(),
        says('Done.'),
      ];
      const run = await start([makes(write), makes(read), answer]);
      await reached(read);
      write.release();
      await eventually(async () => expect((await callsOf(run))[0].lateOutput).toBe('paid'));
      read.release();

      await expectAnswer(run);
      expect(await statusesOf(run)).toEqual(['outcome_unknown', 'ok']);
      expect(answer.visits[0].raw).toContain('paid');
    },

    async 'a late ToolError is kept too, since it says that nothing happened'({ start }) {
      const write = call('hasty_write', { refusal: 'The card was declined.' }).held();
      const run = await start([makes(write), says('Done.')]);
      await expectAnswer(run);
      write.release();

      const lateOutput = { error: 'tool_error', message: 'The card was declined.' };
      await eventually(async () => expect(await callsOf(run)).toMatchObject([{ lateOutput }]));
    },

    async 'a webhook that came before the write failed settles it'({ start }) {
      const write = call('slow_write', { fault: 'The connection was reset.' }).held();
      const run = await start([makes(write), says('Done.')]);
      await reached(write);
      await run.resolve('1.1', { output: 'paid' });
      write.release();

      await expectAnswer(run);
      expect(await callsOf(run)).toMatchObject([{ status: 'ok', output: 'paid' }]);
    },
  },
);
