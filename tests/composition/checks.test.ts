import { refine } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { expect, test } from 'vitest';
import { z } from 'zod';
import {
  anyTool,
  calling,
  eventsOf,
  helper,
  pendingOf,
  runToEnd,
  seen,
  unique,
  withStack,
} from '../support/harness.js';
import { withProvider } from '../support/provider.js';

const plan = (...descriptions) =>
  calling(['write_plan', { steps: descriptions.map((description) => ({ description })) }]);
const update = (number, state, result) => ['update_plan', { number, state, result }];

test('a planner writes the plan, and a revision after a failure keeps earlier results', async () => {
  const planner = scriptedModel([{ ...plan('Find', 'Ship', 'Tell'), reasoning: 'Three parts.' }]);
  const model = scriptedModel([
    calling(update(1, 'done', 'Found'), update(2, 'failed', 'No stock')),
    plan('Reorder'),
    calling(update(3, 'done', 'Ordered')),
    'Done.',
  ]);
  const { run, episode } = await runToEnd(helper(model, { planning: { model: planner } }));

  const steps = [
    [1, 'Find', 'done', 'Found'],
    [2, 'Ship', 'failed', 'No stock'],
    [3, 'Reorder', 'done', 'Ordered'],
  ];
  expect((await run.describe()).plan).toEqual(
    steps.map(([number, description, state, result]) => ({ number, description, state, result })),
  );
  expect(planner.requests.map(({ toolChoice }) => toolChoice)).toEqual([{ tool: 'write_plan' }]);
  expect(model.requests[1].results.at(-1)).toContain('revise');
  expect(episode.steps[0].reasoning).toBe('Three parts.');
  expect((await eventsOf(run)).filter(({ type }) => type === 'plan.updated')).toHaveLength(5);
});

test('nothing runs before a plan is approved, and a person may edit it', async () => {
  let ran = 0;
  const model = scriptedModel([{ calls: [...plan('Delete all').calls, { tool: 'act' }] }, calling('act'), 'Done.']);
  const run = await (
    await withStack([helper(model, { planning: { approval: true }, tools: [anyTool('act', () => ++ran)] })])
  ).start();
  const [{ id, tool }] = await pendingOf(run);
  await expect.poll(async () => (await run.describe()).status).toBe('waiting');
  expect([tool, ran]).toEqual(['write_plan', 0]);
  await run.approve(id, { input: { steps: [{ description: 'Archive all' }] } });
  await run.result();
  expect([(await run.describe()).plan[0].description, ran]).toEqual(['Archive all', 1]);
});

test('the plan survives compaction', async () => {
  const model = scriptedModel(
    ({ instructions, toolChoice, results }) =>
      instructions.startsWith('Summarise')
        ? 'Summary.'
        : toolChoice.tool
          ? plan('Keep going')
          : calling(['fill', { n: results.length }]),
    { contextWindow: 8000 },
  );
  await runToEnd(
    helper(model, {
      planning: true,
      tools: [anyTool('fill', (_, { id }) => id.repeat(1000))],
      budget: { steps: 12 },
      onLimit: 'stop',
    }),
  );
  expect(seen(model.requests.at(-1))).toMatch(/Summary\..*1\. \[todo\] Keep going/);
});

test('verify sends feedback until it accepts a typed answer', async () => {
  const model = scriptedModel(['{"total":3}', '{"total":4}']);
  const verify = ({ total }, run) => total === 4 || `${total} is wrong for "${run.task}"`;
  const { start, client } = await withStack([helper(model, { output: z.object({ total: z.number() }), verify })]);
  const session = unique();
  expect((await (await start('2+2', { session })).result()).answer).toEqual({ total: 4 });
  expect(seen(model.requests[1])).toContain('3 is wrong');
  expect((await client.session(session).messages()).map(({ content }) => content)).toEqual(['2+2', '{"total":4}']);
});

test.each([
  ['never passes', () => false, { reason: 'unverified', partial: 'Guess.', usage: { steps: 3 } }],
  [
    'keeps throwing',
    () => Promise.reject(new Error('Checker is down')),
    { reason: 'agent_error', message: expect.stringContaining('Checker is down') },
  ],
  ['gives no verdict that we know', () => ({ ok: false }), { reason: 'agent_error' }],
])('an answer is not completed if verify %s', async (_, verify, expected) => {
  const { result } = await runToEnd(
    helper(
      scriptedModel(() => 'Guess.'),
      { verify },
    ),
  );
  expect(result).toMatchObject({ status: 'failed', ...expected });
});

test('refine asks a critic, whose tokens count but whose calls are not steps', async () => {
  const critic = scriptedModel((request) => ({
    text: seen(request).includes('Better') ? '**PASS**' : 'Pass rates are missing',
    usage: { inputTokens: 10_000, outputTokens: 1 },
  }));
  const model = scriptedModel(['Draft.', 'Better.']);
  const { result } = await runToEnd(
    helper(model, { verify: refine({ model: critic, rubric: 'Give rates', rounds: 2 }) }),
  );
  expect(result).toMatchObject({ answer: 'Better.', usage: { steps: 2 } });
  expect(result.usage.inputTokens).toBeGreaterThan(20_000);
  expect(critic.requests[0].instructions).toContain('Give rates');
  expect(seen(model.requests[1])).toContain('Pass rates are missing');
});

