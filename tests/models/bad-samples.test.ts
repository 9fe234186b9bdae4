import { expect, test } from 'vitest';
import { z } from 'zod';
import { tool } from '../../src/index.js';
import { formatCost, formatUsageCost } from '../../src/protocol/usage.js';
import { anyTool, eventsOf, pendingOf } from '../support/harness.js';
import { WIRES } from '../support/model-server.js';
import { said } from '../support/provider.js';
import { call, rejection, scenarios } from './scenarios.js';
import { jsonOf, streamOf } from './support.js';

const scenario = scenarios();
const tools = [anyTool('refund')];
const chatEnding = (content, finish_reason) => streamOf({ choices: [{ delta: { content }, finish_reason }] }, '[DONE]');

for (const wire of WIRES) {
  scenario(
    `an empty reply is asked for again, journaled and charged, on ${wire}`,
    { wire, replies: [call('refund'), '', '', 'Done.'], agent: { tools } },
    async ({ expect, start, server }) => {
      const run = await start();
      expect(await run.result()).toMatchObject({
        answer: 'Done.',
        usage: { steps: 2, inputTokens: server.billed().input },
      });
      const failures = (await eventsOf(run)).filter(({ type }) => type === 'model.failed');
      expect(failures.map(({ reason }) => reason)).toEqual(['empty_reply', 'empty_reply']);
    },
  );

  scenario(
    `leading <think> text is reasoning, in the answer and in the stream, on ${wire}`,
    {
      wire,
      replies: [{ text: '<think>\nSix times seven.\n</think>\n\n{"n": 42}', delayMs: 15 }],
      agent: { output: z.object({ n: z.int() }) },
    },
    async ({ expect, start, requests }) => {
      const run = await start();
      const deltas = (await eventsOf(run)).filter(({ type }) => type === 'text.delta');
      expect(deltas.map(({ text }) => text).join('')).toBe('{"n": 42}');
      expect(await run.episode()).toMatchObject({ answer: { n: 42 }, steps: [{ reasoning: 'Six times seven.' }] });
      expect(requests).toHaveLength(1);
    },
  );
}

scenario(
  'a model that stays empty gets four tries, and then the fallback is asked',
  { replies: [''], fallback: ['Spare.'] },
  async ({ expect, ask, requests }) => {
    expect(await ask()).toMatchObject({ answer: 'Spare.' });
    expect(requests).toHaveLength(4);
  },
);

scenario('with no model left, the run fails with the true cause', { replies: [''] }, async ({ expect, ask }) => {
  expect(await ask()).toMatchObject({ status: 'failed', reason: 'empty_reply' });
});

for (const [kind, bad] of Object.entries({
  "Gemini's malformed call": chatEnding('Let me look that up.', 'function_call_filter: MALFORMED_FUNCTION_CALL'),
  'a finish of tool_calls with no call': chatEnding('Let me look that up.', 'tool_calls'),
  "llama-server's failure to parse": rejection('Failed to parse input at pos 22: <tool_call>', {}, 500),
  "Groq's tool_use_failed": rejection('Failed to call a function.', { code: 'tool_use_failed' }),
  'a call in the text': 'Sure. <tool_call>{"name":"refund","arguments":{}}</tool_call>',
})) {
  scenario(
    `${kind} is asked for again`,
    { replies: [bad, call('refund'), 'Refunded.'], agent: { tools } },
    async ({ expect, ask }) =>
      expect(await ask()).toMatchObject({ answer: 'Refunded.', usage: { steps: 2, toolCalls: 1 } }),
  );
}

scenario(
  'a call that stays in the text is never run, and never an answer',
  { replies: ['<tool_call>{"name":"refund","arguments":{}}</tool_call>'], agent: { tools } },
  async ({ expect, ask }) => {
    const message = expect.stringContaining('tool call as text');
    expect(await ask()).toMatchObject({
      status: 'failed',
      reason: 'malformed_reply',
      message,
      usage: { toolCalls: 0 },
    });
  },
);

