import { ModelError, openaiEmbedder, subagent } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { afterAll, beforeAll, describe, test, vi } from 'vitest';
import { positionOfRun } from '../../src/client/batch.js';
import { callEmbedder } from '../../src/memory/metered-embedding.js';
import { chargeLapsedReservations } from '../../src/store/ledger.js';
import { reserveSpend } from '../../src/store/quotas.js';
import { anyTool, calling, helper, openStack, sql, unique } from '../support/harness.js';
import { pdf, withText } from '../support/media.js';
import { price, resultsOf, startMany, sum, twoSteps } from './support.js';

const look = anyTool('look');
const paid = (effect) => anyTool('look', (_, call) => call.charge(0.01), { effect });
const researcher = helper(twoSteps({ id: 'small' }), {
  name: 'researcher',
  description: 'Looks.',
  tools: [paid('read')],
});
const usage = { inputTokens: 10, outputTokens: 10 };
const writerOf = (tokens) =>
  scriptedModel(
    ({ maxOutputTokens }) => ({
      text: 'So',
      finish: tokens > maxOutputTokens ? 'length' : 'stop',
      usage: { inputTokens: 10, outputTokens: Math.min(tokens, maxOutputTokens) },
    }),
    { cost: price },
  );
const verbose = writerOf(Infinity);
/** A token for each byte, at a dollar for a million. */
function embedderThat(wait = async () => {}, options: object = { price: 1 }) {
  const fetch = async (_, { body }) => {
    const { input } = JSON.parse(body);
    await wait();
    return Response.json({
      data: input.map(() => ({ embedding: [1, 0] })),
      usage: { prompt_tokens: input.join('').length },
    });
  };
  return openaiEmbedder('own', { apiKey: 'key', fetch, ...options });
}
const searching = scriptedModel([calling(['search_knowledge', { query: 'parcel '.repeat(250) }]), 'Done.'], {
  cost: () => 0,
});
/** Counts 2,000 tokens for each page of a ten-page PDF, and answers with what it was sent. */
const reader = scriptedModel(
  ({ messages }) => {
    const parts = messages.flatMap((message) => (message.role === 'user' ? message.content : []));
    const inputTokens = 10 + 20_000 * parts.filter(({ type }) => type === 'file').length;
    return { text: parts.map((part) => part.text ?? 'FILE').join('|'), usage: { inputTokens, outputTokens: 10 } };
  },
  { maxOutputTokens: 500 },
);
const broken = new Set();
const breaking = scriptedModel(
  ({ run }) => {
    if (broken.has(run.id)) return { text: 'Done.', usage };
    broken.add(run.id);
    throw new ModelError('provider_unavailable', 'The stream broke.', { billed: true, retryAfterMs: 1 });
  },
  { id: 'breaking', cost: price, maxOutputTokens: 500 },
);
const writing = new Set();
/** Writes until it is stopped. */
const endless = (options, reasoning = '') => ({
  ...scriptedModel([], { id: 'endless', cost: price, ...options }),
  generate({ run, signal, onReasoning }) {
    onReasoning(reasoning);
    writing.add(run.id);
    return new Promise((_, reject) => signal.addEventListener('abort', reject));
  },
});
const agents = [
  helper(endless(), { name: 'endless' }),
  helper(endless({ stopsOnAbort: true }), { name: 'stoppable' }),
  helper(reader, { name: 'reader' }),
  helper(breaking, { name: 'breaking' }),
  helper(searching, { name: 'searcher', memory: { knowledge: true, embedder: embedderThat() } }),
  helper(twoSteps(), { tools: [look] }),
  helper(twoSteps(), { name: 'pausing', tools: [look], onLimit: 'pause' }),
  helper(twoSteps(), { name: 'payer', tools: [paid('write')] }),
  helper(twoSteps({ cost: undefined }), { name: 'unpriced', tools: [look] }),
  helper(verbose, { name: 'verbose' }),
  helper(writerOf(5000), { name: 'lengthy' }),
  helper(endless({ stopsOnAbort: true }, 'Hm. '.repeat(3000)), { name: 'thinker' }),
  helper(
    scriptedModel(
      [
        { ...calling(['researcher', { task: 'Look.' }]), usage },
        { text: 'Done.', usage },
      ],
      { id: 'large', cost: price },
    ),
    {
      name: 'lead',
      tools: [subagent(researcher)],
    },
  ),
];