test('a critic that the budget cannot bear pauses the run, and the same answer is judged after extend()', async () => {
  const model = scriptedModel(['Draft.']);
  const verify = refine({ model: scriptedModel(() => 'PASS'), rubric: 'long '.repeat(2000) });
  const run = await (await withStack([helper(model, { verify, budget: { tokens: 5000 }, onLimit: 'pause' })])).start();
  await pendingOf(run);
  await run.extend({ tokens: 50_000 });
  expect(await run.result()).toMatchObject({ answer: 'Draft.', usage: { steps: 1 } });
});

test("a handoff changes instructions, tools and wire, and the session's next run goes to the new agent", async () => {
  const provider = await withProvider(({ instructions, results }) => {
    if (instructions.startsWith('Sort')) {
      return { calls: ['transfer_to_billing', 'classify'].map((name) => ({ name, args: {} })) };
    }
    return results.length === 2 ? { calls: ['invoice', 'classify'].map((name) => ({ name, args: {} })) } : 'Billed.';
  });
  const billing = helper(provider.model({ wire: 'messages' }), {
    name: 'billing',
    instructions: 'Bill.',
    tools: [anyTool('invoice')],
  });
  const session = unique();
  const { result, episode, calls, start } = await runToEnd(
    helper(provider.model(), { instructions: 'Sort.', tools: [anyTool('classify')], handoffs: [billing] }),
    'My bill',
    { session },
  );

  expect(result.answer).toBe('Billed.');
  expect(episode.steps.map(({ agent }) => agent)).toEqual(['helper', 'billing', 'billing']);
  expect(calls.map(({ status }) => status)).toEqual(['ok', 'ok', 'ok', 'unauthorized_tool']);
  await (await start('And another', { session })).result();
  expect(provider.requests.map(({ wire }) => wire)).toEqual(['responses', 'messages', 'messages', 'messages']);
  expect(provider.requests[3].raw).toContain('My bill');
});

test('of two handoffs in one reply only one happens', async () => {
  const [left, right] = ['left', 'right'].map((name) => helper(scriptedModel([name]), { name }));
  const { result, calls } = await runToEnd(
    helper(scriptedModel([calling('transfer_to_left', 'transfer_to_right')]), { handoffs: [left, right] }),
  );
  expect(calls.filter(({ status }) => status === 'ok')).toMatchObject([{ tool: `transfer_to_${result.answer}` }]);
});

test.each([true, false])('agents may hand back, and endless passing is stuck (loop guard: %s)', async (loopGuard) => {
  const passing = (name, to, next) =>
    helper(
      scriptedModel(({ toolChoice }) => (toolChoice === 'none' ? 'Lost.' : calling(`transfer_to_${to}`))),
      { name, loopGuard, handoffs: () => [next()] },
    );
  const ping = passing('ping', 'pong', () => pong);
  const pong = passing('pong', 'ping', () => ping);
  expect((await runToEnd(ping)).result).toMatchObject({
    status: 'stuck',
    reason: 'endless_handoffs',
    partial: 'Lost.',
  });
});

test('a message during plan approval gets a reply, not another plan', async () => {
  const model = scriptedModel(({ toolChoice }) => (toolChoice.tool ? plan('Do it') : 'It awaits approval.'));
  const run = await (await withStack([helper(model, { planning: { approval: true } })])).start();
  await pendingOf(run);
  await run.send('What now?');
  await expect.poll(async () => (await run.episode()).steps[1]?.text).toBe('It awaits approval.');
});

test("a handoff does not skip the next agent's plan approval", async () => {
  const next = helper(scriptedModel([calling('migrate'), 'Done.']), {
    name: 'next',
    planning: { approval: true },
    tools: [anyTool('migrate')],
  });
  const { calls } = await runToEnd(
    helper(scriptedModel([plan('Pass on'), calling('transfer_to_next')]), { planning: true, handoffs: [next] }),
  );
  expect(calls.at(-1)).toMatchObject({ tool: 'migrate', status: 'rejected' });
});

test("after a handoff, later runs and forks keep the first agent's budget, and an earlier fork its agent", async () => {
  const billing = helper(
    scriptedModel(() => 'billing'),
    { name: 'billing' },
  );
  const model = scriptedModel((request) =>
    seen(request).includes('Stay') ? 'triage' : calling('transfer_to_billing'),
  );
  const [session, budget] = [unique(), { cost: 0.5, steps: 4 }];
  const { run, start } = await runToEnd(helper(model, { handoffs: [billing], budget }), 'One', { session });
  const later = [await start('Two', { session }), await run.fork({ message: 'More' })];
  for (const each of later) {
    expect([(await each.result()).answer, (await each.describe()).budget]).toEqual(['billing', budget]);
  }
  expect((await (await later[1].fork({ step: 0, message: 'Stay' })).result()).answer).toBe('triage');
});

test("a run that never began does not send its agent's next run to an earlier agent", async () => {
  const [admin, faq] = ['admin', 'faq'].map((name) =>
    helper(
      scriptedModel(() => name),
      { name, context: z.object({}) },
    ),
  );
  const { client } = await withStack([admin, faq]);
  const session = unique();
  const ask = async (name, context) => (await client.start(name, 'Hi', { session, context })).result();
  expect([await ask('admin', {}), await ask('faq'), await ask('faq', {})]).toMatchObject([
    { answer: 'admin' },
    { reason: 'invalid_start' },
    { answer: 'faq' },
  ]);
});
