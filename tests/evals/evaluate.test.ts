import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { agent, connect, evaluate, ModelError, openai, subagent } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { askUser, sleep } from 'perdure/tools';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { anyTool, calling, quiet, sql, unique } from '../support/harness.js';
import { startModelServer } from '../support/model-server.js';

const folder = mkdtempSync(join(tmpdir(), 'evals-'));
afterAll(() => rmSync(folder, { recursive: true }));

const run = (subject, cases, options = {}) =>
  evaluate(subject, cases, { folder, logger: quiet, onNotice: () => {}, ...options });
const named = (model, options = {}) => agent({ name: unique(), instructions: '', model, ...options });
const taskOf = ({ messages }) => messages[0].content[0].text;
const numbered = (count) => Array.from({ length: count }, (_, index) => ({ task: `${index}`, expected: index }));

test("a known share of right answers gives that rate, and the means match the model server's counts", async () => {
  await using server = await startModelServer(({ raw, results }) => {
    const number = Number(/Question (\d+)/.exec(raw)[1]);
    if (!results.length && number % 2) return { calls: [{ name: 'search', args: { query: 'rivers' } }] };
    return number % 4 ? `the River ${number}.` : 'No idea';
  });
  const context = [
    ['Rivers', ['They flow.']],
    ['Hills', ['They stand.']],
  ];
  const cases = numbered(12).map(({ task }) => ({ question: `Question ${task}`, answer: `River ${task}`, context }));
  const price = { input: 1, output: 2 };
  const result = await run(named(openai('test', { baseURL: server.url, apiKey: 'key', price })), cases);

  expect(result).toMatchObject({ cases: 12, passed: 9, completionRate: 0.75, meanSteps: server.requests.length / 12 });
  expect(result.meanInputTokens).toBe(server.billed().input / 12);
  expect(result.cost).toBeCloseTo((server.billed().input + 2 * server.billed().output) / 1e6, 9);
  expect(result.results[1].steps[0].calls[0].output).toBe('[{"title":"Rivers","text":"They flow."}]');
});

test('a failed run stays in the denominator, and trials give pass^k', async () => {
  const model = scriptedModel((request) => {
    if (taskOf(request) === '0') throw new ModelError('invalid_request', 'Refused.');
    return taskOf(request) === '1' && request.run.id.endsWith('-2') ? 'wrong' : taskOf(request);
  });
  const result = await evaluate({ agent: named(model), cases: numbered(3), trials: 2, folder, onNotice: () => {} });
  expect(result).toMatchObject({ cases: 3, trials: 2, completionRate: 0.5, passK: { 1: 0.5, 2: 1 / 3 } });
  expect(result.results[0]).toMatchObject({
    status: 'failed',
    passed: false,
    note: expect.stringContaining('Refused'),
  });
});

test('refuses, before any model call, a write with no stub in a sub-agent or a handoff', async () => {
  const model = scriptedModel(['0']);
  const inner = named(model, { tools: [anyTool('send', vi.fn(), { effect: 'idempotent' })] });
  const next = named(model, { tools: [anyTool('pay', vi.fn(), { effect: 'write' })] });
  const subject = named(model, { tools: [subagent(inner)], handoffs: [next] });
  await expect(run(subject, numbered(1))).rejects.toThrow('needs a stub for send, pay');
  await expect(run(subject, [{ task: 'No answer' }], { live: true })).rejects.toThrow('Case 1: there is no "expected"');
  expect(model.requests).toEqual([]);
  expect((await run(subject, numbered(1), { stubs: { [inner.name]: '', pay: '' } })).passed).toBe(1);
});

test.each([false, true])('nothing but a read acts for real unless live (%s)', async (live) => {
  const acted = [];
  const real = (name, options) => anyTool(name, (input) => acted.push(`${name}${input.method ?? ''}`), options);
  const tools = [
    real('stubbed', { effect: 'write', approval: true }),
    real('guarded', { approval: true }),
    real('http', { effect: ({ method }) => (method === 'GET' ? 'read' : 'write') }),
    { list: async () => [real('listed', { effect: 'write' })] },
    askUser(),
    sleep(),
  ];
  const calls = calling(
    'stubbed',
    'guarded',
    ['http', { method: 'GET' }],
    ['http', { method: 'POST' }],
    'listed',
    ['ask_user', { question: 'Well?' }],
    ['sleep', { seconds: 3600 }],
    ['remember_fact', { entity: 'customer', key: 'mood', value: 'calm' }],
  );
  const hooks = { onFinish: () => acted.push('hook'), onWaiting: () => acted.push('hook') };
  const subject = named(scriptedModel([calls, '0']), { tools, memory: { facts: true, episodes: true }, ...hooks });
  const tenant = unique();
  const result = await run(subject, numbered(1), { live, tenant, stubs: { stubbed: 'done' } });

  const write = live ? 'ok' : 'tool_error';
  const statuses = result.results[0].steps[0].calls.map(({ status }) => status);
  expect(statuses).toEqual(['ok', 'rejected', 'ok', write, write, 'timeout', 'ok', 'ok']);
  expect([...new Set(acted)].sort()).toEqual(live ? ['hook', 'httpGET', 'httpPOST', 'listed'] : ['httpGET']);
  expect(result.warnings).toHaveLength(live ? 2 : 4);
  for (const table of ['facts', 'past_runs']) {
    expect(await sql(`select from perdure.${table} where tenant = $1`, [tenant])).toHaveLength(Number(live));
  }
});