const database = { query: sql };
const hasPgvector = async () => (await sql(`select from pg_available_extensions where name = 'vector'`)).length > 0;

let stack;
let client;
beforeAll(async () => {
  stack = await openStack(agents);
  ({ client } = stack);
});
afterAll(() => stack.stop());

async function tenantWith(quota) {
  const tenant = unique();
  await client.setQuota({ tenant }, { per: 'month', ...quota });
  return { tenant, view: client.as({ tenant }) };
}

describe.concurrent('the ledger', () => {
  test('counts embeddings', async ({ expect, skip }) => {
    if (!(await hasPgvector())) skip();
    const fetch = async () => Response.json({ data: [{ embedding: [1, 0] }], usage: { prompt_tokens: 1000 } });
    const view = client.as({ tenant: unique() });
    await view
      .memory({ embedder: openaiEmbedder(undefined, { apiKey: 'key', fetch }) })
      .add([{ id: 'a', text: 'Parcels.' }]);
    expect(await view.costs({ by: ['model'] })).toMatchObject([
      { model: 'text-embedding-3-small', inputTokens: 1000, cost: expect.closeTo(0.00002, 9) },
    ]);
  });

  test("gives each agent and model its own share, and outlives runs and users' names", async ({ expect }) => {
    const view = client.as({ tenant: unique() });
    const run = await view.start('lead', 'Go.', { user: 'ada' });
    const { usage } = await run.result();
    await (await run.fork({ step: 1 })).result();
    await run.delete();

    const costs = [
      { agent: 'lead', runs: 2, inputTokens: 30, cost: expect.closeTo(60e-6, 9) },
      { agent: 'researcher', runs: 0, inputTokens: 200, cost: expect.closeTo(0.0106, 9) },
    ];
    expect(usage.cost).toBeCloseTo(0.01064, 9);
    expect(await view.costs()).toMatchObject(costs);
    expect((await view.costs({ by: ['model'] })).map(({ model }) => model)).toEqual([undefined, 'large', 'small']);
    expect(await view.costs({ by: ['user'] })).toMatchObject([{ user: 'ada' }]);

    await view.erase({ user: 'ada' });
    await expect.poll(() => sql('select from perdure.charges where agent = $1', ['lead'])).toEqual([]);
    expect(await view.costs()).toMatchObject(costs);
    const [anonymous, ...others] = await view.costs({ by: ['user'] });
    expect([anonymous.user, anonymous.runs, others]).toEqual([undefined, 2, []]);
  });
});

