import { z } from 'zod';
import { anyTool, eventsOf } from '../support/harness.js';
import { jpeg, pdf, png, withText } from '../support/media.js';
import { WIRES } from '../support/model-server.js';
import { said } from '../support/provider.js';
import { call, isSummary, rejection, scenarios } from './scenarios.js';
import { streamOf } from './support.js';

const scenario = scenarios();
const SONNET = { price: { input: 3, output: 15, cacheWrite: 3.75 } };
const prose = (words) => 'some plain words here '.repeat(words / 4);
const row = anyTool('row', ({ n }) => `row ${n} ${prose(400)}`);
const lastNumber = ({ results }) => Number(/^(?:row|shot) (\d+)/.exec(results.at(-1)?.text)?.[1] ?? 0);
/** Reads twelve rows. The count survives a compaction that keeps none of them. */
function readRows(turn) {
  if (isSummary(turn)) return `Up to row ${[...turn.raw.matchAll(/row (\d+)/g)].at(-1)[1]}.`;
  const last = lastNumber(turn) || Number(/Up to row (\d+)/.exec(turn.raw)?.[1] ?? 0);
  return last >= 12 ? 'Done.' : call('row', { n: last + 1 });
}

for (const [kind, overflow] of Object.entries({
  'in known words': rejection('Input length 3100 exceeds the maximum allowed input length of 3000 tokens'),
  'in words never seen before': rejection('E4711: 请求无法处理'),
  'as a rate limit that the request can never pass': rejection(
    'Request too large on tokens per min: Limit 3000, Requested 3731.',
    {},
    429,
  ),
})) {
  scenario(
    `an overflow ${kind} is compacted, and the session learns a window of 3,000 tokens`,
    { replies: (turn) => (turn.raw.length > 12_000 ? overflow : readRows(turn)), agent: { tools: [row] } },
    async ({ expect, ask, requests }) => {
      expect([(await ask()).answer, (await ask('Again.')).answer]).toEqual(['Done.', 'Done.']);
      expect(requests.filter(({ raw }) => raw.length > 12_000).length).toBeLessThanOrEqual(2);
    },
  );
}

scenario(
  'a summary that overflows too is asked for with less',
  {
    replies: (turn) =>
      turn.raw.length > (isSummary(turn) ? 2500 : 12_000) ? rejection('prompt is too long') : readRows(turn),
    agent: { tools: [row] },
  },
  async ({ expect, ask }) => expect((await ask()).answer).toBe('Done.'),
);

scenario(
  'a task that can never fit goes to a model with more room, or else fails only its own turn',
  {
    replies: ({ raw }) => (raw.length > 12_000 ? rejection('prompt is too long') : 'Small.'),
    fallback: [rejection('prompt is too long'), 'Large.'],
  },
  async ({ expect, ask }) => {
    expect((await ask(prose(8000))).reason).toBe('context_overflow');
    expect((await ask('Hi')).answer).toBe('Small.');
    expect((await ask(prose(8000), { session: undefined })).answer).toBe('Large.');
  },
);

scenario(
  'a server that silently drops the start of a prompt is noticed by its count',
  {
    replies: (turn) => {
      const input = Math.ceil(turn.raw.length / 4);
      if (input > 3000) return { text: 'What task?', usage: { input: 2600 } };
      return readRows(turn);
    },
    agent: { tools: [row] },
  },
  async ({ expect, ask, server }) =>
    expect(await ask()).toMatchObject({ answer: 'Done.', usage: { inputTokens: server.billed().input } }),
);

scenario(
  'a gateway that reports a constant count is not taken to be truncating',
  {
    replies: (turn) => ({
      ...Object(lastNumber(turn) < 12 ? readRows(turn) : { text: 'Done.' }),
      usage: { input: 1000 },
    }),
    agent: { tools: [row] },
  },
  async ({ expect, ask, requests }) => expect([(await ask()).answer, requests.length]).toEqual(['Done.', 13]),
);

