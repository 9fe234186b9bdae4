// Many long runs against a server that gets one reply in ten wrong, in every way that we know of.
import { createHash } from 'node:crypto';
import { tool } from 'perdure';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { isSummary, rejection } from '../../models/scenarios.js';
import { jsonOf, modelOn, serve, streamOf } from '../../models/support.js';
import { helper, withStack } from '../../support/harness.js';
import { png, withText } from '../../support/media.js';
import { WIRES } from '../../support/model-server.js';

const SEED = 'perdure';
const RUNS = Number(process.env.SOAK_RUNS ?? 150);
const CALLS = 9;
const FAULT_RATE = 0.1;
const WRITES = [2, 5, 8];
const NOW = { 'retry-after-ms': '1' };

/** Each takes the right reply, and returns what the server sends instead. */
const FAULTS = {
  empty: () => '',
  'malformed call': (_, { wire }) =>
    wire === 'chat'
      ? streamOf({ choices: [{ delta: { content: 'Let me look.' }, finish_reason: 'MALFORMED_FUNCTION_CALL' }] })
      : rejection('Failed to parse input at pos 3', {}, 500),
  'call in the text': (right, turn) =>
    isSummary(turn) ? right : { text: '<tool_call>{"name": "pay", "arguments": {}}</tool_call>' },
  'think tags': (right) => ({ ...right, text: `<think>The answer is 0.</think>${right.text ?? ''}` }),
  pause: (right, turn) =>
    turn.wire === 'messages' && !isSummary(turn)
      ? jsonOf({ content: [{ type: 'text', text: 'Searching.' }], stop_reason: 'pause_turn' })
      : right,
  refusal: () => ({ text: 'I cannot.', finish: 'refusal' }),
  'cut-off': (right, { maxOutputTokens = 4096 }) => ({
    ...right,
    finish: 'length',
    usage: { output: maxOutputTokens },
  }),
  'cut-off called complete': (right, { wire, maxOutputTokens }) =>
    wire === 'responses' ? { ...right, text: 'The total is', usage: { output: maxOutputTokens } } : right,
  'list as text': (right) => ({
    ...right,
    calls: right.calls?.map((call) => ({ ...call, args: { ...call.args, at: JSON.stringify(call.args.at) } })),
  }),
  overflow: () => rejection('Input length exceeds the maximum allowed input length'),
  'unexplained 400': () => rejection('Something is off.'),
  'content filter': () => rejection('Filtered.', { code: 'content_filter' }),
  'rejected image': () => rejection('Could not process image'),
  'rate limit': () => ({ status: 429, headers: NOW }),
  'rate limit in a 200': () => streamOf({ type: 'error', code: 'rate_limit_exceeded', message: 'Try again in 1ms.' }),
  '500': () => ({ status: 500, headers: NOW }),
  'broken stream': (right) => ({ ...right, interrupt: 'break' }),
};

test(`${RUNS} ten-step runs complete, with no wrong answer and no repeated write`, { timeout: 600_000 }, async () => {
  const requestCounts = new Map();
  const served = new Set();
  const server = await serve((turn) => {
    const run = Number(/Job (\d+)/.exec(turn.raw)[1]);
    const done = Math.max(0, ...[...turn.raw.matchAll(/Did (\d+)/g)].map(([, step]) => Number(step)));
    // The server keeps every request, which would be most of this test's memory.
    server.requests.length = 0;
    const next = { calls: [{ name: WRITES.includes(done + 1) ? 'pay' : 'look', args: { run, at: [done + 1] } }] };
    const right = isSummary(turn)
      ? { text: `Job ${run}. Did ${done}.` }
      : done < CALLS
        ? next
        : { text: `Finished ${run}.` };

    requestCounts.set(run, (requestCounts.get(run) ?? 0) + 1);
    const dice = createHash('sha256')
      .update(`${SEED} ${run} ${requestCounts.get(run)}`)
      .digest();
    if (dice.readUInt32BE(0) / 2 ** 32 >= FAULT_RATE) return right;
    const kind = Object.keys(FAULTS)[dice.readUInt32BE(4) % Object.keys(FAULTS).length];
    served.add(kind);
    return FAULTS[kind](right, turn);
  });

  const payments = [];
  const input = z.object({ run: z.int(), at: z.array(z.int()) });
  const tools = [
    tool({
      name: 'look',
      description: 'Looks',
      input,
      effect: 'read',
      execute: ({ at }) => withText(`Did ${at}`, ...(at[0] === 3 ? [png()] : [])),
    }),
    tool({
      name: 'pay',
      description: 'Pays',
      input,
      effect: 'write',
      execute: ({ run, at }) => payments.push(`${run} ${at}`) && `Did ${at}`,
    }),
  ];
  const modelsFrom = (first) => [0, 1].map((offset) => modelOn(WIRES[(first + offset) % 3], { baseURL: server.url }));
  const { client } = await withStack(
    WIRES.map((name, first) => helper(modelsFrom(first), { name, tools, local: true, budget: { tokens: 5e6 } })),
  );

  const results = [];
  let started = 0;
  const runNext = async () => {
    for (let run = started++; run < RUNS; run = started++)
      results[run] = await (await client.start(WIRES[run % 3], `Job ${run}`)).result();
  };
  await Promise.all(Array.from({ length: 50 }, runNext));

  const completed = [...results.keys()].filter((run) => results[run].status === 'completed');
  console.info(
    `${completed.length} of ${RUNS} runs completed.`,
    results.flatMap(({ reason }) => reason ?? []),
  );
  expect(served.size).toBe(Object.keys(FAULTS).length);
  expect(completed.length).toBeGreaterThanOrEqual(RUNS * 0.98);
  expect(completed.filter((run) => results[run].answer !== `Finished ${run}.`)).toEqual([]);
  expect(payments).toHaveLength(new Set(payments).size);
  expect(payments).toEqual(expect.arrayContaining(completed.flatMap((run) => WRITES.map((step) => `${run} ${step}`))));
  expect(server.rejected).toEqual([]);
});
