import fc from 'fast-check';
import { subagent } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { expect, test } from 'vitest';
import {
  anyTool,
  calling,
  eventsOf,
  gate,
  helper,
  pendingOf,
  runToEnd,
  seen,
  temporalClient,
  withStack,
} from '../support/harness.js';
import { said, withProvider } from '../support/provider.js';

const delegating = (tasks, name = 'child') =>
  scriptedModel([calling(...tasks.map((task) => [name, { task }])), ({ results }) => results.join()]);
const taskOf = ({ messages }) => messages[0].content[0].text;

test('five sub-agents run at once, each with its own context, and their usage rolls up', async () => {
  const allStarted = gate();
  const model = scriptedModel(async (request) => {
    if (model.requests.length === 5) allStarted.open();
    await allStarted.opened;
    return taskOf(request).toUpperCase();
  });
  const parent = helper(delegating([...'abcde']), { tools: [subagent(helper(model, { name: 'child' }))] });
  const { result, client, run, calls } = await runToEnd(parent, 'Parent secret');

  expect(result).toMatchObject({ answer: 'A,B,C,D,E', usage: { steps: 7, toolCalls: 5 } });
  expect(model.requests.map(seen).join()).not.toContain('secret');
  expect(await client.runs({ parent: run.id })).toHaveLength(5);
  expect(await client.run(calls[1].child).episode()).toMatchObject({ task: 'b', answer: 'B' });
});

test('concurrency limits how many run at once', async () => {
  let [now, most] = [0, 0];
  const tools = [anyTool('enter', () => (most = Math.max(most, ++now))), anyTool('leave', () => now--)];
  const child = helper(scriptedModel([calling('enter'), calling('leave'), 'ok']), { name: 'child', tools });
  const { result } = await runToEnd(helper(delegating([...'abcde']), { tools: [subagent(child, { concurrency: 2 })] }));
  expect([result.answer, most]).toEqual(['ok,ok,ok,ok,ok', 2]);
});

test("a sub-agent's failure is an observation, with what it had found", async () => {
  const model = scriptedModel((request) =>
    taskOf(request) === 'fail'
      ? ''
      : request.toolChoice === 'none'
        ? 'Half.'
        : calling(['look', { n: request.results.length }]),
  );
  const child = helper(model, { name: 'child', tools: [anyTool('look')], onLimit: 'pause' });
  const { result, calls } = await runToEnd(
    helper(delegating(['fail', 'loop']), { tools: [subagent(child, { budget: { steps: 2 } })] }),
  );
  expect(result).toMatchObject({ status: 'completed', usage: { steps: 5 } });
  expect(calls).toMatchObject([
    { status: 'tool_execution_exception' },
    { status: 'budget_exceeded', output: { partial: 'Half.' } },
  ]);
});

test("a grandchild's approval appears on the root, is settled there, and gains no permission", async () => {
  const notices = [];
  const tools = [
    anyTool('refund', (_, { user }) => `for ${user}`, { approval: true }),
    anyTool('secret', () => 'leak', { permissions: ['admin'] }),
  ];
  const clerk = helper(scriptedModel([calling('refund', 'secret'), ({ results }) => results.join()]), {
    name: 'clerk',
    tools,
  });
  const child = helper(delegating(['b'], 'clerk'), { name: 'child', tools: [subagent(clerk)] });
  const { start } = await withStack([
    helper(delegating(['a']), { tools: [subagent(child)], onWaiting: (notice) => notices.push(notice) }),
  ]);
  const run = await start('Go', { tenant: 'acme', user: 'u1' });

  const [pending] = await pendingOf(run);
  expect(await run.describe()).toMatchObject({
    status: 'waiting',
    pending: [{ id: '1.1~1.1~1.1', tool: 'refund' }],
    usage: { steps: 3 },
  });
  await expect.poll(() => notices).toMatchObject([{ run: { id: run.id }, pending }]);
  await run.approve(pending.id);
  expect((await run.result()).answer).toMatch(/^for u1,.*unauthorized_tool/);
  expect((await eventsOf(run)).filter(({ type }) => type === 'run.waiting')).toMatchObject([{ pending }]);
});

test('cancelling the root reaches its sub-agents', async () => {
  const signals = [];
  const child = helper(scriptedModel([calling('hang')]), {
    name: 'child',
    tools: [anyTool('hang', (_, { signal }) => new Promise(() => signals.push(signal)))],
  });
  const { start, client } = await withStack([helper(delegating(['a', 'b']), { tools: [subagent(child)] })]);
  const run = await start();
  await expect.poll(() => signals).toHaveLength(2);
  const temporal = await temporalClient();
  await temporal.workflow.getHandle(run.id).cancel();

  expect(await run.result()).toMatchObject({ status: 'cancelled', usage: { steps: 3 } });
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  expect((await client.runs({ parent: run.id })).map(({ status }) => status)).toEqual(['cancelled', 'cancelled']);
  await expect
    .poll(async () => (await temporal.workflow.getHandle(`${run.id}~1.1`).describe()).status.name)
    .toBe('CANCELLED');
});

test('depth is limited', async () => {
  let top = helper(scriptedModel(['bottom']), { name: 'level0' });
  for (let level = 1; level <= 6; level++) {
    top = helper(delegating(['down'], top.name), { name: `level${level}`, tools: [subagent(top)] });
  }
  expect((await runToEnd(top)).result.answer).toContain('nested only 5 deep');
});

