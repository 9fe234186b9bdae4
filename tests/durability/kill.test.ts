import { setTimeout as delay } from 'node:timers/promises';
import { connect } from 'perdure';
import { expect } from 'vitest';
import { haltRun } from '../../src/store/run-control.js';
import { openServices } from '../../src/temporal/services.js';
import { unique } from '../support/harness.js';
import { callsOf, expectAnswer, play, reached, statusesOf, visitsOf, waitingItem } from './support/stage.js';
import { call, makes, says, uses } from './support/world.js';

const RECOVERY_MS = 15_000;

/** Kills the only worker and starts another, each time. An upheaval returns when the new one was ready, since a busy machine starts it slowly. */
const killing = (times, { downMs = 0 } = {}) => ({
  async direct({ spawn }) {
    let worker = await spawn();
    const replace = async () => {
      await worker.kill();
      await delay(downMs);
      worker = await spawn();
      return Date.now();
    };
    return Array(times).fill(replace);
  },
});

/** Reads as a browser on a bad network would: a few events, and then a new connection. */
async function readWithReconnects(client, id) {
  const reader = { text: '', seqs: [], resets: 0 };
  for (let seed = 7; ; await delay(seed % 40)) {
    seed = (seed * 48_271) % 2_147_483_647;
    let left = 1 + (seed % 3);
    for await (const event of client.run(id).events({ after: reader.seqs.at(-1) })) {
      reader.seqs.push(event.seq);
      if (event.type === 'text.delta') reader.text += event.text;
      if (event.type === 'text.reset') Object.assign(reader, { text: '', resets: reader.resets + 1 });
      if (event.type === 'run.finished') return reader;
      if (--left === 0) break;
    }
  }
}

async function firstEvent(run, type) {
  for await (const event of run.events()) if (event.type === type) return event;
}

