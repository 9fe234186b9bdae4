// What a fleet asks of Temporal, by the server's own count, and how it shares a database with another namespace's.
import { copyFileSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { connect, subagent } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { reconcile } from '../../../src/temporal/reconcile.js';
import { openServices } from '../../../src/temporal/services.js';
import { sweep } from '../../../src/temporal/sweeper.js';
import { freePort, startCrashableTemporal } from '../../durability/support/servers.js';
import { eventually, expectAnswer, inMode, openStage, reached, waitingItem } from '../../durability/support/stage.js';
import { call, makes, says, uses } from '../../durability/support/world.js';
import { freshDatabase } from '../../support/database.js';
import { calling, gate, helper, openStack, sql, unique } from '../../support/harness.js';
import { buildRelease } from '../upgrade/release.js';

const NAMESPACES = ['counted', 'billed', 'first', 'second'];
let server;
let metricsPort;
let released;

beforeAll(async () => {
  released = prepareRelease();
  metricsPort = await freePort();
  server = await startCrashableTemporal([
    `--metrics-port=${metricsPort}`,
    ...NAMESPACES.map((name) => `--namespace=${name}`),
  ]);
});
afterAll(async () => {
  await server[Symbol.asyncDispose]();
  rmSync(dirname((await released).script), { recursive: true });
});

/** A stage on the shared server, which it leaves running. */
const openShared = () => openStage({ temporal: { address: server.address, [Symbol.asyncDispose]: async () => {} } });
const inNamespace = (namespace) => ({ temporal: { address: server.address, namespace } });

async function openClient(options) {
  const client = await connect(options);
  return Object.assign(client, { [Symbol.asyncDispose]: () => client.close() });
}

/** A client that stores its runs, and never gets to tell Temporal. */
function openDyingClient({ temporal, ...options }) {
  const interceptors = { workflow: [{ startWithDetails: () => Promise.reject(new Error('The client died.')) }] };
  return openClient({ ...options, temporal: { ...temporal, interceptors } });
}

/** A database with one worker of this release on it. 0.1.0 can start only before a newer client has migrated it. */
async function openFleet(stage, release) {
  const database = await freshDatabase();
  const options = { ...stage.services, databaseUrl: database.url };
  const first = await stage.spawn({ ...options, drainTime: 200, ...(release === '0.1.0' && (await released)) });
  const client = await connect(options);
  return { options, first, client, [Symbol.asyncDispose]: () => client.close().then(database.drop) };
}

/** Copies the worker and its agents to where "perdure" is 0.1.0. */
async function prepareRelease() {
  const folder = await buildRelease('578c613');
  const [script, file] = [join(folder, 'fleet-worker.js'), join(folder, 'fleet-agents.ts')];
  copyFileSync(new URL('../../support/processes/worker.js', import.meta.url), script);
  copyFileSync(new URL('../../durability/support/agents.ts', import.meta.url), file);
  return { script, file: pathToFileURL(file) };
}

/** The attempt that ended each of the run's activities. */
async function lastAttemptsOf({ workflows }, { id }) {
  await workflows.getHandle(id).result();
  const { events } = await workflows.getHandle(id).fetchHistory();
  return events.flatMap((event) => event.activityTaskStartedEventAttributes ?? []);
}

async function readMetric(name, ...labels) {
  const metrics = await (await fetch(`http://127.0.0.1:${metricsPort}/metrics`)).text();
  return metrics
    .split('\n')
    .filter((line) => line.startsWith(`${name}{`) && labels.every((label) => line.includes(label)))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}

const countRequests = (operation) =>
  readMetric('service_requests', `operation="${operation}"`, 'namespace="counted"', 'service_name="frontend"');

describe.concurrent('a fleet and Temporal', { timeout: 600_000 }, () => {
  test('a model call of 30 s is one action, and three workers look for terminated runs no more often than one', async () => {
    await using stage = await openShared();
    await Promise.all([1, 2, 3].map(() => stage.spawn(inNamespace('counted'))));
    await using client = await openClient({ ...stage.services, ...inNamespace('counted') });
    const answer = says('Done.').taking(30_000);
    const [began, listedBefore] = [Date.now(), await countRequests('ListWorkflowExecutions')];

    await expectAnswer(await client.start('clerk-default', stage.world.task([answer])));

    await eventually(async () => expect(await countRequests('RespondActivityTaskCompleted')).toBe(1));
    const others = ['RecordActivityTaskHeartbeat', 'RespondActivityTaskFailed', 'RespondActivityTaskFailedById'];
    expect(await Promise.all(others.map(countRequests))).toEqual([0, 0, 0]);
    // Each worker may also check the search attribute once.
    const listed = (await countRequests('ListWorkflowExecutions')) - listedBefore;
    expect(listed).toSatisfy((count) => count > 3 && count <= (Date.now() - began) / 2500 + 5);
  });

  test('a step costs the actions that the docs say', async () => {
    await using stage = await openShared();
    await stage.spawn(inNamespace('billed'));
    await using client = await openClient({ ...stage.services, ...inNamespace('billed') });
    const actionsOf = async (agent, tool, steps) => {
      const before = await readMetric('action', 'namespace="billed"');
      const script = [...Array.from({ length: steps }, () => makes(call(tool))), says('Done.')];
      await expectAnswer(await client.start(agent, stage.world.task(script)));
      // The server publishes its metrics once a second.
      await delay(3000);
      return (await readMetric('action', 'namespace="billed"')) - before;
    };

    // On a busy machine a local activity can outlast its workflow task, which then costs one more.
    const isAbout = (expected) => (actions) => actions >= expected && actions <= expected + 3;
    expect(await actionsOf('clerk-default', 'read', 0)).toSatisfy(isAbout(4));
    expect(await actionsOf('clerk-default', 'write', 10)).toSatisfy(isAbout(24));
    // The first read shows that the tool is quick.
    expect(await actionsOf('clerk-default', 'read', 10)).toSatisfy(isAbout(15));
    expect(await actionsOf('clerk-local', 'read', 10)).toSatisfy(isAbout(3));
  });

  test.each(['this release', '0.1.0'])(
    'an activity that reaches a frozen worker of %s, and so takes no claim, does not wait for its heartbeat timeout',
    async (release) => {
      await using stage = await openShared();
      await using fleet = await openFleet(stage, release);
      // Its polls stay open, and are the oldest, so Temporal hands it the next tasks.
      fleet.first.freeze();
      await stage.spawn(fleet.options);
      const start = () => fleet.client.start('clerk-default', stage.world.task([says('Done.')]));
      const runs = await Promise.all(Array.from({ length: 6 }, start));

      await Promise.all(runs.map((run) => expectAnswer(run)));
      const attempts = (await Promise.all(runs.map((run) => lastAttemptsOf(stage, run)))).flat();
      const failures = attempts.flatMap(({ lastFailure }) =>
        lastFailure ? [lastFailure.applicationFailureInfo?.type] : [],
      );
      expect(new Set(failures)).toEqual(new Set(['AttemptLost']));
    },
  );

  test('no model call of a killed worker waits for its heartbeat timeout, whatever else its run is waiting for', async () => {
    await using stage = await openShared();
    const worker = await stage.spawn();
    const { start } = inMode(stage, 'default');
    const outage = { status: 503, headers: { 'retry-after-ms': '100' } };
    // The second attempt at each is never answered, and the worker is killed during it.
    const replies = [1, 2].map(() => says(outage, new Promise(() => {}), 'Noted.'));
    const delegation = uses('helper-default', { task: stage.world.task([makes(call('refund'))]) });
    const runs = await Promise.all([start([makes(call('refund')), replies[0]]), start([delegation, replies[1]])]);
    await Promise.all(runs.map(waitingItem));
    await Promise.all(runs.map((run) => run.send('Any news?')));
    await Promise.all(replies.map((reply) => reached(reply, 2)));
    await worker.kill();
    await stage.spawn();

    for (const { id } of runs) {
      await eventually(async () => {
        const { events } = await stage.workflows.getHandle(id).fetchHistory();
        const failures = events.flatMap((event) => event.activityTaskStartedEventAttributes?.lastFailure ?? []);
        expect(failures).toMatchObject([{ applicationFailureInfo: { type: 'AttemptLost' } }]);
      });
    }
  });

  test('a call that 0.1.0 scheduled gets the frequent heartbeats that its timeout needs', async () => {
    await using stage = await openShared();
    await using fleet = await openFleet(stage, '0.1.0');
    const answer = says('Done.').held().taking(14_000);
    const run = await fleet.client.start('clerk-default', stage.world.task([answer]));
    await reached(answer);
    await Promise.all([fleet.first.drain(), stage.spawn(fleet.options)]);

    await expectAnswer(run);
    const [{ lastFailure }] = await lastAttemptsOf(stage, run);
    expect(lastFailure.message).toBe('the worker is stopping');
  });

  test('workers of two namespaces on one database and queue keep to their own runs', async () => {
    await using stage = await openShared();
    const [first, second] = ['first', 'second'].map((namespace) => ({ ...stage.services, ...inNamespace(namespace) }));
    const own = await stage.spawn({ ...first, release: 'old' });
    await using client = await openClient(first);
    await using stranger = await openClient(second);
    await using dying = await openDyingClient(first);
    const refunds = [call('refund'), call('refund')];
    const tasks = refunds.map((refund) => stage.world.task([makes(refund), says('Done.')]));
    const [waiting, oldWaiting] = await Promise.all(tasks.map((task) => client.start('clerk-default', task)));
    const [finished, oldFinished] = await Promise.all(
      [1, 2].map(() => client.start('clerk-default', stage.world.task([says('Done.')]))),
    );
    await Promise.all([waitingItem(waiting), waitingItem(oldWaiting), finished.result(), oldFinished.result()]);
    await own.drain();
    const [half, oldHalf] = [unique('half'), unique('half')];
    for (const id of [half, oldHalf])
      await dying.start('clerk-default', stage.world.task([says('Done.')]), { id }).catch(() => {});
    // As 0.1.0 stored them.
    await sql('update perdure.runs set namespace = null where key = any($1)', [
      [oldWaiting.id, oldFinished.id, oldHalf],
    ]);
    await Promise.all([waiting, oldWaiting].map(({ id }) => stranger.run(id).approve('1.1')));

    // The other namespace's worker sweeps, deletes and serves a reader, for long enough to expire a run of its own.
    await stage.spawn({ ...second, release: 'new', retention: '6s' });
    const reading = stranger.run(waiting.id).result();
    const its = await stranger.start('clerk-default', stage.world.task([says('Done.')]));
    // Not with `rejects`: Vitest would charge a try that fails to whichever concurrent test ends meanwhile.
    await eventually(async () => expect(await its.describe().catch(({ code }) => code)).toBe('not_found'));
    await expect(stranger.start('clerk-default', tasks[0], { id: waiting.id })).rejects.toThrow(
      'another Temporal namespace',
    );
    const statuses = async (ids) => Promise.all(ids.map(async (id) => (await client.run(id).describe()).status));
    expect(await statuses([finished.id, oldFinished.id, half, oldHalf])).toEqual([
      'completed',
      'completed',
      'queued',
      'queued',
    ]);
    expect(refunds.flatMap(({ visits }) => visits)).toEqual([]);

    await stage.spawn({ ...first, release: 'old' });
    await Promise.all([reading, expectAnswer(oldWaiting), expectAnswer(client.run(half))]);
    expect(refunds.flatMap(({ visits }) => visits)).toMatchObject([{ release: 'old' }, { release: 'old' }]);
    // Nothing says whose this one is, so neither starts it, but it can be cancelled.
    const services = await openServices(first, {});
    await reconcile(services, oldHalf).finally(() => services.close());
    expect(await statuses([oldHalf])).toEqual(['queued']);
    await client.run(oldHalf).cancel();
    expect(await client.run(oldHalf).result()).toMatchObject({ status: 'cancelled' });
  });

  test("a worker logs that the namespace's rate limit throttles it", async () => {
    const temporal = await startCrashableTemporal(['--dynamic-config-value=frontend.namespaceRPS=5']);
    await using stage = await openStage({ temporal });
    const log: string[] = [];
    await stage.spawn({ onLog: (line) => log.push(line) });
    const { start } = inMode(stage, 'default');

    await Promise.all(Array.from({ length: 15 }, () => start([makes(call('write')), says('Done.')])));
    await eventually(() =>
      expect(log.join('\n')).toMatch(/"cause":"namespace rate limit exceeded".*Temporal is throttling/),
    );
  });
});

describe('many at once', { timeout: 150_000 }, () => {
  test('1,500 starts that Temporal never heard of are repaired without a pause', async () => {
    const options = { taskQueue: unique('repair'), ...inNamespace('default') };
    await using dying = await openDyingClient(options);
    // They never end, so without a tenant of their own they would use up other tests' limit of active runs.
    const tenant = unique('tenant');
    await Promise.allSettled(Array.from({ length: 1500 }, () => dying.start('clerk', 'Do it.', { tenant })));
    await sql('update perdure.runs set check_at = now() where queue = $1', [options.taskQueue]);
    const services = await openServices(options, {});

    try {
      // A worker takes its next turn at once for as long as this returns false.
      while (!(await sweep(services)));
      const query = `TaskQueue = '${options.taskQueue}'`;
      await eventually(async () => expect((await services.temporal.workflow.count(query)).count).toBe(1500));
    } finally {
      await services.close();
    }
  });

  test('a sub-agent with a concurrency above 100 gets it', async () => {
    const [count, everyone] = [110, gate()];
    let begun = 0;
    const model = scriptedModel(async () => {
      if (++begun === count) everyone.open();
      return everyone.opened.then(() => 'Read.');
    });
    const reader = helper(model, { name: 'reader', local: true });
    const calls = Array.from({ length: count }, (_, page) => ['reader', { task: `Read page ${page}.` }]);
    const tools = [subagent(reader, { description: 'Reads.', concurrency: 200 })];
    const budget = { steps: 1000, toolCalls: 1000 };
    const stack = await openStack([helper(scriptedModel([calling(...calls), 'Done.']), { tools, budget })]);

    await expectAnswer(await stack.start()).finally(stack.stop);
    expect(begun).toBe(count);
  });
});
