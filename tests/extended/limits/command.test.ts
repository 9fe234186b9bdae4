import { randomUUID } from 'node:crypto';
import { readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import Papa from 'papaparse';
import { expect, test } from 'vitest';
import { readItemSource } from '../../../src/cli/batch-items.js';
import { resultLines } from '../../../src/cli/batch-results.js';
import { makeProject } from '../../support/cli.js';

const AGENTS = `
  import { existsSync } from 'node:fs';
  import { agent, ModelError } from 'perdure';
  import { scriptedModel } from 'perdure/testing';
  const model = scriptedModel(({ messages }) => {
    const task = messages[0].content[0].text;
    if (task === 'flaky' && !existsSync('fixed')) throw new ModelError('authentication_failed', 'No.');
    return task;
  });
  export default agent({ name: 'echo', instructions: '', model });
`;

test('perdure batch writes cells as text, and runs again only what failed', async (context) => {
  const items = '\uFEFFID;Task\r\n007;"=1+1\r\nand more"\r\nb;flaky\r\n';
  const project = makeProject(context, { 'agents.ts': AGENTS, 'items.csv': items });
  const command = ['batch', 'agents.ts', 'items.csv', '--out', 'results.csv'];
  const rows = () =>
    Papa.parse<Record<string, string>>(readFileSync(join(project.folder, 'results.csv'), 'utf8').trim(), {
      header: true,
    }).data;

  const { code, stderr } = await project.run(command);
  expect([code, stderr]).toEqual([1, expect.stringContaining('--retry-failed')]);
  expect(stderr.match(/\S+ left/)[0]).toBe('? left');
  const [first] = rows();
  expect(rows()).toMatchObject([
    { id: "'007", answer: "'=1+1\nand more" },
    { id: 'b', status: 'failed' },
  ]);

  project.write('fixed', '');
  expect(await project.run([...command, '--retry-failed'])).toMatchObject({ code: 0 });
  expect(rows()).toMatchObject([first, { status: 'completed', answer: 'flaky' }]);
});

test('items come from rows without a task, from JSON Lines and from a folder', async (context) => {
  const { folder } = makeProject(context, {
    'rows.csv': 'id,City,context\na,Oslo,"{""plan"":1}"\n',
    'twice.jsonl': '{"id":1,"task":"a"}\n{"id":1,"task":"b"}\n',
    'docs/10.txt': 'Ten',
    'docs/inner/2.txt': 'Two',
  });
  async function read(name) {
    const { items } = await readItemSource(join(folder, name), { instruction: 'Sum up.', onNotice() {} });
    const all = [];
    for await (const item of items) all.push(item);
    return all;
  }

  expect(await read('rows.csv')).toEqual([{ id: 'a', task: 'Sum up.\n\n{"City":"Oslo"}', context: { plan: 1 } }]);
  await expect(read('twice.jsonl')).rejects.toThrow('line 2: the id "1" is also on line 1');
  expect(await read('docs')).toEqual([
    { id: '10.txt', task: 'Sum up.\n\nTen' },
    { id: 'inner/2.txt', task: 'Sum up.\n\nTwo' },
  ]);
});

test('an unreadable document in a folder fails alone, and runs alone once it is replaced', async (context) => {
  const files = { 'docs/a.txt': '', 'docs/b.txt': 'Fine', 'docs/c.pdf': 'Not a PDF' };
  const project = makeProject(context, { 'agents.ts': AGENTS, ...files });
  async function run(...flags) {
    const { code, stdout } = await project.run(['batch', 'agents.ts', 'docs', ...flags]);
    const lines = stdout.trim().split('\n');
    return { code, results: lines.map((line) => JSON.parse(line)) };
  }

  const first = await run();
  expect(first).toMatchObject({
    code: 1,
    results: [
      { id: 'a.txt', status: 'failed', message: expect.stringContaining('it has no content') },
      { id: 'b.txt', status: 'completed', answer: 'Fine' },
      { id: 'c.pdf', status: 'failed' },
    ],
  });
  project.write('docs/a.txt', 'Mended');
  const { results } = await run('--retry-failed');
  expect(results).toMatchObject([{ answer: 'Mended' }, first.results[1], { status: 'failed' }]);
  expect((await run('--fresh')).results[1].runId).not.toBe(first.results[1].runId);
});

const PAYER = `
  import { appendFileSync, existsSync, writeFileSync } from 'node:fs';
  import { agent, tool } from 'perdure';
  import { scriptedModel } from 'perdure/testing';
  import { z } from 'zod';
  const pay = tool({
    name: 'pay', description: 'Pays.', effect: 'write', input: z.object({ to: z.string() }),
    execute: ({ to }) => appendFileSync('paid', to + ' '),
  });
  const model = scriptedModel(({ messages, signal }) => {
    const to = messages[0].content[0].text;
    if (messages.at(-1).role !== 'tool') return { calls: [{ tool: 'pay', input: { to } }] };
    if (to !== 'slow' || existsSync('waiting')) return 'Paid.';
    writeFileSync('waiting', '');
    process.kill(process.pid, 'SIGKILL');
  }, { cost: () => 0 });
  export default agent({ name: 'payer', instructions: '', model, tools: [pay] });
`;

test('no write is repeated when the items change after a crash, until --fresh', async (context) => {
  const project = makeProject(context, { 'agents.ts': PAYER });
  const options = ['--concurrency', '1', '--tenant', randomUUID()];
  async function run(tasks, ...flags) {
    project.write('items.csv', ['task', ...tasks].join('\n'));
    const { code } = await project.run(['batch', 'agents.ts', 'items.csv', ...options, ...flags]);
    return [code, readFileSync(join(project.folder, 'paid'), 'utf8').trim()];
  }

  expect((await run(['a', 'slow', 'removed']))[1]).toBe('a slow');
  expect(await run(['new', 'slow'], '--run-changed')).toEqual([0, 'a slow new']);
  expect(await run(['slow', 'a', 'new'])).toEqual([0, 'a slow new']);
  expect(await run(['a'], '--fresh')).toEqual([0, 'a slow new a']);
  expect(await run(['a', 'new'])).toEqual([0, 'a slow new a new']);
});

test('a changed option, name or path repeats no write unless the user says so', async (context) => {
  const task = randomUUID();
  const project = makeProject(context, { 'agents.ts': PAYER, 'in/a.txt': task });
  const move = (from, to) => renameSync(join(project.folder, from), join(project.folder, to));
  async function run(...words) {
    const { code, stderr } = await project.run(['batch', 'agents.ts', ...words]);
    const writes = readFileSync(join(project.folder, 'paid'), 'utf8').split(task).length - 1;
    return { code, writes, asks: stderr.includes('--run-changed') };
  }

  expect(await run('in', '--tool-calls', '1', '--steps', '1')).toMatchObject({ writes: 1 });
  expect(await run('in')).toEqual({ code: 0, writes: 1, asks: false });
  move('in', 'moved');
  project.write('moved/other.txt', randomUUID());
  expect(await run('moved', '--task', 'Pay.')).toEqual({ code: 1, writes: 1, asks: true });
  expect(await run('moved', '--skip-repeats')).toEqual({ code: 0, writes: 1, asks: false });
  expect(await run('moved', '--task', 'Pay.')).toEqual({ code: 1, writes: 1, asks: true });
  move('moved/a.txt', 'moved/b.txt');
  expect(await run('moved')).toEqual({ code: 1, writes: 1, asks: true });
  expect(await run('moved', '--run-changed')).toEqual({ code: 0, writes: 2, asks: false });
  project.write('moved/b.txt', '');
  expect(await run('moved')).toEqual({ code: 1, writes: 2, asks: false });
  project.write('moved/b.txt', `${task} mended`);
  expect(await run('moved')).toEqual({ code: 1, writes: 2, asks: true });
}, 120_000);

test('a batch that is resumed does not repeat what a copy of its folder has run meanwhile', async (context) => {
  const agents = PAYER.replace(
    'const to =',
    `if (!existsSync('fixed')) throw new ModelError('authentication_failed', 'No.'); const to =`,
  ).replace('{ agent, tool }', '{ agent, ModelError, tool }');
  const task = randomUUID();
  const project = makeProject(context, { 'agents.ts': agents, 'in/a.txt': task, 'copy/a.txt': task });
  const run = async (...words) => (await project.run(['batch', 'agents.ts', ...words])).code;
  expect(await run('in')).toBe(1);
  project.write('fixed', '');
  expect([await run('copy'), await run('in', '--retry-failed'), await run('in', '--skip-repeats')]).toEqual([0, 1, 0]);
  expect(readFileSync(join(project.folder, 'paid'), 'utf8')).toBe(`${task} `);
});

test('two copies of a file both write only if the user says so', async (context) => {
  const task = randomUUID();
  const project = makeProject(context, { 'agents.ts': PAYER, 'in/a.txt': task, 'in/b.txt': task });
  const run = (...flags) => project.run(['batch', 'agents.ts', 'in', ...flags]);
  expect(await run()).toMatchObject({ code: 1, stderr: expect.stringContaining('"a.txt" and "b.txt" have the same') });
  expect([await run('--run-changed'), await run()]).toMatchObject([{ code: 0 }, { code: 0 }]);
  expect(readFileSync(join(project.folder, 'paid'), 'utf8')).toBe(`${task} ${task} `);
});

test('an empty folder and a concurrency of 0 are refused in the terms of the command', async (context) => {
  const project = makeProject(context, { 'agents.ts': PAYER, 'in/.keep': '' });
  const run = (...flags) => project.run(['batch', 'agents.ts', 'in', ...flags]);
  expect((await run()).stderr).toMatch(/no files to read in in: .*\.pdf.*\.png/);
  expect((await run('--concurrency', '0')).stderr).toMatch(/--concurrency.*1 or more/);
});

test('a write whose outcome is unknown is in the results, and fails the command', async (context) => {
  const agents = PAYER.replace("appendFileSync('paid', to + ' ')", "Promise.reject(new Error('Lost.'))");
  const project = makeProject(context, { 'agents.ts': agents, 'in/a.txt': randomUUID() });
  const { code, stderr } = await project.run(['batch', 'agents.ts', 'in', '--out', 'out.csv']);
  expect([code, stderr]).toEqual([1, expect.stringContaining('may or may not have happened')]);
  expect(Papa.parse(readFileSync(join(project.folder, 'out.csv'), 'utf8').trim(), { header: true }).data).toMatchObject(
    [{ status: 'completed', unknown_outcomes: 'pay (call 1.1)' }],
  );
});

test('a batch names the approval that it waits for, and at its cap the item that does not fit', async (context) => {
  const agents = PAYER.replace(
    "effect: 'write',",
    "effect: 'write', approval: ({ to }) => to.startsWith('ask'),",
  ).replace('cost: () => 0', 'cost: ({ inputTokens }) => inputTokens / 1e5');
  const files = { 'in/a.txt': 'large '.repeat(30_000), 'in/b.txt': `ask ${randomUUID()}`, 'in/c.txt': randomUUID() };
  const project = makeProject(context, { 'agents.ts': agents, ...files });
  const { stderr } = await project.run(['batch', 'agents.ts', 'in', '--max-cost', '1']);
  expect(stderr).toMatch(/Item b\.txt: Waiting for approval.*\n.*perdure approve batch-\S+ 1\.1/);
  expect(stderr).toMatch(/1 of 3 completed.*\nItem a\.txt: .* needs up to \$1\.8/);
});

test('--max-cost holds until it is given again', async (context) => {
  const agents = AGENTS.replace('return task;\n  })', 'return task;\n  }, { cost: () => 1 })');
  const project = makeProject(context, { 'agents.ts': agents, 'docs/a.txt': 'One', 'docs/b.txt': 'Two' });
  const run = (...flags) => project.run(['batch', 'agents.ts', 'docs', ...flags]);
  const capped = { code: 1, stderr: expect.stringContaining('a higher --max-cost') };
  expect(await run('--max-cost', '1.5')).toMatchObject(capped);
  expect(await run('--fresh')).toMatchObject(capped);
});

test("a changed agent's earlier results are kept only if the user says so", async (context) => {
  const project = makeProject(context, { 'agents.ts': AGENTS, 'docs/a.txt': 'One' });
  const run = (...flags) => project.run(['batch', 'agents.ts', 'docs', ...flags]);
  const refusal = { code: 1, stdout: '', stderr: expect.stringMatching(/has changed.*--keep-results.*--fresh/) };
  const first = await run();

  project.write('agents.ts', AGENTS.replace("instructions: ''", "instructions: 'Be brief.'"));
  expect(await run()).toMatchObject(refusal);
  project.write('docs/b.txt', 'Two');
  expect(await run()).toMatchObject(refusal);
  expect(await run('--keep-results')).toMatchObject({ code: 0, stdout: expect.stringContaining(first.stdout) });

  const fresh = await run('--fresh');
  expect(fresh.stdout).not.toContain(first.stdout);
  expect(await run()).toMatchObject({ code: 0, stdout: fresh.stdout });
});

test('each field of a structured answer has a column', async () => {
  const items = [{ answer: { party: '=A', days: 30, terms: ['x'] } }, { status: 'failed' }];
  const states = items.map((result, id) => ({ id, result }));
  let csv = '';
  for await (const line of resultLines(states as never, 'csv', ['party', 'days', 'terms'])) csv += line;
  expect(Papa.parse(csv.trim(), { header: true }).data).toMatchObject([
    { 'answer.party': "'=A", 'answer.days': '30', 'answer.terms': '["x"]' },
    { 'answer.party': '', 'answer.days': '', 'answer.terms': '' },
  ]);
});

test('a cell that a spreadsheet would change is marked as text', async () => {
  const [changed, kept] = [
    ['00123', '4111111111111111', '1E5', '3-4', '12/25'],
    ['0', '123', '0.5', '2027-01-02', 'A-1'],
  ];
  const states = [...changed, ...kept].map((id) => ({ id }));
  const cells = [];
  for await (const line of resultLines(states as never, 'csv')) cells.push(Papa.parse(line).data[0][0]);
  expect(cells.slice(1)).toEqual([...changed.map((id) => `'${id}`), ...kept]);
});