const search = { type: 'server_tool_use', id: 'srv', name: 'web_search', input: { query: 'q' } };
scenario(
  "Claude's paused turn is sent back as it is, and goes on",
  { wire: 'messages', replies: [jsonOf({ content: [search], stop_reason: 'pause_turn' }), 'Found it.'] },
  async ({ expect, ask, requests }) => {
    expect(await ask()).toMatchObject({ answer: 'Found it.' });
    expect(requests[1].body.messages.at(-1)).toEqual({ role: 'assistant', content: [search] });
  },
);

scenario(
  'a turn that ends while paused leaves no unfinished call in the session',
  {
    wire: 'messages',
    replies: [jsonOf({ content: [search], stop_reason: 'pause_turn' }), 'Hello.'],
    agent: { budget: { steps: 1 }, onLimit: 'stop' },
  },
  async ({ expect, ask, requests }) => {
    expect([(await ask()).status, (await ask()).answer]).toEqual(['exhausted', 'Hello.']);
    expect(requests[1].raw).not.toContain('server_tool_use');
  },
);

scenario(
  'a refusal goes to the fallback',
  { wire: 'messages', replies: [{ text: 'No.', finish: 'refusal' }], fallback: ['Yes.'] },
  async ({ expect, ask, requests }) => expect([(await ask()).answer, requests.length]).toEqual(['Yes.', 1]),
);

scenario(
  'a message that the model refused does not make it refuse the rest of the session',
  {
    wire: 'messages',
    replies: ({ raw }) => (raw.includes('forbidden') ? { text: 'No.', finish: 'refusal' } : 'Fine.'),
  },
  async ({ expect, ask }) =>
    expect([(await ask('A forbidden thing')).reason, (await ask('Hi')).answer]).toEqual(['refusal', 'Fine.']),
);

const long = (output) => ({ text: 'Long.', usage: { output } });

scenario(
  'the default cap follows the effort',
  { wire: 'messages', model: { id: 'claude-opus-5', reasoning: 'max' }, replies: [long(40_000)] },
  async ({ expect, ask, requests }) =>
    expect([(await ask()).answer, requests[0].maxOutputTokens]).toEqual(['Long.', 64_000]),
);

for (const [under, budget] of [['no limit'], ['a limit that allows it', { tokens: 500_000 }]]) {
  scenario(
    `a reply that fills our cap is asked for with more, under ${under}`,
    { wire: 'messages', replies: [long(20_000)], agent: { budget } },
    async ({ expect, ask, requests }) => {
      expect(await ask()).toMatchObject({ answer: 'Long.', usage: { outputTokens: 36_000 } });
      expect(requests.map(({ maxOutputTokens }) => maxOutputTokens)).toEqual([16_000, 64_000]);
    },
  );
}

scenario(
  'a cut-off that the budget cannot cure says so',
  { replies: [long(20_000)], agent: { budget: { tokens: 30_000 }, onLimit: 'stop' } },
  async ({ expect, ask }) => {
    const { reason, message, usage } = await ask();
    expect([reason, message]).toEqual(['tokens', expect.stringContaining('needed more than')]);
    expect(usage.inputTokens + usage.outputTokens).toBeLessThanOrEqual(30_000);
  },
);

scenario(
  "a reply called complete at the user's own cap is a cut-off, and its calls do not run",
  {
    wire: 'responses',
    model: { maxOutputTokens: 50 },
    replies: [{ ...call('refund'), usage: { output: 50 } }],
    agent: { tools },
  },
  async ({ expect, ask, requests }) => {
    expect(await ask()).toMatchObject({ reason: 'cut_off', usage: { toolCalls: 0 } });
    expect(requests).toHaveLength(1);
  },
);

scenario(
  'a model with no known price is flagged, wherever its cost is read',
  { replies: ['Hi.'] },
  async ({ expect, start }) => {
    const run = await start();
    for (const read of [await run.result(), await run.describe(), await run.episode()]) {
      expect(read.usage).toMatchObject({ cost: 0, costUnknown: true });
      expect(formatUsageCost(read.usage)).toBe('unknown');
    }
  },
);

