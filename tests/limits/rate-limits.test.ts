import { setTimeout as delay } from 'node:timers/promises';
import { activityInfo } from '@temporalio/activity';
import { ModelError, openai } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { RateLimiter } from '../../src/engine/admission/rate-limiter.js';
import { LimitWaits } from '../../src/journal/limit-waits.js';
import { nearlyUsedLimit } from '../../src/models/rate-limit-headers.js';
import { requestTurn } from '../../src/store/rate-limits.js';
import { anyTool, calling, gate, helper, openStack, sql, temporalClient, unique } from '../support/harness.js';
import { resultsOf, startMany } from './support.js';

const order = [];
const first = gate();
const oneAtATime = scriptedModel(
  async ({ run }) => {
    order.push(run.context);
    await first.opened;
    return 'Done.';
  },
  { id: 'single', rateLimit: { concurrency: 1 } },
);

const calls = { now: 0, most: 0, total: 0 };
const limitedTool = anyTool(
  'send',
  async () => {
    calls.total++;
    calls.most = Math.max(calls.most, ++calls.now);
    await delay(30);
    calls.now--;
  },
  { effect: 'write', rateLimit: { concurrency: 2 } },
);

const slow = scriptedModel([calling('look'), 'Done.'], { id: 'slow', rateLimit: { requestsPerMinute: 12 } });
const refusing = scriptedModel(
  () => {
    throw new ModelError('provider_unavailable', 'Slow down.', { retryAfterMs: 60_000, details: { status: 429 } });
  },
  { id: 'refusing' },
);

let isDown = true;
const flaky = scriptedModel(
  () => {
    if (isDown) throw new ModelError('provider_unavailable', 'Down.', { details: { status: 503 } });
    return 'Done.';
  },
  { id: 'flaky' },
);

const blocker = gate();
const activityAttempts = { blocker: [], queued: [], alone: [] };
const refusesOnce = scriptedModel(
  async ({ run }) => {
    const count = activityAttempts[run.context].push(activityInfo().attempt);
    if (run.context === 'blocker') await blocker.opened;
    else if (count === 1)
      throw new ModelError('provider_unavailable', 'Slow down.', { retryAfterMs: 1000, details: { status: 429 } });
    return 'Done.';
  },
  { id: 'refuses-once', rateLimit: { concurrency: 1 } },
);

let stack;
beforeAll(async () => {
  stack = await openStack([
    helper(oneAtATime),
    helper(flaky, { name: 'flaky' }),
    helper(refusesOnce, { name: 'refused-once' }),
    helper(scriptedModel([calling('send'), 'Done.']), { name: 'sender', tools: [limitedTool] }),
    helper(slow, { name: 'slow', tools: [anyTool('look')] }),
    helper([refusing, scriptedModel(['Done.'], { id: 'spare' })], { name: 'with-spare' }),
  ]);
});
afterAll(async () => {
  await stack.stop();
  await sql('delete from perdure.rate_limits where key like $1', [`%${stack.taskQueue}%`]);
});