const FILTERED = rejection('The response was filtered.', { code: 'content_filter' });
for (const [source, task] of [
  ['message', 'Say XXX'],
  ['tool result', 'Fetch it'],
]) {
  scenario(
    `a ${source} that trips a content filter fails only its own turn`,
    {
      replies: (turn) =>
        turn.raw.includes('XXX') ? FILTERED : said(turn).at(-1) === 'Fetch it' ? call('page') : 'Fine.',
      agent: { tools: [anyTool('page', () => 'XXX')] },
    },
    async ({ expect, ask, requests }) => {
      await ask('My name is Ada.');
      expect((await ask(task)).reason).toBe('invalid_request');
      expect((await ask('Hi')).answer).toBe('Fine.');
      const sent = requests.length;
      expect([(await ask('Hi')).answer, requests.length]).toEqual(['Fine.', sent + 1]);
      expect(said(requests.at(-1))[0]).toBe('My name is Ada.');
    },
  );
}

const hasImage = ({ raw }) => raw.includes('iVBOR');
for (const [kind, error] of Object.entries({
  'a 400': rejection('unknown variant `image_url`, expected `text`'),
  "llama-server's 500": rejection('image input is not supported - hint: you may need to provide the mmproj', {}, 500),
  "OpenRouter's 404": rejection('No endpoints found that support image input', {}, 404),
  'words that say nothing': rejection('Bad request'),
})) {
  scenario(
    `an image that is rejected with ${kind} becomes a note, for the model and for the caller`,
    { replies: (turn) => (hasImage(turn) ? error : 'I see none.') },
    async ({ expect, start, ask, requests }) => {
      const run = await start(withText('Look', png()));
      expect((await run.result()).answer).toBe('I see none.');
      const [note] = (await run.episode()).steps[0].omitted;
      expect(said(requests.at(-1))[0]).toContain(note);
      expect((await run.result()).omitted).toEqual([note]);
      expect(await eventsOf(run)).toContainEqual(expect.objectContaining({ type: 'step.finished', omitted: [note] }));
      const shown = async (format) => (await run.toResponse(undefined, { format })).text();
      expect(await shown('ai-sdk')).toMatch(/"type":"data-omitted".*that you cannot see/);
      expect((await shown('ai-sdk')) + (await shown('events'))).not.toContain('held it: ');
      const sent = requests.length;
      expect([(await ask('Hi')).answer, requests.length]).toEqual(['I see none.', sent + 1]);
    },
  );
}

scenario(
  "a batch's item whose attachment is rejected fails with the provider's message",
  { replies: (turn) => (hasImage(turn) ? rejection('Could not process image') : 'I see none.') },
  async ({ expect, batch }) => {
    const items = await batch([{ task: withText('Look', png()) }, { task: 'Hi' }]);
    expect(items.map(({ result }) => result)).toMatchObject([
      { status: 'failed', message: expect.stringContaining('Could not process image') },
      { status: 'completed' },
    ]);
  },
);

scenario(
  'a fallback that can see the image is asked before the image is given up',
  { replies: (turn) => (hasImage(turn) ? rejection('No image input') : 'Blind.'), fallback: ['A cat.'] },
  async ({ expect, ask }) => expect((await ask(withText('Look', png()))).answer).toBe('A cat.'),
);

const corrupt = { type: 'image', mediaType: 'image/png', data: 'Y29ycnVwdA==' };
scenario(
  'of several images, only the unusable one is given up',
  { replies: ({ raw }) => (raw.includes(corrupt.data) ? rejection('Could not process image') : 'Seen.') },
  async ({ expect, ask, requests }) => {
    expect([(await ask(withText('Look', corrupt, png()))).answer, hasImage(requests.at(-1))]).toEqual(['Seen.', true]);
  },
);

const imagesIn = ({ raw }) => raw.split('iVBOR').length - 1;
const shot = (bytes) =>
  anyTool('shot', ({ n, count = 1 }) =>
    withText(`shot ${n}`, ...Array.from({ length: count }, () => png(2560, 1440, bytes))),
  );
