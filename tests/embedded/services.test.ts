import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { Client, Connection } from '@temporalio/client';
import { type Services, startServices } from 'perdure/embedded';
import pg from 'pg';
import { afterAll, afterEach, beforeEach, expect, test, vi } from 'vitest';

const root = mkdtempSync(join(tmpdir(), 'perdure-test-'));
const folder = join(root, `a "folder" with spaces ${'and a long name '.repeat(12)}`, '.perdure');
const owners: ChildProcess[] = [];

beforeEach(() => {
  vi.stubEnv('DATABASE_URL', '');
  vi.stubEnv('TEMPORAL_ADDRESS', '');
});

afterEach(() => {
  for (const owner of owners.splice(0)) owner.kill('SIGKILL');
  vi.unstubAllEnvs();
});

afterAll(() => rmSync(root, { recursive: true, force: true, maxRetries: 10 }));

/** Another process that holds the folder's services, in a process group of its own as under a shell. */
async function startOwner(onInterrupt = '') {
  const program = `
    import { startServices } from 'perdure/embedded';
    const services = await startServices({ folder: process.argv[1] });
    process.on('SIGINT', () => { ${onInterrupt} });
    console.log(JSON.stringify(services));
    process.stdin.on('end', () => services.stop()).resume();`;
  const owner = spawn(process.execPath, ['--input-type=module', '-e', program, folder], { detached: true });
  owners.push(owner);
  const lines = createInterface(owner.stdout);
  const [line] = await once(lines, 'line');
  return { owner, lines, services: JSON.parse(line) as Services };
}

function processesLeft() {
  const commands = execFileSync('ps', ['-A', '-ww', '-o', 'args'], { encoding: 'utf8' }).split('\n');
  return commands.filter((command) => command.includes(root));
}

function published() {
  return JSON.parse(readFileSync(join(folder, 'services.json'), 'utf8'));
}

async function query({ databaseUrl }: Services, text: string) {
  const client = new pg.Client(databaseUrl);
  await client.connect();
  return (await client.query(text).finally(() => client.end())).rows;
}

async function withTemporal<Result>({ temporalAddress }: Services, work: (client: Client) => Promise<Result>) {
  const connection = await Connection.connect({ address: temporalAddress });
  return work(new Client({ connection })).finally(() => connection.close());
}

test('data survives a restart, a taken port is no obstacle, and stopping leaves nothing', async () => {
  const first = await startServices({ folder });
  const { databaseUrl, temporalAddress, temporalUi } = first;
  expect(first).toMatchObject({ attached: false, embeddedTemporal: true });
  expect(published()).toEqual({ pid: expect.any(Number), databaseUrl, temporalAddress, temporalUi });
  expect(readFileSync(join(folder, '.gitignore'), 'utf8')).toBe('*\n');
  expect(statSync(new URL(databaseUrl).searchParams.get('host')).mode & 0o077).toBe(0);
  expect((await fetch(temporalUi)).status).toBe(200);
  await query(first, 'create table notes as select 1 as id');
  await withTemporal(first, (client) => client.workflow.start('any', { workflowId: 'kept', taskQueue: 'nobody' }));
  await first.stop();
  expect(processesLeft()).toEqual([]);
  expect(existsSync(join(folder, 'services.json'))).toBe(false);

  const squatter = createServer().on('error', () => {});
  squatter.listen(Number(temporalAddress.split(':')[1]), '127.0.0.1');
  const second = await startServices({ folder });
  expect(second.temporalAddress).not.toBe(temporalAddress);
  expect(await query(second, 'select id from notes')).toEqual([{ id: 1 }]);
  const { status } = await withTemporal(second, (client) => client.workflow.getHandle('kept').describe());
  expect(status.name).toBe('RUNNING');
  await second.stop();
  squatter.close();
});

test('processes share a folder, and its services last until the last one dies', async () => {
  const [first, second] = await Promise.all([startOwner(), startOwner()]);
  expect([first.services.attached, second.services.attached].sort()).toEqual([false, true]);
  expect(second.services.temporalAddress).toBe(first.services.temporalAddress);

  const [starter, guest] = first.services.attached ? [second, first] : [first, second];
  starter.owner.stdin.end();
  await once(starter.owner, 'exit');
  expect(await query(guest.services, 'select 1 as one')).toEqual([{ one: 1 }]);

  guest.owner.kill('SIGKILL');
  await expect.poll(processesLeft).toEqual([]);
});

test('Ctrl-C and a blocked event loop leave the services answering', async () => {
  const { owner, lines, services } = await startOwner(`console.log('blocked'); for (;;);`);
  process.kill(-owner.pid, 'SIGINT');
  await once(lines, 'line');
  expect(await query(services, 'select 1 as one')).toEqual([{ one: 1 }]);
  await withTemporal(services, (client) => client.workflowService.getSystemInfo({}));
});

test('a killed host takes Temporal with it, and the next start finds what was written', async () => {
  const first = await startServices({ folder });
  await query(first, 'create table late as select 2 as id');
  process.kill(published().pid, 'SIGKILL');
  await expect.poll(processesLeft).toEqual([]);
  await first.stop();

  vi.stubEnv('TEMPORAL_ADDRESS', 'named-by-the-user:7233');
  const second = await startServices({ folder });
  expect(second).toMatchObject({ temporalAddress: 'named-by-the-user:7233', embeddedTemporal: false });
  expect(published()).toEqual({ pid: expect.any(Number), databaseUrl: second.databaseUrl });
  expect(await query(second, 'select id from late')).toEqual([{ id: 2 }]);
  await second.stop();
});

test('with both services named, nothing is started or written', async () => {
  vi.stubEnv('DATABASE_URL', 'postgres://named-by-the-user');
  vi.stubEnv('TEMPORAL_ADDRESS', 'named-by-the-user:7233');
  const services = await startServices({ folder: join(root, 'unused') });
  expect(services.databaseUrl).toBe('postgres://named-by-the-user');
  expect(existsSync(join(root, 'unused'))).toBe(false);
});

test.each([
  [join(root, 'absent'), /TEMPORAL_CLI_PATH is .*absent, which is not a program/],
  ['/usr/bin/false', /The embedded Temporal \(\/usr\/bin\/false\) did not start/],
])('TEMPORAL_CLI_PATH=%s fails with its cause and leaves nothing', async (path, message) => {
  vi.stubEnv('TEMPORAL_CLI_PATH', path);
  await expect(startServices({ folder })).rejects.toThrow(message);
  expect(processesLeft()).toEqual([]);
});
