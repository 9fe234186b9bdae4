// What is done to a run from Temporal's side, and what a dead client leaves half done.
import { connect } from 'perdure';
import { expect, onTestFinished, test } from 'vitest';
import { WORKFLOW_TYPE } from '../../src/protocol/control.js';
import { stopFor } from '../../src/protocol/stop.js';
import { openRunLog } from '../../src/store/journal.js';
import { haltRun } from '../../src/store/run-control.js';
import { finishRun } from '../../src/temporal/finish.js';
import { openServices } from '../../src/temporal/services.js';
import { sweepTerminated } from '../../src/temporal/sweeper.js';
import { unique } from '../support/harness.js';
import {
  callsOf,
  eventually,
  expectAnswer,
  play,
  reached,
  statusesOf,
  visitsOf,
  waitingItem,
} from './support/stage.js';
import { call, makes, says, uses } from './support/world.js';

const oneWorker = { direct: ({ spawn }) => spawn().then(() => []) };
const TERMINATED = { status: 'cancelled', reason: 'terminated' };

/** Unlike `result()`, this only reads, so whatever ends the run is the worker. */
function hasStatus(run, status) {
  return eventually(async () => expect((await run.describe()).status).toBe(status));
}

/** A client that dies after its write to Postgres, before it can tell Temporal. */
async function withDyingClient(services, act) {
  const die = () => Promise.reject(new Error('The client died.'));
  const interceptors = { workflow: [{ startWithDetails: die, signal: die, cancel: die }] };
  const client = await connect({ ...services, temporal: { ...services.temporal, interceptors } });
  await expect(act(client).finally(() => client.close())).rejects.toThrow('The client died.');
}

/** Back to before the workflow did anything, as the UI's "first workflow task" does. */
async function reset(workflows, workflowId) {
  const { workflowService, options } = workflows;
  // Local activities run inside the first workflow task, so their effects can show before it has finished.
  await eventually(async () =>
    expect((await workflows.getHandle(workflowId).describe()).historyLength).toBeGreaterThan(3),
  );
  const { namespace } = options;
  const workflowExecution = { workflowId };
  const request = { namespace, workflowExecution, workflowTaskFinishEventId: 4, requestId: unique() };
  await workflowService.resetWorkflowExecution(request);
}

play('when a workflow is terminated', oneWorker, {
  async 'the model call is aborted, the run ends, and its session goes on'({ start, workflows }) {
    const [session, answer] = [unique('session'), says('Never read.').held()];
    const run = await start([makes(call('read')), answer], { session });
    const queued = await start([says('Done.')], { session });
    await reached(answer);
    await workflows.getHandle(run.id).terminate();

    await hasStatus(queued, 'completed');
    expect(await run.result()).toMatchObject(TERMINATED);
    expect(answer.visits[0].hungUp).toBe(true);
  },

  async 'guarantee 3: a write in flight is waited for, and recorded'({ start, workflows }) {
    const [write, read] = [call('slow_write', { output: 'paid' }).held(), call('read').held()];
    const run = await start([makes(write, read)]);
    await Promise.all([reached(write), reached(read)]);
    await workflows.getHandle(run.id).terminate();
    await eventually(async () => expect(await run.send('Hello?').catch(String)).toMatch('is being stopped'));
    write.release();

    expect(await run.result()).toMatchObject({ status: 'cancelled' });
    expect(await callsOf(run)).toMatchObject([{ status: 'ok', output: 'paid' }, { status: 'cancelled' }]);
  },

  async 'its sub-agents end too, and their approvals can no longer be given'(stage) {
    const refund = call('refund');
    const { run, child } = await startWithChild(stage, [makes(refund)]);
    const { id } = await waitingItem(run);
    await stage.workflows.getHandle(run.id).terminate();

    await hasStatus(run, 'cancelled');
    expect(await child.result()).toMatchObject({ status: 'cancelled' });
    await expect(run.approve(id)).rejects.toMatchObject({ code: 'conflict' });
    expect(refund.visits).toHaveLength(0);
  },

  async "a sub-agent's end is an observation for its parent"(stage) {
    const { run, child } = await startWithChild(stage, [makes(call('refund'))]);
    await waitingItem(run);
    await stage.workflows.getHandle(child.id).terminate();

    await expectAnswer(run);
    expect(await statusesOf(run)).toEqual(['cancelled']);
  },
});