test('onPending can stand in for a person', async () => {
  const model = scriptedModel([calling(['ask_user', { question: 'Which?' }]), ({ results }) => results[0]]);
  const onPending = ({ id }, waiting) => waiting.resolve(id, { output: '0' });
  expect(await run(named(model, { tools: [askUser()] }), numbered(1), { onPending })).toMatchObject({
    passed: 1,
    warnings: [],
  });
});

test('the cost cap holds under concurrency, and a higher one resumes without paying twice', async () => {
  let [inFlight, most] = [0, 0];
  const reply = async (request) => {
    most = Math.max(most, ++inFlight);
    await delay(100);
    inFlight--;
    const said = request.results.length ? { text: taskOf(request) } : calling('look');
    return { ...said, usage: { inputTokens: 10, outputTokens: 100 } };
  };
  const model = scriptedModel(reply, { maxOutputTokens: 100, cost: ({ outputTokens }) => outputTokens / 100 });
  const subject = named(model, { tools: [anyTool('look')] });

  const first = await run(subject, numbered(8), { maxCost: 5.5, concurrency: 6 });
  expect(first).toMatchObject({ stopped: 'cost', cost: 5 });
  expect(first.completionRate).toBe((8 - first.unfinished) / 8);
  expect(model.requests).toHaveLength(5);
  expect(most).toBeGreaterThan(1);

  // Whatever ended before is counted, though nothing more can be paid for.
  const repeated = await run(subject, numbered(8), { maxCost: 5.5, concurrency: 1 });
  expect(repeated).toMatchObject({ stopped: 'cost', cost: 5, passed: first.passed });

  const second = await run(subject, numbered(8), { maxCost: 16.5, concurrency: 6 });
  expect(second).toMatchObject({ id: first.id, stopped: undefined, cost: 16, completionRate: 1 });
  expect(model.requests).toHaveLength(16);
  expect(most).toBeLessThanOrEqual(6);
});

test('a run that ends as the cap is reached is counted', async () => {
  const model = scriptedModel(taskOf, { cost: () => 1 });
  const result = await run(named(model), numbered(4), { maxCost: 2.5 });
  expect(result).toMatchObject({ stopped: 'cost', cost: 2, passed: 2, unfinished: 2 });
});

test('two evals at once stay apart, though their agents look the same', async () => {
  const name = unique();
  const results = await Promise.all(
    ['0', '1'].map((answer) => run(named(scriptedModel([answer]), { name }), numbered(1))),
  );
  expect(results.map(({ passed }) => passed)).toEqual([1, 0]);
});

test('a cost cap needs a price', async () => {
  const model = scriptedModel(['0'], { cost: undefined });
  await expect(run(named(model), numbered(1), { maxCost: 1 })).rejects.toThrow('needs the price');
});

test('a judge scores in runs of its own, and is paid from the same purse', async () => {
  const verdict = (request) =>
    JSON.stringify({ reason: 'Read it.', correct: JSON.parse(taskOf(request)).expected === 1 });
  const scorer = scriptedModel(verdict, { cost: () => 0.25 });
  const result = await run(named(scriptedModel(['one'])), numbered(2), { scorer });
  expect(result).toMatchObject({ cost: 0.5, results: [{ passed: false }, { passed: true, note: 'Read it.' }] });
});

test('a scorer that throws loses no run, and a finished eval is not resumed', async () => {
  const model = scriptedModel(['text']);
  const subject = named(model);
  await expect(run(subject, numbered(1), { scorer: () => 'yes' })).rejects.toThrow('Case 1: the scorer failed');
  const scorer = (answer) => ({ score: 0.6, note: answer });
  expect((await run(subject, numbered(1), { scorer })).results).toMatchObject([{ passed: true, note: 'text' }]);
  expect(model.requests).toHaveLength(1);
  const again = await run(subject, numbered(1), { scorer, threshold: 0.7 });
  expect([again.passed, model.requests.length]).toEqual([0, 2]);

  const client = await connect();
  onTestFinished(() => client.close());
  expect((await client.run(again.results[0].runId).episode()).answer).toBe('text');
});

test('a case with only calls passes by making them', async () => {
  const tools = [{ name: 'weather.get', parameters: { type: 'object', properties: { city: { type: 'string' } } } }];
  const cases = ['Oslo', 'Rome'].map((city) => ({
    question: city,
    tools,
    calls: [{ name: 'weather.get', arguments: { city } }],
  }));
  const result = await run(named(scriptedModel([calling(['weather.get', { city: 'oslo' }]), 'Done.'])), cases);
  expect(result).toMatchObject({ passed: 1, toolCallAccuracy: 0.5, validCallRate: 1 });
});
