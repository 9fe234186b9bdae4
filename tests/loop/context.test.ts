import { randomBytes } from 'node:crypto';
import { scriptedModel } from 'perdure/testing';
import { expect, test } from 'vitest';
import { anyTool, calling, eventsOf, helper, runToEnd, seen, withStack } from '../support/harness.js';
import { WIRES } from '../support/model-server.js';
import { said, withProvider } from '../support/provider.js';

const isSummary = ({ instructions }) => instructions.startsWith('Summarise');
const rowOf = ({ results }) => Number(/^row (\d+)/.exec(results.at(-1)?.text)?.[1] ?? 0);
const row = anyTool('row', ({ n, bytes = 4000 }) => `row ${n} ${randomBytes(bytes / 2).toString('hex')}`);
const nextRow = (turn, last) =>
  rowOf(turn) >= last ? 'Done.' : { calls: [{ name: 'row', args: { n: rowOf(turn) + 1 } }] };
const OVERFLOW = {
  status: 400,
  error: { code: 'context_length_exceeded', message: 'Your input exceeds the context window.' },
};

test('guarantee 8: a 10 MB output is stored whole, and the model finds a line in its middle', async () => {
  const lines = Array.from({ length: 400_000 }, (_, n) =>
    n === 200_000 ? 'the code is 8841 (a+b)' : `line ${n} of the long log`,
  );
  const whole = lines.join('\n');
  const idIn = (results) => /id "(\w+)"/.exec(results[0])[1];
  const model = scriptedModel([
    calling('log'),
    ({ results }) =>
      calling(['read_output', { id: idIn(results), search: '8841 (A+B)' }], ['read_output', { id: 'absent' }]),
    ({ results }) =>
      calling(['read_output', { id: idIn(results), offset: Number(/At (\d+)/.exec(results[1])[1]) - 12 }]),
    ({ results }) => results[3].split('\n')[0],
  ]);
  const { result, calls } = await runToEnd(helper(model, { tools: [anyTool('log', () => whole)] }));

  expect(whole.length).toBeGreaterThan(10_000_000);
  expect(calls[0].output === whole).toBe(true);
  expect(result.answer).toBe('the code is 8841 (a+b)');
  expect(calls[2].status).toBe('tool_error');
  expect(model.requests[1].results[0]).toMatch(/^line 0 .*characters left out.*line 399999 of the long log$/s);
  expect(model.requests[1].results[0].length).toBeLessThan(16_200);
});

test('odd values never wedge a run', async () => {
  const cyclic = { name: 'loop' };
  cyclic.self = cyclic;
  const values = [
    'a\0b',
    'half \ud83d',
    undefined,
    { big: 2n ** 70n },
    new Date(0),
    cyclic,
    new Map([['a', new Set([1])]]),
    '',
    '😀'.repeat(9001),
    { z: 1, a: Buffer.from('hi') },
  ];
  const provider = await withProvider(({ results }) =>
    results.length ? 'Done \0\ud83d' : { calls: values.map((_, n) => ({ name: 'odd', args: { n, text: '\0' } })) },
  );
  const { result, calls } = await runToEnd(
    helper(provider.model(), { tools: [anyTool('odd', ({ n }) => values[n])] }),
    'Go \0\ud83d',
  );

  expect(result.answer).toBe('Done \0\ud83d');
  expect(calls.map(({ output }) => output)).toEqual([
    'a\0b',
    'half \ud83d',
    null,
    { big: '1180591620717411303424' },
    '1970-01-01T00:00:00.000Z',
    { name: 'loop', self: expect.stringContaining('Circular') },
    { a: [1] },
    '',
    values[8],
    { z: 1, a: 'aGk=' },
  ]);
  expect(Object.keys(calls[9].output)).toEqual(['z', 'a']);
});

test('a task or an output past 32 MB is refused clearly', async () => {
  const huge = 'x'.repeat(33 * 2 ** 20);
  let tries = 0;
  const { start, calls } = await runToEnd(
    helper(scriptedModel([calling('huge'), 'Done.']), { tools: [anyTool('huge', () => ++tries && huge)] }),
  );
  expect(calls).toMatchObject([
    { status: 'tool_execution_exception', output: { message: expect.stringContaining('the limit is 32 MB') } },
  ]);
  expect(tries).toBe(1);
  await expect(start(huge)).rejects.toThrow(/The task is 33 MB and the limit is 32 MB/);
});

test('images pass from a task and a tool to the model, and a clipped text keeps its image', async () => {
  const image = { type: 'image', mediaType: 'image/png', data: Uint8Array.of(1, 2, 3) };
  const shot = anyTool('shot', () => [{ type: 'text', text: 'x'.repeat(100) }, image], { maxOutputTokens: 5 });
  const model = scriptedModel([calling('shot'), 'Seen.']);
  await runToEnd(helper(model, { tools: [shot] }), [{ type: 'text', text: 'Look' }, image]);
  const [task, , result] = model.requests[1].messages;
  expect([task.content[1], result.content[1]]).toEqual([0, 1].map(() => ({ ...image, data: 'AQID' })));
  expect(result.content[0].text).toContain('80 characters left out');
});