async function startWithChild({ start, world, named, client }, steps) {
  const run = await start([uses(named('helper'), { task: world.task(steps) }), says('Done.')]);
  return { run, child: client.run(`${run.id}~1.1`) };
}

/** Resets the workflow while a held reply or call is in flight. */
async function resetDuring(held, run, workflows) {
  await reached(held);
  await reset(workflows, run.id);
  held.release();
}

play('when a workflow is reset', oneWorker, {
  async 'guarantee 2: a finished run gives its stored result'({ start, workflows }) {
    const write = call('write');
    const steps = [makes(write), says('Done.')];
    const run = await start(steps);
    const before = await workflows.getHandle(run.id).result();
    await reset(workflows, run.id);

    expect(await workflows.getHandle(run.id).result()).toEqual(before);
    expect(visitsOf(write, ...steps)).toEqual([1, 1, 1]);
  },

  async 'guarantee 2: a run in flight catches up through the journal, with its budget'({ start, workflows }) {
    const [write, inFlight] = [call('write'), call('slow_write').held()];
    const steps = [makes(write), makes(inFlight), says('Closing.')];
    const run = await start(steps, { budget: { steps: 2 } });
    await resetDuring(inFlight, run, workflows);

    expect(await run.result()).toMatchObject({ status: 'exhausted', partial: 'Closing.', usage: { steps: 2 } });
    expect(await statusesOf(run)).toEqual(['ok', 'ok']);
    expect(visitsOf(write, inFlight, ...steps)).toEqual([1, 1, 1, 1, 1]);
  },

  async 'a sub-agent gets none of the time that its parent has used'({ start, world, named, workflows, client }) {
    const delegation = uses(named('helper'), { task: world.task([says('Helped.')]) }).held();
    const run = await start([makes(call('read').taking(5000)), delegation, says('Done.')], { budget: { time: '1m' } });
    await resetDuring(delegation, run, workflows);

    await expectAnswer(run);
    expect((await client.run(`${run.id}~2.1`).describe()).budget.time).toBeLessThanOrEqual(55_000);
  },

  async 'guarantee 2: a sub-agent in flight carries on'(stage) {
    const [write, refund] = [call('write'), call('refund')];
    const { run } = await startWithChild(stage, [makes(write), makes(refund), says('Helped.')]);
    const { id } = await waitingItem(run);
    await reset(stage.workflows, run.id);
    await run.approve(id);

    await expectAnswer(run);
    expect(await callsOf(run)).toMatchObject([{ status: 'ok', output: 'Helped.' }]);
    expect(visitsOf(write, refund)).toEqual([1, 1]);
  },

  async 'guarantee 2: a run that was steered out of a loop is not stuck on the way'({ start, workflows }) {
    const read = call('read');
    const repeats = (count) => Array.from({ length: count }, () => makes(read));
    const steered = makes(read).held();
    const run = await start([...repeats(2), steered, ...repeats(3), makes(call('refund')), says('Done.')]);
    await reached(steered);
    await run.send('Keep checking.');
    steered.release();
    const { id } = await waitingItem(run);
    await reset(workflows, run.id);
    await run.approve(id);

    await expectAnswer(run);
  },
});

const CUT_SHORT = { text: 'It was', finish: 'length' };