test("guarantee 4: a tree never passes its root's limits, and its usage is what the provider counted", async () => {
  const node = (depth) =>
    fc.record({
      steps: fc.array(
        fc.record({
          looks: fc.nat(2),
          children: depth ? fc.array(node(depth - 1), { maxLength: 3 }) : fc.constant([]),
        }),
        { maxLength: 2 },
      ),
      fails: fc.constantFrom(false, false, false, true),
    });
  const budget = fc.record(
    {
      steps: fc.integer({ min: 2, max: 25 }),
      toolCalls: fc.nat(20),
      tokens: fc.integer({ min: 5000, max: 150_000 }),
      cost: fc.integer({ min: 10, max: 400 }).map((n) => n / 1000),
    },
    { requiredKeys: ['steps'] },
  );
  const cases = fc.sample(fc.record({ budget, tree: node(2) }), { seed: 11, numRuns: 16 });
  const nodes = new Map(cases.map(({ tree }, number) => [String(number), tree]));
  const provider = await withProvider((turn) => {
    const [path] = said(turn);
    const at = turn.items.filter(({ kind }) => kind === 'assistant').length;
    const { steps, fails } = nodes.get(path);
    if (turn.toolsOff || !steps[at]) return fails ? { status: 401 } : 'Done.';
    const children = steps[at].children.map(
      (child, n) =>
        nodes.set(`${path}/${at}.${n}`, child) && {
          name: `level${path.split('/').length}`,
          args: { task: `${path}/${at}.${n}` },
        },
    );
    return {
      text: `Step ${at}`,
      calls: [
        ...children,
        ...Array.from({ length: steps[at].looks + 1 }, (_, n) => ({ name: 'look', args: { at, n } })),
      ],
    };
  });
  const level = (depth) =>
    helper(provider.model({ price: { input: 2, output: 10 } }), {
      name: `level${depth}`,
      tools: [anyTool('look'), ...(depth < 2 ? [subagent(level(depth + 1), { concurrency: 2 })] : [])],
    });
  const { start } = await withStack([level(0)], { stepsPerHistory: 1 });

  const results = await Promise.all(
    cases.map(async ({ budget }, number) => (await start(String(number), { budget })).result()),
  );
  for (const [number, { usage }] of results.entries()) {
    const { steps, toolCalls = 200, tokens = Infinity, cost = Infinity } = cases[number].budget;
    const billed = provider.requests.filter((turn) => said(turn)[0].split('/')[0] === String(number) && turn.tokens);
    const [inputTokens, outputTokens] = ['input', 'output'].map((side) =>
      billed.reduce((sum, turn) => sum + turn.tokens[side], 0),
    );
    expect(usage).toMatchObject({
      inputTokens,
      outputTokens,
      steps: billed.filter(({ toolsOff }) => !toolsOff).length,
    });
    expect(usage.steps).toBeLessThanOrEqual(steps);
    expect(usage.toolCalls).toBeLessThanOrEqual(toolCalls);
    expect(inputTokens + outputTokens).toBeLessThanOrEqual(tokens);
    expect(usage.cost).toBeLessThanOrEqual(cost);
  }
  expect(results.map(({ status }) => status)).toEqual(expect.arrayContaining(['completed', 'exhausted']));
  expect([...nodes.keys()].some((path) => path.split('/').length === 3)).toBe(true);
});

test('a parent can use tools and answer messages while its sub-agent waits', async () => {
  const child = helper(scriptedModel([calling('pay'), 'Paid.']), {
    name: 'child',
    tools: [anyTool('pay', () => 'ok', { approval: true })],
  });
  const model = scriptedModel([calling(['child', { task: 'Pay' }]), calling('look'), 'Soon.', 'Still soon.', 'Done.']);
  const run = await (await withStack([helper(model, { tools: [subagent(child), anyTool('look')] })])).start();
  const [{ id }] = await pendingOf(run);
  for (const steps of [3, 4]) {
    await run.send('Any news?');
    await expect.poll(async () => (await run.episode()).steps).toHaveLength(steps);
  }
  await run.approve(id);
  expect((await run.result()).answer).toBe('Done.');
  expect(model.requests[2].results[1]).toBe('ok');
});

test("a sub-agent that is approved during its parent's model call does not get the same tokens", async () => {
  const provider = await withProvider(async ({ instructions, number }) => {
    if (number === 1) return { calls: [{ name: 'child', args: { task: 'Go' } }] };
    if (number === 2) await run.approve('1.1');
    return instructions.startsWith('Child') || number === 2 ? 'abc '.repeat(13_000) : 'Done.';
  });
  const child = helper(provider.model(), { name: 'child', instructions: 'Child.' });
  const run = await (
    await withStack([
      helper(provider.model(), { tools: [subagent(child, { approval: true })], budget: { tokens: 24_000 } }),
    ])
  ).start();
  await pendingOf(run);
  await run.send('Any news?');
  await run.result();
  expect(provider.billed().output).toBeGreaterThan(13_000);
  expect(provider.billed().input + provider.billed().output).toBeLessThanOrEqual(24_000);
});