describe.concurrent('a rate limit', () => {
  test('lets higher priorities go first, and tenants take turns', async ({ expect }) => {
    const [busy, quiet] = [unique(), unique()];
    const runs = [await stack.start('Go.', { context: 'first' })];
    await expect.poll(() => order).toEqual(['first']);
    const queued = {
      low: { priority: 'low' },
      busy1: { tenant: busy },
      busy2: { tenant: busy },
      quiet: { tenant: quiet },
      high: { priority: 'high' },
    };
    for (const [context, options] of Object.entries(queued)) {
      runs.push(await stack.start('Go.', { context, ...options }));
      await expect
        .poll(() => sql('select from perdure.rate_queue where run like $1', [`%${runs.at(-1).id}`]), { interval: 20 })
        .toHaveLength(1);
    }
    await expect.poll(async () => (await runs[1].describe()).heldUp?.reason).toBe('rate_limit');
    first.open();
    await resultsOf(runs);
    // On a stalled machine the lowest may have waited long enough to go out of turn.
    expect(order.filter((name) => name !== 'low')).toEqual(['first', 'high', 'busy1', 'quiet', 'busy2']);
  });

  test('of a tool holds for writes, each of which runs once', async ({ expect }) => {
    const results = await resultsOf(await startMany(8, () => stack.client.start('sender', 'Go.')));
    expect(results.map(({ status }) => status)).toEqual(Array(8).fill('completed'));
    expect(calls.total).toBe(8);
    expect(calls.most).toBeLessThanOrEqual(2);
  });

  test("spreads calls, and the wait does not count against the run's time", async ({ expect }) => {
    const began = Date.now();
    const run = await stack.client.start('slow', 'Go.', { budget: { time: '4s' } });
    expect(await run.result()).toMatchObject({ status: 'completed' });
    expect(Date.now() - began).toBeGreaterThan(5000);
  });

  test('lets a few runs probe an outage, and the rest go on when it ends', async ({ expect }) => {
    const start = () => stack.client.start('flaky', 'Go.');
    const early = await startMany(5, start);
    const outages = () =>
      sql('select from perdure.rate_limits where is_down and key like $1', [`%${stack.taskQueue}%`]);
    await expect.poll(outages).toHaveLength(1);

    const began = Date.now();
    const late = await startMany(8, start);
    const reasons = () => Promise.all(late.map(async (run) => (await run.describe()).heldUp?.reason));
    await expect.poll(reasons).toEqual(Array(8).fill('provider_unavailable'));
    const probes = flaky.requests.filter(({ run }) => late.some(({ id }) => id === run.id));
    expect(probes.length).toBeLessThanOrEqual(1 + (Date.now() - began) / 2000);

    isDown = false;
    const results = await resultsOf([...early, ...late]);
    expect(results.map(({ status }) => status)).toEqual(Array(13).fill('completed'));
  });

  test('is learned from one refusal, so that other runs go straight to their fallback', async ({ expect }) => {
    for (const _ of [1, 2])
      expect((await (await stack.client.start('with-spare', 'Go.')).result()).answer).toBe('Done.');
    expect(refusing.requests).toHaveLength(1);
  });

  test('that is busy takes a refused call back at once, where a call alone waits for Retry-After', async ({
    expect,
  }) => {
    const start = (context) => stack.client.start('refused-once', 'Go.', { context });
    const blocking = await start('blocker');
    await expect.poll(() => activityAttempts.blocker).toHaveLength(1);
    const queued = await start('queued');
    await expect.poll(async () => (await queued.describe()).heldUp?.reason).toBe('rate_limit');
    blocker.open();
    await resultsOf([blocking, queued]);
    expect(activityAttempts.queued).toEqual([activityAttempts.queued[0], activityAttempts.queued[0]]);

    // The learned rate would have the next call wait for its turn.
    await sql('delete from perdure.rate_limits where key like $1', [`%${stack.taskQueue}%refuses-once`]);
    await (await start('alone')).result();
    expect(activityAttempts.alone).toEqual([1, 2]);
  });
});

describe('a turn', () => {
  /** Returns a function that asks for a turn under a new limit, for the call of that name. */
  async function limitOf(requestsPerMinute) {
    const run = await stack.client.start('sender', 'Go.');
    const key = `${stack.taskQueue}:${unique()}`;
    const request = { run: run.id, token: '', tenant: '', priority: 3, tokens: 0, lookAheadSeconds: 100 };
    const ask = (name, options = {}) =>
      requestTurn({ query: sql }, key, { ...request, name, requestsPerMinute, mayWaitHere: true, ...options });
    const nextAt = async () => (await sql('select next_at from perdure.rate_limits where key = $1', [key]))[0].next_at;
    return { ask, nextAt, key };
  }

  test('is booked for a call that must leave its slot, and is not taken from it', async () => {
    const { ask, nextAt } = await limitOf(1);
    expect(await ask('first', { mayWaitHere: false })).toMatchObject({ kind: 'admitted', delayMs: 0 });
    const booked = await ask('second', { mayWaitHere: false });
    expect(booked).toMatchObject({ kind: 'queued', isNext: false });
    const next = await ask('urgent', { priority: 2 });
    expect(next.kind === 'admitted' && next.delayMs).toBeGreaterThan(62_400);

    const before = await nextAt();
    expect(await ask('second', { mayWaitHere: false })).toMatchObject({ kind: 'admitted', delayMs: 0 });
    expect(await nextAt()).toEqual(before);
  });

  test('that those ahead are too late for goes to a call that is there', async () => {
    const { ask, key } = await limitOf(2);
    for (const name of 'abcd') expect((await ask(name)).kind).toBe('admitted');
    await sql(`update perdure.rate_limits set next_at = now() + interval '1 hour' where key = $1`, [key]);
    for (const name of 'efgh') expect((await ask(name)).kind).toBe('queued');
    await sql('update perdure.rate_limits set next_at = now() where key = $1', [key]);
    expect(await ask('present')).toMatchObject({ kind: 'admitted', delayMs: 0 });
    expect((await ask('behind it')).kind).toBe('queued');
  });
});

