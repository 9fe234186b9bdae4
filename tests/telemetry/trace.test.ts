import { agent, ModelError, subagent } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { expect, test } from 'vitest';
import { anyTool, calling, pendingOf, runToEnd, unique, withStack } from '../support/harness.js';

const total = (records, field) => records.reduce((sum, record) => sum + record[field], 0);
const outline = (records) => records.map((each) => `${each.turn} ${each.tool_name ?? each.model} ${each.status}`);

test("a trace has each call of the run and its sub-agents, and adds up to the run's usage", async () => {
  let attempts = 0;
  const flaky = () => (attempts++ ? 'Found.' : Promise.reject(new ModelError('provider_unavailable', 'Busy.')));
  const paid = anyTool('lookup', (_, call) => call.charge(0.25));
  const clerk = agent({
    name: 'clerk',
    instructions: 'Look.',
    model: scriptedModel([calling(['lookup', { id: 7 }]), flaky], { id: 'small' }),
    tools: [paid],
  });
  const model = scriptedModel([calling(['clerk', { task: 'Look.' }], ['clerk', '{"task']), 'Done.'], { id: 'large' });
  const { run, result } = await runToEnd(
    agent({ name: 'lead', instructions: 'Lead.', model, tools: [subagent(clerk)] }),
  );

  const records = await run.trace();
  expect(outline(records)).toEqual([
    '1 large ok',
    '1 clerk ok',
    '1 small ok',
    '1 lookup ok',
    '2 small provider_unavailable',
    '2 small ok',
    '1 clerk malformed_json_arguments',
    '2 large ok',
  ]);
  expect(records[3]).toMatchObject({
    trace_id: run.id,
    run_id: `${run.id}~1.1`,
    action: 'tool_call',
    arguments: { id: 7 },
    duration_ms: expect.any(Number),
  });
  expect(records[6].arguments).toBe('{"task');
  expect(total(records, 'tokens')).toBe(result.usage.inputTokens + result.usage.outputTokens);
  expect(total(records, 'cost')).toBe(0.25);
});

test("a trace shows a waiting call, then its edited input; a fork's has only its own calls", async () => {
  const model = scriptedModel([calling(['refund', { usd: 90 }]), 'Refunded.']);
  const tools = [anyTool('refund', () => 'ok', { approval: true })];
  const { start, client } = await withStack([agent({ name: 'support', instructions: 'Help.', model, tools })]);
  const run = await start('Refund me.', { tenant: unique() });
  const [{ id }] = await pendingOf(run);
  expect((await run.trace())[1]).toMatchObject({ status: 'pending', duration_ms: null, arguments: { usd: 90 } });

  await run.approve(id, { input: { usd: 20 } });
  await run.result();
  expect((await run.trace())[1]).toMatchObject({ status: 'ok', arguments: { usd: 20 } });

  const fork = await run.fork({ step: 1 });
  await fork.result();
  expect(outline(await fork.trace())).toEqual(['2 scripted ok']);

  await expect(client.as({ tenant: 'other' }).run(run.id).trace()).rejects.toMatchObject({ code: 'not_found' });
  await run.delete();
  await expect(run.trace()).rejects.toMatchObject({ code: 'not_found' });
});