describe.concurrent('a quota', () => {
  test('is never passed by runs at once, and most of it is spent', async ({ expect }) => {
    const { view } = await tenantWith({ cost: 0.008 });
    const results = await resultsOf(await startMany(20, () => view.start('helper', 'Go.')));
    const spent = sum(results.map(({ usage }) => usage.cost));
    expect(spent).toBeLessThanOrEqual(0.008);
    expect(spent).toBeGreaterThan(0.006);
    expect(new Set(results.map(({ status, reason }) => `${status} ${reason}`))).toContain('exhausted quota');
    expect((await view.quota()).spent.cost).toBeCloseTo(spent, 9);
  });

  test("of one user leaves the tenant's others alone, and only an operator sets it", async ({ expect }) => {
    const tenant = unique();
    await client.setQuota({ tenant, user: 'ada' }, { tokens: 0, per: 'day' });
    const results = await resultsOf(
      await Promise.all(['ada', 'bo'].map((user) => client.start('helper', 'Go.', { tenant, user }))),
    );
    expect(results).toMatchObject([
      { reason: 'quota', message: expect.stringContaining('"ada"') },
      { status: 'completed' },
    ]);
    const { resetsAt } = await client.quota({ tenant, user: 'ada' });
    expect(resetsAt).toBe(new Date(new Date().setUTCHours(24, 0, 0, 0)).toISOString());
    expect(await client.quota({ tenant })).toBeUndefined();
    await expect(client.as({ tenant }).setQuota({ user: 'ada' }, null)).rejects.toMatchObject({ code: 'forbidden' });
    await expect(client.setQuota({ tenant: undefined }, null)).rejects.toMatchObject({ code: 'invalid' });
  });

  test('that refuses an attachment says why, and lets the session go on without it', async ({ expect }) => {
    const { tenant, view } = await tenantWith({ tokens: 40_000 });
    const refused = await view.start('reader', withText('Read.', pdf(10)), { session: 's' });
    expect((await refused.result()).message).toMatch(
      /40000 tokens left .* needs up to 5\d{4} tokens: raise it, or send less/,
    );
    const shown = await (await refused.toResponse()).text();
    expect(shown).toContain('This request needs more than the usage limit has left.');
    expect(shown).not.toContain(tenant);
    const { answer } = await (await view.start('reader', 'Hi.', { session: 's' })).result();
    expect(answer).toMatch(/^Read\.\|\[A file that you cannot see.*Hi\.$/s);
  });

  test("with no room for an earlier run's attachment keeps it, and advises waiting", async ({ expect }) => {
    const { tenant, view } = await tenantWith({ tokens: 60_000 });
    const send = async (task) => (await view.start('reader', task, { session: 's' })).result();
    expect(await send(withText('Read.', pdf(10)))).toMatchObject({ answer: 'Read.|FILE' });
    await client.setQuota({ tenant }, { tokens: 30_000, per: 'month' });
    expect((await send('Hi.')).message).toContain('wait for the next month');
    await client.setQuota({ tenant }, { tokens: 200_000, per: 'month' });
    expect((await send('Again.')).answer).toContain('FILE');
  });

  test('asks again for a reply that only its first reservation was too small for', async ({ expect }) => {
    const { view } = await tenantWith({ tokens: 12_000 });
    expect(await (await view.start('lengthy', 'Go.')).result()).toMatchObject({ status: 'completed' });
    expect((await view.quota()).spent.tokens).toBe(10 + 4096 + 10 + 5000);
  });

  test('charges a broken stream at its worst case, and marks the usage as an upper bound', async ({ expect }) => {
    const { view } = await tenantWith({ tokens: 100_000 });
    const batch = await view.batch('breaking', [{ task: 'Go.' }]);
    await batch.done();
    const [{ runId, result }] = await batch.items();
    const usages = [result, await view.run(runId).describe(), await batch.describe()].map(({ usage }) => usage);
    expect(positionOfRun((await view.run(runId).describe()).workflowId)).toBe(1);
    expect(usages).toMatchObject(Array(3).fill({ outputTokens: 510, upperBound: true }));
    expect((await (await view.start('helper', 'Go.')).result()).usage).not.toHaveProperty('upperBound');
    const [broken, whole] = await view.costs({ by: ['agent'] });
    expect(broken.cost - broken.unconfirmedCost).toBeCloseTo(price(usage), 9);
    expect(whole).not.toHaveProperty('unconfirmedCost');
  });

  async function stopReply(agent, quota) {
    const { view } = await tenantWith(quota);
    const began = Date.now();
    const run = await view.start(agent, 'Go.');
    await vi.waitUntil(() => writing.has(run.id), { timeout: 30_000 });
    await run.cancel();
    await run.result();
    const [row] = await view.costs({ by: ['model'] });
    return { ...row, seconds: (Date.now() - began) / 1000 };
  }

  test('charges a stopped reply for its duration, if its provider stops too', async ({ expect }) => {
    const [stopped, whole] = await Promise.all(['stoppable', 'endless'].map((agent) => stopReply(agent, { cost: 50 })));
    expect(whole).toMatchObject({ model: 'endless', outputTokens: 16_000, unconfirmedCost: whole.cost });
    expect(stopped.outputTokens).toBeGreaterThanOrEqual(300);
    expect(stopped.outputTokens).toBeLessThanOrEqual(300 * (stopped.seconds + 1));
  });

  test('charges a stopped reply for the reasoning that it streamed', async ({ expect }) => {
    expect((await stopReply('thinker', { cost: 50 })).outputTokens).toBeGreaterThanOrEqual(12_000);
  });

  test.for([{ tokens: 20_000 }, { cost: 0.02 }])(
    'of %j is not used up by one interrupted call',
    async (quota, { expect }) => {
      const { inputTokens, outputTokens } = await stopReply('endless', quota);
      expect(inputTokens + outputTokens).toSatisfy((tokens) => tokens > 4096 && tokens < 6000);
    },
  );

  test('pauses a run, whose time stands still, until it is raised', async ({ expect }) => {
    const { tenant, view } = await tenantWith({ cost: 0 });
    const run = await view.start('pausing', 'Go.', { budget: { time: '30s' } });
    await expect.poll(async () => (await run.describe()).heldUp?.reason).toBe('quota');
    await client.setQuota({ tenant }, { cost: 1, per: 'month' });
    expect(await run.result()).toMatchObject({ status: 'completed' });
  });

  test("covers tools' charges", async ({ expect }) => {
    const { view } = await tenantWith({ cost: 0.05 });
    const results = await resultsOf(await startMany(8, () => view.start('payer', 'Go.')));
    const spent = sum(results.map(({ usage }) => usage.cost));
    expect(spent).toBeLessThanOrEqual(0.05);
    expect(spent).toBeGreaterThan(0.01);
  });

  test('ends a run whose reply it cut off, and charges that reply', async ({ expect }) => {
    const { view } = await tenantWith({ tokens: 5000 });
    const result = await (await view.start('verbose', 'Go.')).result();
    expect(result).toMatchObject({ status: 'exhausted', reason: 'quota' });
    expect(verbose.requests).toHaveLength(1);
    expect((await view.quota()).spent.tokens).toBe(10 + verbose.requests[0].maxOutputTokens);
  });

  test('is never passed by embeddings, which wait while only reservations are in the way', async ({ expect }) => {
    const { tenant, view } = await tenantWith({ tokens: 1000 });
    const payer = { database, owner: [tenant, ''] } as const;
    const texts = ['x'.repeat(246)];
    const outcomes = await Promise.allSettled(
      Array.from({ length: 8 }, () => callEmbedder(embedderThat(), texts, payer)),
    );
    expect(outcomes.filter((each) => 'reason' in each)).toMatchObject(Array(4).fill({ reason: { code: 'too_many' } }));
    expect((await view.quota()).spent.tokens).toBe(4 * 246);

    await client.setQuota({ tenant }, { cost: 1, per: 'day' });
    await expect(callEmbedder(embedderThat(undefined, {}), texts, payer)).rejects.toThrow('price is unknown');
  });

  test('is charged the whole reservation of an embedding whose process died', async ({ expect }) => {
    const { tenant, view } = await tenantWith({ tokens: 1000 });
    const most = { tokens: 600, cost: 0 };
    const demand = { least: most, most, isPriced: true, lease: { tenant, user: '', ms: -1 } };
    await reserveSpend(database, { run: null, name: unique() }, demand);
    expect(await reserveSpend(database, { run: null, name: unique() }, demand)).toMatchObject({ kind: 'refused' });
    await chargeLapsedReservations(database);
    await expect.poll(async () => (await view.quota()).spent.tokens).toBe(600);
  });

  test("and a batch's budget cover a run's searches", async ({ expect, skip }) => {
    if (!(await hasPgvector())) skip();
    const view = client.as({ tenant: unique() });
    await view.memory({ embedder: embedderThat() }).add([{ id: 'a', text: 'Parcels.' }]);
    const items = Array(4).fill({ task: 'Go.' });
    await (await view.batch('searcher', items, { budget: { cost: 0.004 } })).done();
    const [{ cost }] = (await view.costs()).filter(({ agent }) => agent === 'searcher');
    expect(cost).toBeCloseTo(2 * 0.00175, 3);
  });

  test('on cost refuses a model that has no price', async ({ expect }) => {
    const { view } = await tenantWith({ cost: 1 });
    expect(await (await view.start('unpriced', 'Go.')).result()).toMatchObject({ reason: 'unknown_price' });
  });
});