test('a worker with no idle slots does not wait in one', async () => {
  const query = async (_text, [, , , request]) => {
    const turn = JSON.parse(request).mayWaitHere ? { kind: 'admitted', delayMs: 1 } : { kind: 'queued', retryMs: 1 };
    return [{ turn }];
  };
  const claim = { signal: new AbortController().signal, whileWaiting: (work) => work() };
  const applicant = { run: { state: { request: {} } }, claim };
  const takeTurn = (hasIdleSlots) =>
    new RateLimiter({ query } as never, () => hasIdleSlots).takeTurn(applicant as never, {} as never);
  expect(await takeTurn(true)).toMatchObject({ kind: 'admitted' });
  expect(await takeTurn(false)).toMatchObject({ kind: 'wait', reason: 'rate_limit' });
});

test("the run's clock stops only while no other call is at work", () => {
  const waits = new LimitWaits();
  const [limited, other] = ['1.1', '1.2'].map((id) => ({ id, waits: {}, started: undefined }));
  const apply = (second, type, body, open) => waits.apply({ type, body, at: new Date(second * 1000) } as never, open);

  apply(0, 'run.held', { wait: { name: 'result:1.1', call: '1.1' } }, [limited, other]);
  apply(1, 'call.started', { id: '1.2' }, [limited, { ...other, started: {} }]);
  expect(waits).toMatchObject({ stoppedMs: 1000, clockStoppedSince: undefined });
  expect(apply(10, 'call.finished', { id: '1.2' }, [limited])).toBe(false);
  expect(apply(12, 'call.started', { id: '1.1' }, [{ ...limited, started: {} }])).toBe(true);
  expect(waits).toMatchObject({ stoppedMs: 3000, clockStoppedSince: undefined });
});

test('a limit belongs to an account, and outlasts its tokens', async () => {
  const keyOf = (options, tenant = 'acme') => openai('gpt-5-mini', options).rateLimitKey({ tenant } as never);
  const webToken = (sub) => `e30.${Buffer.from(JSON.stringify({ sub, jti: unique() })).toString('base64url')}.c2ln`;
  const renewed = [
    { apiKey: () => unique() },
    { apiKey: ({ tenant }) => webToken(tenant) },
    { apiKey: (_run) => unique(), account: ({ tenant }) => tenant },
  ];
  for (const options of renewed) expect(await keyOf(options)).toBe(await keyOf(options));
  for (const options of [...renewed.slice(1), { apiKey: ({ tenant }) => `key-${tenant}` }])
    expect(await keyOf(options)).not.toBe(await keyOf(options, 'other'));
  expect(await keyOf({ apiKey: 'one' })).not.toBe(await keyOf({ apiKey: 'two' }));
});

test("a run's priority and tenant go to Temporal", async () => {
  const tenant = unique();
  const run = await stack.client.start('sender', 'Go.', { tenant, priority: 'high' });
  await run.result();
  const { priority } = await (await temporalClient()).workflow.getHandle(`${tenant}/${run.id}`).describe();
  expect(priority).toMatchObject({ priorityKey: 2, fairnessKey: tenant });
});

test('headers give a limit only when little of it is left', () => {
  const headers = (remaining, reset) =>
    new Headers({
      'x-ratelimit-limit-requests': '600',
      'x-ratelimit-remaining-requests': remaining,
      'x-ratelimit-reset-requests': reset,
    });
  expect(nearlyUsedLimit(headers('599', '100ms'))).toBeUndefined();
  expect(nearlyUsedLimit(headers('0', '1m0s'))).toEqual({ requestsPerMinute: 600 });
  expect(nearlyUsedLimit(headers('0', '10h'))).toEqual({ requestsPerMinute: 1 });
});

test('the flex tier is asked for, and costs half', async () => {
  let sent;
  const fetch = async (_, { body }) => {
    sent = await new Response(body).json();
    return Response.json({ error: { message: 'No capacity.' } }, { status: 429 });
  };
  const flex = openai('gpt-5-mini', { tier: 'flex', apiKey: 'key', fetch });
  const request = {
    instructions: '',
    messages: [{ role: 'user', content: [{ type: 'text', text: 'Hi.' }] }],
    cacheKey: 'key',
    room: 1000,
    tools: [],
    toolChoice: 'auto',
    signal: AbortSignal.timeout(20_000),
    onText() {},
  };
  await expect(flex.generate(request as never)).rejects.toMatchObject({ code: 'provider_unavailable' });
  expect(sent.service_tier).toBe('flex');
  const used = { inputTokens: 1000, outputTokens: 1000 };
  expect(flex.cost(used)).toBeCloseTo(openai('gpt-5-mini').cost(used) / 2, 9);
});