const takeShots = (last, count) => (turn) => {
  if (imagesIn(turn) > 20)
    return rejection(
      'At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels',
    );
  return lastNumber(turn) >= last ? 'Done.' : call('shot', { n: lastNumber(turn) + 1, count });
};
scenario(
  'old screenshots leave the context, and the text stays',
  { wire: 'messages', replies: takeShots(24), agent: { tools: [shot(300)] } },
  async ({ expect, ask, requests }) => {
    expect([(await ask()).answer, requests.length]).toEqual(['Done.', 25]);
    expect(Math.max(...requests.map(imagesIn))).toBe(16);
    expect(requests.at(-1).results).toHaveLength(24);
  },
);

scenario(
  'of too many images at once, the latest are sent',
  { wire: 'messages', replies: takeShots(1, 25), agent: { tools: [shot(300)] } },
  async ({ expect, ask, requests }) => expect([(await ask()).answer, imagesIn(requests.at(-1))]).toEqual(['Done.', 20]),
);

scenario('a PNG labelled JPEG is sent as a PNG', { replies: ['Seen.'] }, async ({ expect, ask, requests }) => {
  await ask(withText('Look', { ...png(), mediaType: 'image/jpeg' }));
  expect(requests[0].raw).toContain('data:image/png;');
});

for (const [kind, isRejected, first] of [
  ['once', ({ number }) => number === 2, 'completed'],
  ['for the whole turn', (turn) => !isSummary(turn) && said(turn).at(-1).includes('Read'), 'failed'],
  ['for as long as its text is there', (turn) => !isSummary(turn) && turn.raw.includes('Read'), 'failed'],
]) {
  scenario(
    `a PDF and the history stay in the session after an unrelated 400 that comes ${kind}`,
    { replies: (turn) => (isRejected(turn) ? rejection('Something is off.') : 'Fine.') },
    async ({ expect, ask, requests }) => {
      const file = pdf(2);
      await ask(prose(2000));
      expect([(await ask(withText('Read', file))).status, (await ask('And?')).answer]).toEqual([first, 'Fine.']);
      expect(requests.at(-1).raw).toContain(file.data);
      expect(said(requests.at(-1))[0]).toBe(prose(2000));
    },
  );
}

const typed = { tools: [anyTool('find', () => 'ok', { input: z.object({ id: z.string().regex(/^\d+$/) }) })] };
for (const [kind, { wire, model, offends, error }] of Object.entries({
  "reasoning: 'none' for a model that always thinks": {
    wire: 'messages',
    model: { id: 'claude-opus-5-5', reasoning: 'none' },
    offends: /"disabled"/,
    error: '"thinking.type.disabled" is not supported for this model.',
  },
  'a grammar that does not compile in time': {
    wire: 'messages',
    model: { id: 'claude-opus-5' },
    offends: /"strict":true/,
    error: 'Grammar compilation timed out.',
  },
  'an effort for a model that does not reason': {
    model: { reasoning: 'max' },
    offends: /reasoning_effort/,
    error: "property 'reasoning_effort' is unsupported",
  },
  'a temperature for a model that does': {
    model: { temperature: 0 },
    offends: /temperature/,
    error: "Unsupported value: 'temperature'",
  },
  'a schema that is rejected in unknown words': { offends: /"pattern"/, error: 'Nope.' },
})) {
  scenario(
    `${kind} is repaired, and each attempt is journaled`,
    { wire, model, replies: ({ raw }) => (offends.test(raw) ? rejection(error) : 'Done.'), agent: typed },
    async ({ expect, start, requests }) => {
      const run = await start();
      expect((await run.result()).answer).toBe('Done.');
      expect(requests.length).toBeGreaterThan(1);
      expect((await eventsOf(run)).filter(({ type }) => type === 'model.failed')).toHaveLength(requests.length - 1);
    },
  );
}

scenario(
  'one request that keeps getting a 500 while others succeed is no outage',
  { replies: ({ raw }) => (raw.includes('poison') ? { status: 500, headers: { 'retry-after-ms': '0' } } : 'Fine.') },
  async ({ expect, ask }) => {
    expect(await ask('poison')).toMatchObject({
      reason: 'invalid_request',
      message: expect.stringContaining('no outage'),
    });
    expect((await ask('Hi')).answer).toBe('Fine.');
  },
);