const tag = tool({
  name: 'tag',
  description: 'Tags',
  input: z.object({
    ids: z.array(z.int()),
    label: z.string(),
    either: z.union([z.string(), z.array(z.int())]),
    n: z.int(),
  }),
  effect: 'read',
  execute: (input) => input,
});
scenario(
  'arguments sent as JSON text are decoded where no string could be meant, and numbers after one rejection',
  {
    replies: ({ results }) =>
      results.length < 2 ? call('tag', { ids: '[1, 2]', label: '[3]', either: '[4]', n: '5' }) : results[1].text,
    agent: { tools: [tag] },
  },
  async ({ expect, ask }) =>
    expect(JSON.parse((await ask()).answer)).toEqual({ ids: [1, 2], label: '[3]', either: '[4]', n: 5 }),
);

scenario(
  'a server that ignores a named tool is asked again, with that tool alone',
  {
    replies: ({ body, results }) => {
      if (body.tool_choice === 'required')
        return call(body.tools[0].function.name, { steps: [{ description: 'Think' }] });
      return results.length ? 'Done.' : call('refund');
    },
    agent: { tools, planning: true },
  },
  async ({ expect, start, requests }) => {
    const run = await start();
    await run.result();
    expect(await run.episode()).toMatchObject({
      answer: 'Done.',
      plan: [{ description: 'Think' }],
      usage: { toolCalls: 1 },
    });
    expect(said(requests[1]).at(-1)).toContain('write_plan');
  },
);

scenario(
  'where a plan needs approval, another call is refused, and then only the plan is offered',
  {
    replies: ({ tools }) =>
      tools.length === 1 ? call('write_plan', { steps: [{ description: 'Think' }] }) : call('refund'),
    agent: { tools, planning: { approval: true } },
  },
  async ({ expect, start }) => {
    const run = await start();
    expect(await pendingOf(run)).toMatchObject([{ id: '2.1', tool: 'write_plan' }]);
    await run.cancel();
  },
);

scenario(
  'a typed answer that keeps coming as prose is asked for as a call',
  {
    replies: ({ tools }) =>
      tools.includes('final_answer') ? call('final_answer', { answer: [1, 2] }) : 'One and two.',
    agent: { tools, output: z.array(z.int()) },
  },
  async ({ expect, ask }) => expect(await ask()).toMatchObject({ answer: [1, 2], usage: { steps: 3, toolCalls: 0 } }),
);

scenario(
  "a typed answer that never fits ends the run early, and the message names the last one's field",
  {
    replies: ({ number }) => (number < 8 ? '{"total":1}' : '{"total":"lots","unit":"kg"}'),
    agent: { tools, output: z.object({ total: z.number(), unit: z.string() }) },
  },
  async ({ expect, start }) => {
    const failed = { status: 'failed', reason: 'malformed_reply', message: expect.stringMatching(/schema.*total/s) };
    const run = await start();
    expect(await run.result()).toMatchObject({ ...failed, usage: { steps: 8 } });
    expect(await (await run.retry()).result()).toMatchObject({ ...failed, usage: { steps: 8 } });
  },
);

scenario(
  'a budget that invalid answers used up says so',
  {
    replies: () => '{"total":"lots"}',
    agent: { tools, output: z.object({ total: z.number() }), budget: { steps: 3 } },
  },
  async ({ expect, ask }) =>
    expect(await ask()).toMatchObject({ reason: 'steps', message: expect.stringMatching(/schema.*total/s) }),
);

test('a cost above zero is never shown as zero', () => {
  expect([0, 0.00001, 0.000000456, 0.0123, 2].map(formatCost)).toEqual([
    '$0.00',
    '$0.00001',
    '$0.00000046',
    '$0.0123',
    '$2.00',
  ]);
});