test.each([
  ['a summary', 'Three errors.', /^Three errors\..*read_output/s],
  ['the start and the end if the summary fails', { text: 'Thr', finish: 'length' }, /^x+\n.*left out/s],
])('a tool that asks for it shows the model %s', async (_, summary, shown) => {
  const model = scriptedModel([calling('log'), 'Done.']);
  const summarize = scriptedModel(() => summary);
  const { result, calls, episode } = await runToEnd(
    helper(model, { tools: [anyTool('log', () => 'x'.repeat(50_000), { summarize })] }),
  );
  expect(model.requests[1].results[0]).toMatch(shown);
  expect(calls[0].output).toHaveLength(50_000);
  expect(result.usage.steps).toBe(2);
  expect(result.usage.inputTokens).toBeGreaterThan(
    episode.steps[0].usage.inputTokens + episode.steps[1].usage.inputTokens + 10_000,
  );
});

test.each(WIRES)('guarantees 5 and 6: the context is compacted before the window fills, on %s', async (wire) => {
  const provider = await withProvider((turn) => (isSummary(turn) ? `Summary ${turn.number}.` : nextRow(turn, 40)));
  const model = provider.model({ wire, contextWindow: 12_000 });
  const { result, episode } = await runToEnd(helper(model, { tools: [row], local: true }), 'Read all the rows.');

  const summaries = provider.requests.filter(isSummary);
  expect(result).toMatchObject({ answer: 'Done.', usage: { steps: 41, inputTokens: provider.billed().input } });
  expect(episode.steps).toHaveLength(41);
  expect(Math.max(...provider.requests.map(({ tokens }) => tokens.input))).toBeLessThan(12_000);
  expect(summaries.length).toBeGreaterThan(3);
  expect(summaries.length).toBeLessThan(12);
  expect(said(summaries[1])[0]).toContain(`Summary ${summaries[0].number}.`);
  expect(said(provider.requests.at(-1)).join()).toMatch(
    new RegExp(`^Read all the rows.*Summary ${summaries.at(-1).number}\\.`, 's'),
  );
});

test('replies from before a compaction are marked, so that a signature over the old past is not sent', async () => {
  const model = scriptedModel(
    (request) => (isSummary(request) ? 'Summary.' : calling(['row', { n: request.results.length }])),
    { contextWindow: 12_000 },
  );
  await runToEnd(helper(model, { tools: [row], budget: { steps: 12 }, onLimit: 'stop' }));
  const after = model.requests.findIndex(isSummary) + 2;
  const marks = model.requests[after].messages
    .filter(({ role }) => role === 'assistant')
    .map(({ detached }) => detached);
  expect(new Set(marks.slice(0, -1))).toEqual(new Set([true]));
  expect(marks.at(-1)).toBeUndefined();
});

test('one step whose results alone overfill the window is summarised too', async () => {
  const wide = { calls: Array.from({ length: 8 }, (_, n) => ({ name: 'row', args: { n, bytes: 15_000 } })) };
  const provider = await withProvider((turn) => (isSummary(turn) ? 'Eight rows.' : turn.number === 1 ? wide : 'Done.'));
  const { result } = await runToEnd(helper(provider.model({ contextWindow: 16_000 }), { tools: [row] }));
  expect(result.answer).toBe('Done.');
  expect(Math.max(...provider.requests.map(({ tokens }) => tokens.input))).toBeLessThan(16_000);
});

test("a provider's overflow error leads to a compaction, and teaches the real window", async () => {
  const provider = await withProvider((turn) =>
    turn.raw.length > 60_000 ? OVERFLOW : isSummary(turn) ? 'Summary.' : nextRow(turn, 40),
  );
  const { result, run } = await runToEnd(helper(provider.model(), { tools: [row], local: true }));
  expect(result.answer).toBe('Done.');
  expect((await eventsOf(run)).filter(({ reason }) => reason === 'context_overflow')).toHaveLength(1);
});

test('an overflow with nothing to compact fails the run', async () => {
  const provider = await withProvider(() => OVERFLOW);
  const { result } = await runToEnd(helper(provider.model()));
  expect(result).toMatchObject({ status: 'failed', reason: 'context_overflow' });
  expect(provider.requests).toHaveLength(1);
});

test.each([
  ['is refused', { status: 400, error: { message: 'No.' } }],
  ['is empty', ''],
])('a summary that %s changes nothing', async (_, reply) => {
  const provider = await withProvider((turn) => (isSummary(turn) ? reply : nextRow(turn, 10)));
  const { result } = await runToEnd(helper(provider.model({ contextWindow: 12_000 }), { tools: [row] }));
  expect(result.answer).toBe('Done.');
  expect(provider.requests.some(isSummary)).toBe(true);
  expect(provider.requests.at(-1).results).toHaveLength(10);
});

test('a long session is compacted, and later runs start from its summary', async () => {
  const model = scriptedModel((request) => (isSummary(request) ? 'They chatted.' : 'word '.repeat(1000)), {
    contextWindow: 8000,
  });
  const { start } = await withStack([helper(model)]);
  const session = randomBytes(8).toString('hex');
  for (let turn = 0; turn < 14; turn++) await (await start(`Turn ${turn}.`, { session })).result();

  const last = seen(model.requests.at(-1));
  expect(last).toMatch(/They chatted.*Turn 13/s);
  expect(last).not.toContain('Turn 0.');
  expect(Math.max(...model.requests.map((request) => seen(request).length / 4))).toBeLessThan(8000);
  expect(model.requests.filter(isSummary).length).toBeLessThan(5);
});