play('when a workflow is reset after its run reached a limit', oneWorker, {
  async 'it does not ask again for tokens that it was given'({ start, workflows }) {
    const steps = [says(CUT_SHORT), makes(call('read')).held(), says('Done.')];
    const run = await start(steps, { agent: 'pauser', budget: { tokens: 6000 } });
    await waitingItem(run);
    await run.extend({ tokens: 100_000 });
    await resetDuring(steps[1], run, workflows);

    await expectAnswer(run);
  },

  async 'it uses tokens that it was given while the reply was being cut short'({ start, workflows }) {
    const steps = [says(CUT_SHORT).held(), makes(call('read')).held(), says('Done.')];
    const run = await start(steps, { budget: { tokens: 6000 } });
    await reached(steps[0]);
    await run.extend({ tokens: 100_000 });
    steps[0].release();
    await resetDuring(steps[1], run, workflows);

    await expectAnswer(run);
  },

  async 'it does not ask again for money that it was given for a charge'({ start, workflows }) {
    const purchase = () => call('read', { charge: 5, output: 'bought' });
    const steps = [makes(purchase()), makes(purchase()).held(), says('Done.')];
    const run = await start(steps, { agent: 'pauser', budget: { cost: 1 } });
    await waitingItem(run);
    await run.extend({ cost: 100 });
    await resetDuring(steps[1], run, workflows);

    await expectAnswer(run);
    expect(await statusesOf(run)).toEqual(['budget_exceeded', 'ok']);
  },

  async 'it asks for money if a charge was too large in spite of an extension'({ start, workflows }) {
    const purchase = makes(call('read', { charge: 5 })).held();
    const run = await start([purchase, says('Done.')], { agent: 'pauser', budget: { cost: 1 } });
    await reached(purchase);
    await run.extend({ cost: 1 });
    purchase.release();
    await waitingItem(run);
    await reset(workflows, run.id);
    await run.extend({ cost: 100 });

    await expectAnswer(run);
  },

  async 'it does not spend an extension on the calls that were refused'({ start, workflows }) {
    const reads = (count) => makes(...Array.from({ length: count }, () => call('read')));
    const steps = [reads(3), reads(2).held(), says('Done.')];
    const run = await start(steps, { agent: 'pauser', budget: { toolCalls: 1 } });
    await waitingItem(run);
    await run.extend({ toolCalls: 2 });
    await resetDuring(steps[1], run, workflows);

    await expectAnswer(run);
    expect(await statusesOf(run)).toEqual(['ok', 'budget_exceeded', 'budget_exceeded', 'ok', 'ok']);
  },
});

play('when a client dies between its two writes', oneWorker, {
  async 'guarantee 1: the run is started'({ services, client, named, world }) {
    const id = unique('half');
    await withDyingClient(services, (dying) => dying.start(named('clerk'), world.task([says('Done.')]), { id }));

    await hasStatus(client.run(id), 'completed');
  },

  async 'guarantee 8: the approval, the message and the cancel arrive'({ services, start }) {
    const reply = says('Still waiting.');
    const runs = await Promise.all([says('Done.'), reply, says()].map((last) => start([makes(call('refund')), last])));
    const [approved, steered, cancelled] = runs;
    await Promise.all(runs.map(waitingItem));
    await withDyingClient(services, (dying) => dying.run(approved.id).approve('1.1'));
    await withDyingClient(services, (dying) => dying.run(steered.id).send('Any news?'));
    await withDyingClient(services, (dying) => dying.run(cancelled.id).cancel());

    await Promise.all([hasStatus(approved, 'completed'), reached(reply), hasStatus(cancelled, 'cancelled')]);
  },
});