play('when the worker is killed', killing(1), {
  async 'guarantee 2: no finished call is repeated, and another worker carries on within 15 s'({ start, next }) {
    const calls = [call('read'), call('write'), call('idempotent'), call('read')];
    const steps = [makes(calls[0]), makes(calls[1], calls[2]), makes(calls[3]), says('Done.').held()];
    const run = await start(steps);
    await reached(steps[3]);
    const replacedAt = await next();

    await expectAnswer(run);
    expect(visitsOf(...calls)).toEqual([1, 1, 1, 1]);
    expect(visitsOf(...steps)).toEqual([1, 1, 1, 2]);
    expect(steps[3].visits[1].at - replacedAt).toBeLessThan(RECOVERY_MS);
    expect((await run.result()).usage).toMatchObject({ steps: 4, toolCalls: 4 });
  },

  async 'guarantee 8: a run that waits is approved by a new client, and refunds once'({ start, next, services }) {
    const refund = call('refund');
    const { id } = await start([makes(refund), says('Done.')]);
    const before = await connect(services);
    await waitingItem(before.run(id)).finally(() => before.close());
    await next();

    const after = await connect(services);
    await after.run(id).approve('1.1');
    await expectAnswer(after.run(id)).finally(() => after.close());
    expect(refund.visits).toHaveLength(1);
  },

  async 'a run that was being ended keeps its status and reason'({ start, next, services }) {
    const stops = [
      { status: 'failed', reason: 'blocked' },
      { status: 'exhausted', reason: 'quota' },
      { status: 'stuck', reason: 'repeated_call' },
    ];
    const answers = stops.map(() => says('Never read.').held());
    const runs = await Promise.all(answers.map((answer) => start([answer])));
    await Promise.all(answers.map((answer) => reached(answer)));
    // Ending a run takes two writes. This is the first, and all that a worker which dies between them leaves.
    const { database, close } = await openServices(services, {});
    await Promise.all(runs.map(({ id }, index) => haltRun(database, id, stops[index].reason))).finally(close);
    await next();

    expect(await Promise.all(runs.map((run) => run.result()))).toMatchObject(stops);
  },

  async 'guarantee 8: a message sent while no worker has the run is read'({ start, next }) {
    const answer = says('Done.').held();
    const run = await start([answer]);
    await reached(answer);
    await next();

    await run.send('Also in French.');
    await expectAnswer(run);
    expect(answer.visits[1].items.at(-1)).toMatchObject({ kind: 'user', text: 'Also in French.' });
  },

  async 'guarantee 8: a reader that keeps reconnecting rebuilds exactly the final text'({ start, next, client }) {
    const words = (word) => Array.from({ length: 60 }, (_, index) => `${word}${index}`).join(' ');
    const lost = { text: words('lost'), delayMs: 20, interrupt: 'stall' };
    const run = await start([says(lost, { text: words('kept'), delayMs: 20 })]);
    const reading = readWithReconnects(client, run.id);
    await firstEvent(run, 'text.delta');
    await next();

    await expectAnswer(run, words('kept'));
    const { text, seqs, resets } = await reading;
    expect({ text, resets }).toEqual({ text: words('kept'), resets: 1 });
    // An entry that comes in mid-reply, as the record of the crash does, keeps the fraction.
    const entries = [...new Set(seqs.map(Math.floor))];
    expect(entries).toEqual(entries.map((_, index) => index + 1));
    expect(seqs).toEqual([...new Set(seqs)].sort((first, second) => first - second));
  },

  async 'an attempt that was cut off stays charged'({ start, next }) {
    const answer = says('Done.').held();
    const run = await start([answer], { budget: { tokens: 200_000 } });
    await reached(answer);
    await next();

    const { status, usage } = await run.result();
    const [lost, kept] = answer.visits;
    expect(status).toBe('completed');
    expect(usage.outputTokens).toBe(lost.maxOutputTokens + kept.tokens.output);
  },

  async 'guarantee 1: the next run of a session still gets its turn'({ start, next }) {
    const session = unique('session');
    const [first, second] = [says('First.').held(), says('Second.')];
    await start([first], { session });
    const queued = await start([second], { session });
    await reached(first);
    await next();

    await expectAnswer(queued, 'Second.');
    expect(second.visits[0].items).toContainEqual({ kind: 'assistant', text: 'First.' });
  },

  async 'guarantee 2: in a sub-agent'({ start, next, world, named }) {
    const write = call('write');
    const childs = [makes(write), says('Helped.').held()];
    const parents = [uses(named('helper'), { task: world.task(childs) }), says('Done.')];
    const run = await start(parents);
    await reached(childs[1]);
    await next();

    await expectAnswer(run);
    expect(await callsOf(run)).toMatchObject([{ output: 'Helped.' }]);
    expect(visitsOf(write, ...childs, ...parents)).toEqual([1, 1, 2, 1, 1]);
  },

  async 'guarantee 2: in mid-plan'({ start, next }) {
    const write = call('write');
    const steps = [
      uses('write_plan', { steps: [{ description: 'Pay' }, { description: 'Report' }] }),
      makes(write),
      uses('update_plan', { number: 1, state: 'done', result: 'Paid.' }),
      uses('update_plan', { number: 2, state: 'done', result: 'Reported.' }).held(),
      says('Done.'),
    ];
    const run = await start(steps, { agent: 'planner' });
    await reached(steps[3]);
    await next();

    await expectAnswer(run);
    expect(visitsOf(write, ...steps)).toEqual([1, 1, 1, 1, 2, 1]);
    expect((await run.describe()).plan).toMatchObject([{ result: 'Paid.' }, { result: 'Reported.' }]);
  },

  async 'guarantee 2: in mid-critique'({ start, next }) {
    const drafts = [says('Draft.'), says('Done.')];
    const critic = { 'Draft.': says('Say more.'), 'Done.': says('PASS').held() };
    const run = await start(drafts, { agent: 'writer', critic });
    await reached(critic['Done.']);
    await next();

    await expectAnswer(run);
    expect(visitsOf(...drafts, ...Object.values(critic))).toEqual([1, 1, 1, 2]);
  },

  async 'guarantee 2: in mid-handoff'({ start, next, named }) {
    const write = call('write');
    const steps = [makes(write), uses(`transfer_to_${named('helper')}`), says('Done.').held()];
    const run = await start(steps);
    await reached(steps[2]);
    await next();

    await expectAnswer(run);
    expect(visitsOf(write, ...steps)).toEqual([1, 1, 1, 2]);
    expect(steps[2].visits[1].instructions).toContain('You are the old helper.');
  },

  async 'onFinish is delivered again, with the same key'({ start, next, world }) {
    const hook = world.hook().held();
    await start([says('Done.')], { agent: 'reporter', context: hook.key });
    await reached(hook);
    await next();

    await reached(hook, 2);
    expect(hook.visits[1].idempotencyKey).toBe(hook.visits[0].idempotencyKey);
  },
});

