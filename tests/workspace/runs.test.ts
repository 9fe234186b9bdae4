import { symlinkSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { subagent } from 'perdure';
import { createChatHandler } from 'perdure/chat';
import { createHandler } from 'perdure/server';
import { runPython, workspace } from 'perdure/tools';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { openBlobStore } from '../../src/store/blobs.js';
import { addVersion, readLatestVersion } from '../../src/store/workspaces.js';
import { Snapshot } from '../../src/workspace/snapshot.js';
import { WorkingCopy } from '../../src/workspace/working-copy.js';
import { gate, helper, openStack, seen, sql, unique } from '../support/harness.js';
import { bash, callsOf, filesOf, folderWith, obedientModel, steps } from './support.js';

const template = folderWith({ 'README.md': 'Read me.', 'data/rates.csv': 'a,b', '.env': 'KEY=secret' });
const excel = folderWith({ 'from.csv': '\ufeffZürich,5\r\nZürich,1\r\n', 'run.bat': '\ufeffecho\r\n' });
const outside = folderWith({ 'secret.txt': 'secret' });
symlinkSync(outside.path, join(template.path, 'link'));

/** The user's own sandbox: its command is a line to append. It waits at a gate the first time. */
const race = { entered: gate(), leave: gate(), attempts: 0 };
async function appendLine(line, { directory }) {
  race.attempts++;
  race.entered.open();
  await race.leave.opened;
  const log = join(directory, 'log');
  await writeFile(log, `${await readFile(log, 'utf8').catch(() => '')}${line}\n`);
  return { stdout: '', stderr: '', exitCode: 0 };
}

const model = obedientModel();
const named = (name, tools) => helper(model, { name, description: name, tools });
const child = named('child', [workspace()]);
const agents = [
  named('plain', [workspace(), runPython(), subagent(child)]),
  named('templated', [workspace({ from: template.path })]),
  named('excel', [workspace({ from: excel.path })]),
  named('forgetful', [workspace({ scope: 'run' })]),
  named('small', [workspace({ limits: { fileBytes: 1000, totalBytes: 2500, files: 5 } })]),
  named('own', [workspace({ sandbox: appendLine })]),
  named('guarded', [workspace({ from: template.path, permissions: ['files'] }), runPython()]),
  named('lost', [workspace({ from: '/no/such/folder' })]),
];

let stack: Awaited<ReturnType<typeof openStack>>;
beforeAll(async () => {
  stack = await openStack(agents);
});
afterAll(async () => {
  await stack.stop();
  template.remove();
  outside.remove();
  excel.remove();
});

const start = (agent, task, options = {}) => stack.client.start(agent, task, options);
const write = (path, content) => ['write_file', { path, content }];
const attachment = (name, text) => ({ type: 'file', mediaType: 'text/csv', name, data: Buffer.from(text) });

describe.concurrent('a workspace', () => {
  test('the shell, the file tools and Python see the same files, and the calls of a step go in order', async () => {
    const run = await start(
      'plain',
      steps([
        write('notes/a.txt', 'one\n'),
        bash('echo two >> notes/a.txt'),
        ['edit_file', { path: '/workspace/notes/a.txt', old_text: 'one', new_text: 'uno' }],
        ['run_python', { code: 'text = open("notes/a.txt").read()\nopen("b.txt", "w").write(text.upper())' }],
        ['run_python', { code: 'open("c.txt", "w").write("half")\n1 / 0' }],
        ['read_file', { path: 'b.txt' }],
        ['search_files', { query: 'uno' }],
        ['list_files', { recursive: true }],
        ['read_file', { path: '../etc/passwd' }],
      ]),
    );
    expect(await filesOf(run)).toEqual({ 'b.txt': 'UNO\nTWO\n', 'notes/a.txt': 'uno\ntwo\n' });
    expect((await callsOf(run)).slice(5).map(({ output }) => output)).toEqual([
      'UNO\nTWO',
      'b.txt:1: UNO\nnotes/a.txt:1: uno',
      'b.txt\nnotes/\nnotes/a.txt',
      { error: 'tool_error', message: expect.stringContaining('outside the workspace') },
    ]);
    expect(await run.files()).toEqual([
      { path: 'b.txt', size: 8 },
      { path: 'notes/a.txt', size: 8 },
    ]);
    for (const path of ['notes', 'none', '../b.txt', ''])
      await expect(run.file(path)).rejects.toMatchObject({ code: 'not_found' });
  });

  test('a command that repeats is no loop while it changes the files', async () => {
    const run = await start('plain', steps(...Array(6).fill([bash('echo x >> log')])));
    expect(await filesOf(run)).toEqual({ log: 'x\n'.repeat(6) });
  });

  test('it starts with its folder, less hidden files and links, and with the attachments under safe names', async () => {
    const files = [
      attachment('../../up.csv', '1'),
      attachment('C:\\x\\up.csv', '2'),
      attachment('data', '3'),
      attachment(undefined, '4'),
    ];
    const run = await start('templated', [{ type: 'text', text: 'Hello.' }, ...files]);
    const found = await filesOf(run);
    const unnamed = Object.keys(found).find((path) => /^attachment-\w{8}\.csv$/.test(path));
    expect(found).toEqual({
      'README.md': 'Read me.',
      'data/rates.csv': 'a,b',
      'up.csv': '1',
      'up-2.csv': '2',
      'data-2': '3',
      [unnamed]: '4',
    });
    const request = model.requests.map(seen).find((text) => text.includes(unnamed));
    expect(request).toMatch(/as \W+up\.csv.*as \W+up-2\.csv/s);
  });

  test('a table gives the same results however it was saved, and other files keep their bytes', async () => {
    const table = 'Zürich,5\r\nZärich,7\r\nZürich,1\r\n';
    const xml = Buffer.from('<?xml version="1.0" encoding="ISO-8859-1"?><a>ü</a>', 'latin1');
    const run = await start('excel', [
      { type: 'text', text: steps([bash('grep -c "^Zürich,[0-9]$" a.csv b.csv c.csv from.csv; python3 -V')]) },
      attachment('a.csv', Buffer.from(table, 'latin1')),
      attachment('b.csv', Buffer.from(`\ufeff${table}`, 'utf16le')),
      { ...attachment('c.csv', `\ufeff${table}`), mediaType: 'application/vnd.ms-excel' },
      { ...attachment('d.xml', xml), mediaType: 'text/xml' },
    ]);
    expect((await callsOf(run))[0].output).toMatchObject({
      stdout: 'a.csv:2\nb.csv:2\nc.csv:2\nfrom.csv:2\n',
      stderr: expect.stringContaining('this shell has no Python'),
    });
    expect(Buffer.from(await run.file('d.xml'))).toEqual(xml);
    expect(Buffer.from(await run.file('run.bat')).toString()).toBe('\ufeffecho\r\n');
  });

  test('a folder that is missing fails the run, and is named', async () => {
    const result = await (await start('lost', 'Hello.')).result();
    expect(result).toMatchObject({ status: 'failed', message: expect.stringContaining('/no/such/folder') });
  });

  test("Python is no way round the workspace's permissions", async () => {
    const task = steps([['run_python', { code: 'open("README.md").read()' }]]);
    const [refused, allowed] = await Promise.all([
      start('guarded', task),
      start('guarded', task, { permissions: ['files'] }),
    ]);
    expect(await filesOf(refused)).toEqual({});
    expect([(await callsOf(refused))[0].status, (await callsOf(allowed))[0].status]).toEqual(['tool_error', 'ok']);
  });

  test('a session keeps its files, for its own user only, and a deleted file stays deleted', async () => {
    const session = { session: unique(), user: 'ann' };
    const first = await start('templated', steps([bash('rm -r README.md data; echo 1 > a')]), session);
    const second = await start('templated', steps([bash('echo 2 >> a')]), session);
    expect([await filesOf(first), await filesOf(second)]).toEqual([{ a: '1\n' }, { a: '1\n2\n' }]);
    expect(await filesOf(await start('plain', 'Hello.', { ...session, user: 'bob' }))).toEqual({});
    expect(await filesOf(await start('forgetful', 'Hello.', session))).toEqual({});
  });

  test('a rewind takes the files back, and the model is not told that its changes remain', async () => {
    const session = { session: unique(), user: 'ann' };
    await callsOf(await start('plain', steps([bash('echo 1 > a')]), session));
    const second = await start('plain', steps([bash('echo rewound >> a')]), session);
    await second.result();
    await stack.client.as({ user: 'ann' }).session(session.session).rewind(second.id);
    const task = steps([bash('echo after the rewind >> a')]);
    expect(await filesOf(await start('plain', task, session))).toEqual({ a: '1\nafter the rewind\n' });
    expect(model.requests.map(seen).findLast((text) => text.includes('after the rewind'))).not.toContain(
      'echo rewound',
    );
  });

  test('a large data file is in the workspace, and only mentioned to the model', async () => {
    const rows = 'large,row\n'.repeat(100_000);
    const run = await start('plain', [
      { type: 'text', text: steps([bash('wc -l < large.csv')]) },
      attachment('large.csv', rows),
    ]);
    expect((await callsOf(run))[0].output.stdout).toBe('100000\n');
    const request = model.requests.map(seen).find((text) => text.includes('large.csv'));
    expect(request).toMatch(/^.{0,500}of 977 KB, is in your workspace as .{0,60}$/);
  });

  test('the model is told where small files are too, and gets only those that it can read', async () => {
    const database = { type: 'file', mediaType: 'application/vnd.sqlite3', name: 'shop.db', data: Buffer.alloc(512) };
    const run = await start('plain', [{ type: 'text', text: steps() }, database, attachment('small.csv', 'a,b\n')]);
    await run.result();
    const { messages } = model.requests.find((request) => seen(request).includes('shop.db'));
    expect(messages[0].content.slice(1)).toMatchObject([
      { text: expect.stringContaining('workspace as "shop.db"') },
      { text: expect.stringContaining('workspace as "small.csv"') },
      { type: 'file', name: 'small.csv' },
    ]);
  });

  test('a chat shows the files that a reply wrote, and only its owner downloads them, never as a page', async () => {
    const authenticate = ({ headers }) => ({ tenant: 'acme', user: headers.get('x-user') });
    const handler = createChatHandler({ client: stack.client, agent: 'plain', authenticate });
    const chat = unique();
    const send = (path, init = {}, user = 'ann') =>
      handler(
        new Request(`http://localhost/api/chat${path}`, {
          ...init,
          headers: { 'x-user': user, 'content-type': 'application/json' },
        }),
      );
    const page = 'out/"é" 100%.html';
    const text = steps(
      [write(page, '<script>'), write('draft', '1')],
      [['child', { task: steps([bash('mv draft final')]) }]],
    );
    const body = JSON.stringify({ id: chat, messages: [{ id: 'm1', role: 'user', parts: [{ type: 'text', text }] }] });
    expect(await (await send('', { method: 'POST', body })).text()).toMatch(/"data-file".*"final"/s);

    const { messages } = await (await send(`/${chat}`)).json();
    const files = messages[1].parts.flatMap(({ type, data }) => (type === 'data-file' ? data : []));
    expect(files).toMatchObject([
      { path: page, size: 8 },
      { path: 'draft', removed: true },
      { path: 'final', size: 1 },
    ]);
    const address = `/${chat}/files/${files[0].runId}/${encodeURIComponent(page)}`;
    const response = await send(address);
    expect([await response.text(), Object.fromEntries(response.headers)]).toMatchObject([
      '<script>',
      {
        'content-type': 'application/octet-stream',
        'content-disposition': `attachment; filename="___ 100_.html"; filename*=UTF-8''%22%C3%A9%22%20100%25.html`,
        'x-content-type-options': 'nosniff',
      },
    ]);
    expect((await send(address, {}, 'bob')).status).toBe(404);

    const callerOf = (user) => ({ name: user, tenant: 'acme', user, rights: [], permissions: [] });
    const api = createHandler({ client: stack.client, authenticate: callerOf });
    const served = (user) =>
      api(new Request(`http://localhost/v1/chat${address}`, { headers: { authorization: `Bearer ${user}` } }));
    expect(await (await served('ann')).text()).toBe('<script>');
    expect((await served('bob')).status).toBe(404);
  });

  test("a fork gets the files of its step, and a message's attachment", async () => {
    const run = await start('plain', steps([bash('echo 1 > a')], [bash('echo 2 >> a; touch b')]));
    await run.result();
    const message = [{ type: 'text', text: steps([bash('cat new.csv >> a')]) }, attachment('new.csv', 'new')];
    const [first, none] = await Promise.all([
      run.fork({ step: 1, message }),
      run.fork({ step: 0, message: steps([bash('ls')]) }),
    ]);
    expect([await filesOf(first), await filesOf(none)]).toEqual([{ a: '1\nnew', 'new.csv': 'new' }, {}]);
    expect(await filesOf(run)).toEqual({ a: '1\n2\n', b: '' });
  });

  test("sub-agents work on their parent's files, and their changes belong to the step that called them", async () => {
    const append = (line) => ['child', { task: steps([bash(`echo ${line} >> log`)]) }];
    const run = await start(
      'plain',
      steps([bash('echo 0 > log')], [append(1), append(2)], [bash('sort log > sorted')]),
    );
    expect((await filesOf(run)).sorted).toBe('0\n1\n2\n');
    const forks = await Promise.all([1, 2].map((step) => run.fork({ step, message: steps([bash('ls')]) })));
    expect((await Promise.all(forks.map(filesOf))).map(({ log }) => log.length)).toEqual([2, 6]);
  });

  test('a call whose files another worker changed meanwhile runs again, so neither change is lost', async () => {
    const run = await start('own', steps([bash('mine')]));
    await race.entered.opened;
    const database = { query: sql };
    const latest = await vi.waitUntil(() => readLatestVersion(database, run.id));
    const copy = new WorkingCopy(openBlobStore(database, latest), Snapshot.EMPTY, {
      fileBytes: 9,
      totalBytes: 9,
      files: 9,
    });
    await copy.write('log', Buffer.from('theirs\n'));
    await addVersion(database, { ...latest, version: latest.version + 1, hash: (await copy.save()).hash });
    race.leave.open();
    expect(await filesOf(run)).toEqual({ log: 'theirs\nmine\n' });
    expect([race.attempts, (await callsOf(run)).length]).toEqual([2, 1]);
  });

  test('a command that passes a limit changes nothing, and one that fails keeps its changes', async () => {
    const fill = (name, bytes) => `printf '%${bytes}s' '' > ${name}`;
    const run = await start(
      'small',
      steps([
        bash(`touch x; ${fill('a', 1001)}`),
        bash(['a', 'b', 'c'].map((name) => fill(name, 900)).join(';')),
        bash('touch 1 2 3 4 5 6'),
        bash('mkdir -p 1/2/3/4/5/6'),
        write('a', ' '.repeat(1001)),
        bash('echo kept > a; exit 3'),
      ]),
    );
    expect(await filesOf(run)).toEqual({ a: 'kept\n' });
    expect((await callsOf(run)).map(({ output }) => output.message ?? output.exitCode)).toEqual([
      ...[/for a file/, /in all/, /5 files/, /5 folders/, /over the limit/].map((text) => expect.stringMatching(text)),
      3,
    ]);
  });

  test('deleting and erasing free the contents that nothing else refers to, within the tenant', async () => {
    const [tenant, other] = [unique('tenant'), unique('tenant')];
    const stored = async (owner) => {
      const text =
        "select convert_from(data, 'utf8') as text from perdure.blobs where tenant = $1 and children is null order by 1";
      return (await sql(text, [owner])).map((row) => row.text);
    };
    const task = steps([write('a', 'early'), write('same', 'early')], [write('a', 'late')]);
    const [run, stranger] = await Promise.all([
      start('plain', task, { tenant }),
      start('plain', task, { tenant: other }),
    ]);
    await Promise.all([run.result(), stranger.result()]);
    const fork = await run.fork({ step: 1, message: steps([write('b', 'forked')]) });
    await fork.result();
    expect(await stored(tenant)).toEqual(['early', 'forked', 'late']);

    await run.delete();
    await expect(run.files()).rejects.toMatchObject({ code: 'not_found' });
    expect(await stored(tenant)).toEqual(['early', 'forked']);
    expect(await filesOf(fork)).toEqual({ a: 'early', same: 'early', b: 'forked' });

    await stack.client.erase({ tenant });
    expect(await sql('select from perdure.blobs where tenant = $1', [tenant])).toEqual([]);
    expect(await stored(other)).toEqual(['early', 'late']);
  });
});