play(
  'with no worker alive',
  { modes: ['default'], direct: ({ spawn }) => spawn().then((worker) => [worker.kill]) },
  {
    async 'a reader that waits learns of a terminate'({ start, next, workflows }) {
      const run = await start([makes(call('refund'))]);
      await waitingItem(run);
      await next();
      await workflows.getHandle(run.id).terminate();

      expect(await run.result()).toMatchObject(TERMINATED);
      expect(await run.describe()).toMatchObject({ status: 'cancelled', pending: [] });
    },

    async 'a run whose id another workflow has taken fails, also at the second try'(stage) {
      const { start, next, workflows } = stage;
      const runs = [await start([makes(call('refund'))]), await start([makes(call('refund'))])];
      await Promise.all(runs.map(waitingItem));
      await next();
      const options = { taskQueue: unique('other'), workflowIdConflictPolicy: 'TERMINATE_EXISTING' };
      await Promise.all(runs.map(({ id }) => workflows.start('other', { ...options, workflowId: id })));
      const { database, close } = await openServices(stage.services, {});
      await haltRun(database, runs[1].id, 'terminated').finally(close);

      for (const run of runs) expect(await run.result()).toMatchObject({ status: 'failed', reason: 'terminated' });
    },

    async 'a reader that waits starts a run that was half started'({ next, services, client, named, workflows }) {
      await next();
      const id = unique('half');
      await withDyingClient(services, (dying) => dying.start(named('clerk'), 'Do it.', { id }));
      const reading = client.run(id).result();
      await eventually(() => workflows.getHandle(id).terminate());

      expect(await reading).toMatchObject(TERMINATED);
    },
  },
);

async function queueWithoutWorker() {
  const taskQueue = unique('sweeper');
  const [client, services] = await Promise.all([connect({ taskQueue }), openServices({ taskQueue }, {})]);
  onTestFinished(() => Promise.all([client.close(), services.close()]));
  return { taskQueue, client, services };
}

test.each([
  ['at the first try', false],
  ['at the second try', true],
])('a run whose workflow timed out ends as failed, %s', async (_, wasTried) => {
  const { taskQueue, client, services } = await queueWithoutWorker();
  const workflowId = unique('timed-out');
  await withDyingClient({ taskQueue }, (dying) => dying.start('clerk', 'Do it.', { id: workflowId }));
  const options = { taskQueue, workflowId, workflowExecutionTimeout: '1s' };
  await expect(services.temporal.workflow.execute(WORKFLOW_TYPE, options)).rejects.toThrow('timed out');
  if (wasTried) await haltRun(services.database, workflowId, 'terminated');

  expect(await client.run(workflowId).result()).toMatchObject({ status: 'failed', reason: 'terminated' });
});

test('a run that is being ended keeps its reason when its deadline passes meanwhile', async () => {
  const { client, services } = await queueWithoutWorker();
  const run = await client.start('clerk', 'Do it.');
  await haltRun(services.database, run.id, 'blocked');
  await finishRun(services, openRunLog(services.database, run.id), stopFor('deadline'));

  expect(await run.result()).toMatchObject({ status: 'failed', reason: 'blocked' });
});

test('a worker that starts ten minutes after a terminate finds it at once', async () => {
  const { client, services } = await queueWithoutWorker();
  const run = await client.start('clerk', 'Do it.');
  await services.temporal.workflow.getHandle(run.id).terminate();

  const firstLook = { now: new Date(Date.now() + 600_000), since: null };
  await expect.poll(() => sweepTerminated(services, firstLook).then(() => run.describe())).toMatchObject(TERMINATED);
});

test('a reader of many quiet runs asks Temporal about one at a time, and learns of every terminate', async () => {
  const taskQueue = unique('quiet');
  const services = await openServices({ taskQueue }, {});
  const { connection, workflowService } = services.temporal;
  const client = await connect({ taskQueue, temporal: { connection } });
  onTestFinished(() => client.close().finally(services.close));
  let [inFlight, most] = [0, 0];
  const describe = workflowService.describeWorkflowExecution.bind(workflowService);
  workflowService.describeWorkflowExecution = (request) => {
    most = Math.max(most, ++inFlight);
    return describe(request).finally(() => inFlight--);
  };
  const runs = await Promise.all(Array.from({ length: 10 }, () => client.start('clerk', 'Do it.')));
  await Promise.all(runs.map((run) => services.temporal.workflow.getHandle(run.id).terminate()));

  expect(await Promise.all(runs.map((run) => run.result()))).toMatchObject(runs.map(() => TERMINATED));
  expect(most).toBe(1);
});