play('when the worker is killed in mid-write', killing(1), {
  async 'guarantee 3: of the calls in flight, only the write is not made again'({ start, next }) {
    const [read, idempotent, write] = ['read', 'idempotent', 'write'].map((tool) => call(tool).held());
    const finished = call('write');
    const run = await start([makes(read, idempotent, write, finished), says('Done.')]);
    await Promise.all([reached(read), reached(idempotent), reached(write), firstEvent(run, 'call.finished')]);
    const replacedAt = await next();

    await expectAnswer(run);
    expect(await statusesOf(run)).toEqual(['ok', 'ok', 'outcome_unknown', 'ok']);
    expect(visitsOf(read, idempotent, write, finished)).toEqual([2, 2, 1, 1]);
    expect(idempotent.visits[1].idempotencyKey).toBe(idempotent.visits[0].idempotencyKey);
    expect(idempotent.visits[0].idempotencyKey).not.toBe(read.visits[0].idempotencyKey);
    expect(read.visits[1].at - replacedAt).toBeLessThan(RECOVERY_MS);
  },

  async 'guarantee 3: asking again for a write that was cut off waits for approval'({ start, next }) {
    const write = call('write').held();
    const run = await start([makes(write), makes(write), says('Done.')]);
    await reached(write);
    await next();

    const pending = await waitingItem(run);
    expect(pending).toMatchObject({ kind: 'approval', reason: 'outcome_unknown' });
    expect(write.visits).toHaveLength(1);
    await run.approve(pending.id);
    await expectAnswer(run);
    expect(await statusesOf(run)).toEqual(['outcome_unknown', 'ok']);
  },

  async 'guarantee 3: a cancel does not pass a cut-off write off as cancelled'({ start, next }) {
    const write = call('write').held();
    const run = await start([makes(write)]);
    await reached(write);
    await next();

    await run.cancel();
    expect(await run.result()).toMatchObject({ status: 'cancelled' });
    expect(await statusesOf(run)).toEqual(['outcome_unknown']);
  },

  async "guarantee 3: a sub-agent's cut-off write is in its parent's result, however that ends"(stage) {
    const { start, next, world, named } = stage;
    const delegate = (steps) => start([uses(named('helper'), { task: world.task(steps) }), says('Done.')]);
    const [first, second, afterSecond] = [call('write').held(), call('write').held(), says().held()];
    const completed = await delegate([makes(first), says('Helped.')]);
    const cancelled = await delegate([makes(second), afterSecond]);
    await Promise.all([reached(first), reached(second)]);
    await next();
    await reached(afterSecond);
    await cancelled.cancel();

    const unknownOutcomes = [{ id: '1.1~1.1', tool: 'write' }];
    expect(await completed.result()).toMatchObject({ status: 'completed', unknownOutcomes });
    expect(await cancelled.result()).toMatchObject({ status: 'cancelled', unknownOutcomes });
  },

  async 'guarantee 8: a webhook settles a write whose worker died before it could defer'({ start, next }) {
    const write = call('write', { defer: true }).held();
    const run = await start([makes(write), says('Done.')]);
    await reached(write);
    await run.resolve('1.1', { output: 'paid' });
    await next();

    await expectAnswer(run);
    expect(await callsOf(run)).toMatchObject([{ status: 'ok', output: 'paid' }]);
    expect(write.visits).toHaveLength(1);
  },
});

play('when the worker is killed with little time left', killing(1, { downMs: 11_000 }), {
  async 'a run whose time runs out meanwhile closes after its last step'({ start, next }) {
    const last = says('Never read.', 'So far, two calls.').held();
    const run = await start([makes(call('write')), makes(call('read')), last], { budget: { time: '11s' } });
    await reached(last);
    await next();

    expect(await run.result()).toMatchObject({ status: 'exhausted', reason: 'time', partial: 'So far, two calls.' });
    expect(await firstEvent(run, 'text.delta')).toMatchObject({ step: 3 });
  },

  async 'its time is not reset by a kill in its very first step'({ start, next }) {
    const first = says('Never read.', 'Nothing yet.').held();
    const run = await start([first], { budget: { time: '11s' } });
    await reached(first);
    await next();

    expect(await run.result()).toMatchObject({ status: 'exhausted', reason: 'time', partial: 'Nothing yet.' });
  },

  async 'a run that waits meanwhile keeps its time'({ start, next }) {
    const run = await start([makes(call('refund')), says('Done.')], { budget: { time: '11s' } });
    await waitingItem(run);
    await next();

    await run.approve('1.1');
    await expectAnswer(run);
  },
});

play('when worker after worker is killed', killing(2), {
  async "guarantee 1: kills do not use up a tool's retries"({ start, next }) {
    const read = call('read').held(2);
    const run = await start([makes(read), says('Done.')]);
    for (const attempt of [1, 2]) {
      await reached(read, attempt);
      await next();
    }

    await expectAnswer(run);
    expect(await statusesOf(run)).toEqual(['ok']);
  },
});
