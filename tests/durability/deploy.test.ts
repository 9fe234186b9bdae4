import { expect } from 'vitest';
import { sql } from '../support/harness.js';
import { eventually, expectAnswer, play, reached, statusesOf, visitsOf, waitingItem } from './support/stage.js';
import { call, makes, says } from './support/world.js';

const replacing = {
  async direct({ spawn }) {
    const worker = await spawn({ release: 'old' });
    return [() => worker.kill().then(() => spawn({ release: 'new' }))];
  },
};

/** Starts a run that waits at its first step, and gives the function that lets it go on to `steps`. */
async function startWaiting(start, steps, options = {}) {
  const first = makes(call('refund'));
  const run = await start([first, ...steps], options);
  await waitingItem(run);
  return { run, first, resume: () => run.approve('1.1') };
}

play('when new code replaces the old', replacing, {
  async 'guarantee 1: a run keeps its instructions and tool schemas, and runs the new code'({ start, next }) {
    const [read, answer, fresh] = [call('read'), says('Done.'), says('Done.')];
    const { run, first, resume } = await startWaiting(start, [makes(read), answer]);
    await next();
    await resume();

    await Promise.all([expectAnswer(run), expectAnswer(await start([fresh]))]);
    expect(read.visits).toMatchObject([{ release: 'new' }]);
    expect(answer.visits[0].instructions).toContain('You are the old clerk.');
    expect(answer.visits[0].body.tools).toEqual(first.visits[0].body.tools);
    expect(fresh.visits[0].instructions).toContain('You are the new clerk.');
    expect(fresh.visits[0].tools).toContain('added');
  },

  async 'tools that were removed, added, narrowed or restricted are refused, and the run goes on'({ start, next }) {
    const calls = ['removed', 'added', 'narrowed', 'restricted'].map((tool) => call(tool));
    const { run, resume } = await startWaiting(start, [makes(...calls), says('Done.')]);
    await next();
    await resume();

    await expectAnswer(run);
    const refusals = ['unauthorized_tool', 'unauthorized_tool', 'validation_failed', 'unauthorized_tool'];
    expect(await statusesOf(run)).toEqual(['ok', ...refusals]);
    expect(visitsOf(...calls)).toEqual([0, 0, 0, 0]);
  },

  async 'a new approval rule applies to a run in flight'({ start, next }) {
    const guarded = call('guarded');
    const { run, resume } = await startWaiting(start, [makes(guarded)]);
    await next();
    await resume();

    expect(await waitingItem(run)).toMatchObject({ kind: 'approval', tool: 'guarded' });
    expect(guarded.visits).toHaveLength(0);
  },

  async 'guarantee 3: a call that was cut off is not repeated once its tool is declared a write'({ start, next }) {
    const reclassed = call('reclassed').held();
    const run = await start([makes(reclassed), makes(reclassed)]);
    await reached(reclassed);
    await next();

    await eventually(async () => expect((await statusesOf(run))[0]).toBeDefined());
    expect(reclassed.visits).toHaveLength(1);
    expect(await waitingItem(run)).toMatchObject({ id: '2.1', reason: 'outcome_unknown' });
  },
});

play(
  'when a worker with older code is left alone in mid-deploy',
  {
    async direct({ spawn }) {
      const older = await spawn({ release: 'old' });
      const newer = await spawn({ release: 'new' });
      return [() => newer.drain(), () => older.drain().then(() => spawn({ release: 'new' }))];
    },
  },
  {
    async 'guarantee 1: a run whose agent it lacks says so, and waits'({ start, next, named }) {
      const { run, resume } = await startWaiting(start, [says('Done.')], { agent: 'newcomer' });
      await next();
      await resume();
      const { message } = await heldUp(run, 'unknown_agent');
      await next();

      expect(message).toContain(named('newcomer'));
      await expectAnswer(run);
    },

    async 'a call whose tool it lacks waits, and is not refused'({ start, next }) {
      // Either worker may set a run up, and only the newer one tells the model of the tool.
      const { run, resume } = await eventually(async () => {
        const waiting = await startWaiting(start, [makes(call('added')), says('Done.')]);
        expect(waiting.first.visits[0].tools).toContain('added');
        return waiting;
      });
      await next();
      await resume();
      const { message } = await heldUp(run, 'agent_error');
      await next();

      expect(message).toContain('"added"');
      await expectAnswer(run);
      expect(await statusesOf(run)).toEqual(['ok', 'ok']);
    },

    async 'onFinish waits for a worker that has the agent'({ start, next, world, workflows }) {
      const hook = world.hook();
      const { run } = await startWaiting(start, [], { agent: 'newcomer', context: hook.key });
      await next();
      await run.cancel();
      await eventually(async () => {
        const { raw } = await workflows.getHandle(run.id).describe();
        expect(raw.pendingActivities[0].attempt).toBeGreaterThan(1);
      });
      await next();

      await reached(hook);
    },
  },
);

play(
  'when no worker has the agent',
  {
    modes: ['default'],
    async direct({ spawn }) {
      let worker;
      const replace = async () => {
        await worker?.drain();
        worker = await spawn({ release: 'old' });
      };
      return [replace, replace];
    },
  },
  {
    async 'a run that has not begun fails after a minute'({ start, next }) {
      const run = await start([], { agent: 'newcomer' });
      await next();
      const { message } = await heldUp(run, 'unknown_agent');
      // This stands in for the minute, once a new worker reads the journal.
      await sql(`update perdure.journal set at = at - interval '1 minute' where run = $1`, [run.id]);
      await next();

      expect(await run.result()).toMatchObject({ status: 'failed', reason: 'unknown_agent', message });
    },
  },
);

function heldUp(run, reason) {
  return eventually(async () => {
    const { heldUp } = await run.describe();
    expect(heldUp?.reason).toBe(reason);
    return heldUp;
  });
}
