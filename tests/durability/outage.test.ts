import { setTimeout as delay } from 'node:timers/promises';
import { expect } from 'vitest';
import { sql, unique } from '../support/harness.js';
import { startCrashablePostgres, startCrashableTemporal } from './support/servers.js';
import { eventually, expectAnswer, play, reached, statusesOf, textOf, visitsOf, waitingItem } from './support/stage.js';
import { call, makes, says } from './support/world.js';

/** Longer than a heartbeat's timeout and a claim's lease. */
const OUTAGE_MS = 13_000;

/** Two workers. The first upheaval crashes the server, and the second brings it back. */
const crashing = (service, start) => ({
  servers: async () => ({ [service]: await start() }),
  async direct({ spawn, [service]: server }) {
    await Promise.all([spawn(), spawn()]);
    return [() => server.crash(), () => delay(OUTAGE_MS).then(() => server.restart())];
  },
});

/** Has a model call and each kind of tool call in flight, and lets them end during the outage or after it. */
const callsEnding =
  (when) =>
  async ({ start, next }) => {
    const answer = says('Done.').held();
    const calls = ['read', 'idempotent', 'slow_write'].map((tool) => call(tool).held());
    const [thinking, acting] = await Promise.all([start([answer]), start([makes(...calls), says('Done.')])]);
    const points = [answer, ...calls];
    await Promise.all(points.map((point) => reached(point)));
    const reading = Promise.all([textOf(thinking), expectAnswer(acting)]);
    await next();
    if (when === 'during') for (const point of points) point.release();
    await next();
    for (const point of points) point.release();

    expect((await reading)[0]).toBe('Done.');
    expect(await statusesOf(acting)).toEqual(['ok', 'ok', 'ok']);
    expect(visitsOf(...points)).toEqual([1, 1, 1, 1]);
  };

const callsInFlight = {
  'guarantees 1 and 2: calls that end meanwhile are kept, and readers wait': callsEnding('during'),
  'guarantees 1 and 2: calls that outlast it are not repeated': callsEnding('after'),
};

play('when Temporal is down', crashing('temporal', startCrashableTemporal), {
  ...callsInFlight,

  async 'guarantee 8: a run that is started meanwhile is carried out'({ start, next }) {
    await next();
    const run = await start([says('Done.')]);
    await next();

    await expectAnswer(run);
  },

  async 'guarantee 8: an approval, a message, more budget or a cancel given meanwhile arrives'({ start, next }) {
    const [refund, reply] = [call('refund'), says('Still waiting.')];
    const scripts = [[makes(refund), says('Done.')], [makes(call('refund')), reply], [makes(call('refund'))]];
    const runs = await Promise.all([
      ...scripts.map((steps) => start(steps)),
      start([makes(call('read')), says('Done.')], { agent: 'pauser', budget: { steps: 1 } }),
    ]);
    const [approved, steered, cancelled, extended] = runs;
    await Promise.all(runs.map(waitingItem));
    await next();
    await Promise.all([
      approved.approve('1.1'),
      steered.send('Any news?'),
      cancelled.cancel(),
      extended.extend({ steps: 1 }),
    ]);
    await next();

    await Promise.all([expectAnswer(approved), expectAnswer(extended), reached(reply)]);
    expect(await cancelled.result()).toMatchObject({ status: 'cancelled' });
    expect(refund.visits).toHaveLength(1);
  },

  async "guarantee 1: a session's next run hears that the first ended meanwhile"({ start, next, workflows }) {
    const [session, first] = [unique('session'), says('First.').held()];
    const earlier = await start([first], { session });
    const queued = await start([says('Done.')], { session });
    await reached(first);
    await eventually(async () =>
      expect((await workflows.getHandle(queued.id).describe()).historyLength).toBeGreaterThan(3),
    );
    await next();
    first.release();
    await expectAnswer(earlier, 'First.');
    await next();

    await expectAnswer(queued);
  },
});

play(
  'when Postgres crashes just as a model call begins',
  {
    modes: ['default'],
    servers: async () => ({ postgres: await startCrashablePostgres() }),
    direct: ({ spawn }) => spawn().then(() => []),
  },
  {
    async 'guarantee 2: the reply is kept, though the claim on it was lost'({ start, postgres }) {
      const answer = says('Done.').held();
      const run = await start([answer]);
      await reached(answer);
      // A claim is committed without waiting for the disk. Whether a crash takes it is chance, so it is taken here.
      await sql('delete from perdure.claims', [], postgres.address);
      await postgres.crash();
      answer.release();
      await postgres.restart();

      await expectAnswer(run);
      expect(answer.visits).toHaveLength(1);
    },
  },
);

play('when Postgres is down', crashing('postgres', startCrashablePostgres), {
  ...callsInFlight,

  async 'guarantee 8: what cannot be stored is refused, and can be given again'({ start, next }) {
    const refund = call('refund');
    const run = await start([makes(refund), says('Done.')]);
    await waitingItem(run);
    await next();
    await expect(run.approve('1.1')).rejects.toMatchObject({ code: 'unavailable' });
    await expect(start([])).rejects.toMatchObject({ code: 'unavailable' });
    await next();

    await run.approve('1.1');
    await expectAnswer(run);
    expect(refund.visits).toHaveLength(1);
  },
});

play(
  'when the provider is down',
  { direct: ({ spawn }) => spawn().then(() => []) },
  {
    async 'guarantee 1: the run says why it is held up, and goes on afterwards'({ start }) {
      const broken = { text: 'Half of a reply', delayMs: 30, interrupt: 'break' };
      const overloaded = { status: 503, headers: { 'retry-after-ms': '1' } };
      const run = await start([says(broken, { status: 500 }, ...Array(6).fill(overloaded), 'Done.')]);

      await eventually(async () => expect((await run.describe()).heldUp.reason).toBe('provider_unavailable'));
      await expectAnswer(run);
      expect(await textOf(run)).toBe('Done.');
    },
  },
);
