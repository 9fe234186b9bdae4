import { connect, type Guard, ModelError } from 'perdure';
import { createHandler } from 'perdure/server';
import { scriptedModel } from 'perdure/testing';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { anyTool, calling, helper, openStack, sql, unique } from '../support/harness.js';
import { twoSteps } from './support.js';

const failedOnce = new Set();
const echo = scriptedModel(({ messages, run }) => {
  const { text } = messages[0].content[0] as { text: string };
  if (!run.context || failedOnce.has(text)) return text;
  failedOnce.add(text);
  throw new ModelError('authentication_failed', 'No.');
});
let payments = 0;
const pay = anyTool('pay', () => ++payments, { effect: 'write' });
let isFixed = false;
const failsAfterPaying = scriptedModel(({ messages }) => {
  if (messages.at(-1).role !== 'tool') return calling('pay');
  if (!isFixed) throw new ModelError('authentication_failed', 'No.');
  return 'Paid.';
});
const failsOnceAfterStep = scriptedModel(({ messages, run }) => {
  if (messages.at(-1).role !== 'tool') return calling('look');
  const { text } = messages[0].content[0] as { text: string };
  if (failedOnce.has(text)) return run.id;
  failedOnce.add(text);
  throw new ModelError('authentication_failed', 'No.');
});
const secrets: Guard = { name: 'secrets', input: () => ({ block: 'It has a secret.' }) };
const endless = scriptedModel(({ signal }) => new Promise((_, reject) => signal.addEventListener('abort', reject)));

let stack;
let client;
beforeAll(async () => {
  stack = await openStack([
    helper(failsAfterPaying, { name: 'payer', tools: [pay] }),
    helper(echo, { name: 'guarded', guards: [secrets] }),
    helper(echo),
    helper(failsOnceAfterStep, { name: 'stumbler', tools: [anyTool('look')] }),
    helper(twoSteps(), { name: 'paid', tools: [anyTool('look')] }),
    helper(endless, { name: 'endless' }),
    helper(twoSteps(), { name: 'asker', tools: [anyTool('look', () => 'Done.', { approval: true })] }),
  ]);
  ({ client } = stack);
});
afterAll(() => stack.stop());

async function* items(count) {
  for (let number = 1; number <= count; number++) yield { id: `item-${number}`, task: `Task ${number}` };
}

async function collect(batch) {
  const results = [];
  for await (const each of batch.results()) results.push(each);
  return results;
}