for (const wire of WIRES) {
  scenario(
    `a photo, a PDF and an archive each fit in $0.50, on ${wire}`,
    { wire, model: SONNET, replies: ['Seen.'], agent: { budget: { cost: 0.5 } } },
    async ({ expect, ask }) => {
      const zip = { type: 'file', mediaType: 'application/zip', data: 'UEsD'.repeat(500_000) };
      const files = [jpeg(4000, 3000, 2e6), pdf(10, { bytes: 2e6 }), pdf(10, { compressed: true }), zip];
      const results = await Promise.all(files.map((file) => ask(withText('Look', file), { session: undefined })));
      expect(results.map(({ answer }) => answer)).toEqual(files.map(() => 'Seen.'));
      expect(results.flatMap(({ omitted = [] }) => omitted)).toEqual([
        '[A file that you cannot open: application/zip]',
      ]);
    },
  );
}

scenario(
  'five screenshots fit in $0.50',
  { wire: 'messages', model: SONNET, replies: takeShots(5), agent: { tools: [shot(300_000)], budget: { cost: 0.5 } } },
  async ({ expect, ask, requests }) => expect([(await ask()).answer, imagesIn(requests.at(-1))]).toEqual(['Done.', 5]),
);

scenario(
  'a file that does not fit the budget says what it needed, and spoils no later turn',
  { model: SONNET, replies: ['Fine.'], agent: { budget: { cost: 0.5 } } },
  async ({ expect, ask }) => {
    const message = expect.stringMatching(/needed \$5\.\d+ for an input of up to \d+ tokens.*\$0\.5000 left/);
    expect(await ask(withText('Read', pdf(300)))).toMatchObject({ reason: 'cost', message, usage: { cost: 0 } });
    expect((await ask('Hi')).answer).toBe('Fine.');
  },
);

scenario(
  "a session that outgrows a run's budget is compacted to fit",
  {
    replies: (turn) => (isSummary(turn) ? 'They chatted.' : prose(2400)),
    agent: { budget: { tokens: 12_000 }, onLimit: 'stop' },
  },
  async ({ expect, ask, requests }) => {
    for (let turn = 0; turn < 4; turn++) expect((await ask('Go on.')).status).toBe('completed');
    expect(requests.some(isSummary)).toBe(true);
  },
);

for (const [kind, model, error] of [
  ['is known', { contextWindow: 8192 }],
  [
    'is stated as a limit on output',
    {},
    'max_tokens is too large: 16000. This model supports at most 8192 completion tokens.',
  ],
  [
    'is stated as a window',
    {},
    "This model's maximum context length is 8192 tokens. However, you requested 16050 tokens.",
  ],
  ['is not stated', {}, 'Invalid parameter.'],
]) {
  scenario(
    `a budget asks for no more output than a server allows, when that ${kind}`,
    {
      model,
      replies: ({ maxOutputTokens, results }) =>
        maxOutputTokens > 8192 ? rejection(error) : results.length ? 'Hello.' : call('find', { id: '1' }),
      agent: { ...typed, budget: { tokens: 100_000 } },
    },
    async ({ expect, ask, requests }) => {
      expect((await ask('Hi')).answer).toBe('Hello.');
      expect(requests.slice(-2).every(({ tokens }) => tokens)).toBe(true);
    },
  );
}

const limited = streamOf(
  { type: 'response.created', response: {} },
  { type: 'error', code: 'rate_limit_exceeded', message: 'Try again in 5ms.' },
);
scenario(
  'a rate limit inside a 200 costs nothing',
  { wire: 'responses', model: SONNET, replies: [limited, limited, limited, 'Done.'], agent: { budget: { cost: 1 } } },
  async ({ expect, ask, server }) =>
    expect(await ask()).toMatchObject({ answer: 'Done.', usage: { outputTokens: server.billed().output } }),
);

scenario(
  "an agent's runs share a cache key within a tenant",
  { replies: ['Hi.'] },
  async ({ expect, ask, requests }) => {
    for (const tenant of ['a', 'a', 'b']) await ask('Hi', { tenant, session: undefined });
    const [first, second, other] = requests.map(({ body }) => body.prompt_cache_key);
    expect([second === first, other === first]).toEqual([true, false]);
  },
);