describe.concurrent('a batch', () => {
  test('outlives its client, is one batch for one id, and retries what failed', async ({ expect }) => {
    const id = unique();
    const other = await connect({ taskQueue: stack.taskQueue });
    const list = [{ task: 'a' }, { id: 'flaky', task: unique(), context: true }, { task: 'c' }];
    await Promise.all([1, 2].map(() => other.batch('helper', list, { id, concurrency: 2 })));
    await other.close();

    const batch = client.getBatch(id);
    expect(await batch.done()).toMatchObject({
      total: 3,
      queued: 0,
      running: 0,
      completed: 2,
      failed: 1,
      usage: { steps: 2 },
    });
    const failedRun = client.run((await collect(batch))[1].runId);
    await batch.retryFailed();
    const results = await collect(batch);
    expect((await failedRun.describe()).retriedBy).toBe(results[1].runId);
    expect((await failedRun.retry()).id).toBe(results[1].runId);
    expect(results.map(({ id, result }) => [id, result.answer])).toEqual([
      ['1', 'a'],
      ['flaky', list[1].task],
      ['3', 'c'],
    ]);
    expect(await batch.progress()).toMatchObject({ completed: 3, failed: 0, usage: { steps: 3 } });
    expect((await client.run(results[0].runId).describe()).status).toBe('completed');
    await expect(client.batch('paid', [], { id })).rejects.toMatchObject({ code: 'conflict' });
    await expect(client.as({ tenant: 'other' }).getBatch(id).progress()).rejects.toMatchObject({ code: 'not_found' });
  });

  test('retries an item from its last step, and not once the record of its writes is gone', async ({ expect }) => {
    const batch = await client.batch('payer', [{ task: 'a' }, { task: 'b' }, { id: 'bad', error: 'Damaged.' }]);
    expect(await batch.done()).toMatchObject({ failed: 3 });
    await client.run((await collect(batch))[1].runId).delete();
    isFixed = true;
    await batch.retryFailed();
    expect(await batch.done()).toMatchObject({ completed: 1, failed: 2 });
    expect((await collect(batch)).map(({ result }) => result)).toMatchObject([
      { answer: 'Paid.' },
      { reason: 'authentication_failed' },
      { reason: 'invalid_start', message: 'Damaged.' },
    ]);
    expect(payments).toBe(2);
  });

  test("takes an earlier batch's results for the items that are the same", async ({ expect }) => {
    const view = client.as({ tenant: unique() });
    const same = { id: 'same', task: 'a' };
    const first = await view.batch('helper', [same, { id: 'changed', task: 'b' }, { id: 'mended', error: 'Damaged.' }]);
    const [earlier] = await collect(first);
    const list = [{ id: 'new', task: 'a' }, { id: 'changed', task: 'c' }, same, { id: 'mended', task: 'd' }];
    const second = await view.batch('helper', list, { reuse: first.id });

    expect(await second.done()).toMatchObject({ completed: 4, usage: { steps: 3 } });
    const results = await collect(second);
    expect([results.map(({ result }) => result.answer), results[2]]).toEqual([['a', 'c', 'a', 'd'], earlier]);
    const otherwise = await view.batch('helper', [same], { reuse: first.id, permissions: ['more'] });
    expect(await otherwise.done()).toMatchObject({ usage: { steps: 1 } });
    const stranger = client.as({ tenant: unique() });
    await expect(stranger.batch('helper', [same], { reuse: first.id })).rejects.toMatchObject({ code: 'not_found' });
  });

  test("goes on from the last step of an earlier batch's item, and recognises one that has moved", async ({
    expect,
  }) => {
    const [twice, once] = [{ task: unique() }, { task: unique() }];
    const first = await client.batch('stumbler', [once, twice, twice], { concurrency: 1 });
    expect(await first.done()).toMatchObject({ failed: 2, completed: 1 });
    const earlier = await collect(first);
    const without = await client.batch('stumbler', [], { reuse: first.id });

    const list = [{ task: unique() }, twice, twice, once];
    const second = await client.batch('stumbler', list, { reuse: [without.id, first.id] });
    expect(await second.done()).toMatchObject({ failed: 1, completed: 3 });
    const runIds = (await collect(second)).map(({ runId }) => runId);
    const retries = await Promise.all(earlier.map(async ({ runId }) => (await client.run(runId).describe()).retriedBy));
    expect([...retries, earlier[2].runId]).toEqual([runIds[3], runIds[1], undefined, runIds[2]]);
  });

  test('continues a run only once, however many batches share it', async ({ expect }) => {
    const view = client.as({ tenant: unique() });
    const list = [{ task: unique() }];
    const first = await view.batch('stumbler', list);
    await first.done();
    const later = await Promise.all([1, 2].map(() => view.batch('stumbler', list, { reuse: first.id })));
    await first.retryFailed();
    const results = (await Promise.all([first, ...later].map(collect))).flat();
    expect(results).toMatchObject(Array(3).fill({ result: { answer: results[0].runId } }));
  });

  test('asks again for an approval that a cancel had dropped', async ({ expect }) => {
    const view = client.as({ tenant: unique() });
    const batch = await view.batch('asker', items(1));
    const waiting = () => expect.poll(() => view.pending()).toHaveLength(1);
    await waiting();
    await batch.cancel();
    await batch.done();
    const next = await view.batch('asker', items(1), { reuse: batch.id });
    await waiting();
    await next.cancel();
  });

  test('does not reuse a batch that is still going on', async ({ expect }) => {
    const busy = await client.batch('endless', items(1));
    await expect(client.batch('endless', items(1), { reuse: busy.id })).rejects.toMatchObject({ code: 'conflict' });
    await busy.cancel();
  });

  test('goes on past an item whose journal cannot be read', async ({ expect }) => {
    const batch = await client.batch('stumbler', [{ task: unique() }, { task: unique() }]);
    expect(await batch.done()).toMatchObject({ failed: 2 });
    const [{ runId }] = await collect(batch);
    await sql(`update perdure.journal set body = '{}' where run = $1 and type = 'step.finished'`, [runId]);
    await batch.retryFailed();
    expect(await batch.done()).toMatchObject({ completed: 1, failed: 1 });
  });

  test('keeps no copy of a task that a guard has blocked', async ({ expect }) => {
    const task = unique();
    const batch = await client.batch('guarded', [{ task }]);
    await batch.done();
    expect(await sql('select from perdure.batch_items where request like $1', [`%${task}%`])).toEqual([]);
    await batch.retryFailed();
    expect(await batch.progress()).toMatchObject({ failed: 1, queued: 0 });
  });

  test('keeps to one budget, and goes on when it is raised', async ({ expect }) => {
    const batch = await client.batch('paid', items(12), { budget: { cost: 0.004 }, concurrency: 4 });
    const { usage, completed, failed } = await batch.done();
    expect(usage.cost).toBeLessThanOrEqual(0.004);
    expect([completed > 0, failed > 0, completed + failed]).toEqual([true, true, 12]);
    expect((await collect(batch)).at(-1).result).toMatchObject({ status: 'exhausted', reason: 'quota' });
    await batch.update({ budget: { cost: 1 } });
    await batch.retryFailed();
    expect(await batch.done()).toMatchObject({ completed: 12 });
  });

  test('runs no more at once than it may, and can be cancelled and erased', async ({ expect }) => {
    const view = client.as({ tenant: unique() });
    const batch = await view.batch('endless', items(5), { concurrency: 2 });
    await expect.poll(() => batch.progress()).toMatchObject({ queued: 3, running: 2 });
    await batch.cancel();
    expect(await batch.done()).toMatchObject({ failed: 5 });
    expect((await collect(batch)).map(({ result }) => result.status)).toEqual(Array(5).fill('cancelled'));
    await view.erase({});
    expect(await view.batches()).toEqual([]);
  });

  test('with a bad item runs nothing, and leaves its id free', async ({ expect }) => {
    const id = unique();
    const start = (list) => client.batch('helper', list, { id });
    await expect(start([{ task: 'a' }, { task: ' ' }])).rejects.toThrow('The task of item 2 is empty');
    await expect(
      start([
        { id: 7, task: 'a' },
        { id: '7', task: 'b' },
      ]),
    ).rejects.toThrow('Item 2 has the id "7"');
    expect(await (await start([])).done()).toMatchObject({ total: 0 });
  });

  test('and quotas are served over HTTP, where only an operator sets a quota', async ({ expect }) => {
    const tenant = unique();
    const callers = { operator: { allTenants: true }, tenant: { tenant }, user: { tenant, user: 'ada' } };
    const handler = createHandler({
      client,
      authenticate: (token) => ({
        name: 'test',
        rights: ['budget'],
        permissions: [],
        ...callers[token],
      }),
    });
    const send = (as, method, path, body?) =>
      handler(
        new Request(`http://localhost/v1${path}`, {
          method,
          headers: { authorization: `Bearer ${as}` },
          body: JSON.stringify(body),
        }),
      );

    const quota = { tenant, cost: 5, per: 'day' };
    expect((await send('tenant', 'POST', '/quotas', quota)).status).toBe(403);
    expect(await (await send('operator', 'POST', '/quotas', quota)).json()).toMatchObject(quota);
    const batch = { agent: 'paid', id: 'night', items: [{ task: 'Go.' }] };
    expect((await send('user', 'POST', '/batches', batch)).status).toBe(403);
    expect((await send('tenant', 'POST', '/batches', batch)).status).toBe(201);
    await expect
      .poll(async () => (await send('tenant', 'GET', '/batches/night')).json())
      .toMatchObject({ completed: 1 });
    expect(await (await send('tenant', 'GET', '/batches/night/items')).json()).toMatchObject({
      items: [{ result: { answer: 'Done.' } }],
    });
    expect(await (await send('tenant', 'GET', '/quotas')).json()).toMatchObject({
      quotas: [{ spent: { tokens: 600 } }],
    });
    expect(await (await send('tenant', 'GET', '/costs?by=model')).json()).toMatchObject({
      costs: [{ model: 'scripted' }],
    });
    expect((await send('operator', 'DELETE', `/quotas?tenant=${tenant}`)).status).toBe(204);
    expect(await client.quota({ tenant })).toBeUndefined();
  });
});
