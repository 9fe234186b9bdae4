// The process that runs one folder's services. Being a process of its own, it keeps the database answering while a
// tool blocks the worker's event loop.
import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { messageOf } from '../protocol/errors.js';
import { type Addresses, HOST_SOCKET, type HostOptions, type Reply, type Wanted } from './messages.js';
import { runTemporal } from './temporal.js';

interface Service {
  addresses: Addresses;
  stop(): Promise<void>;
}

/** How long to wait for the process that started this one, which may have been killed since. */
const FIRST_USER_TIMEOUT_MS = 5000;

const { folder, socketFolder, wanted, throwaway }: HostOptions = JSON.parse(process.argv[2] as string);
const servicesFile = join(folder, 'services.json');
const users = new Set<Socket>();
const services = new Map<keyof Wanted, Promise<Service>>();
const published: Addresses = {};
const notices: string[] = [];
const stopping = new AbortController();

const starters: Record<keyof Wanted, () => Promise<Service>> = {
  temporal: () =>
    runTemporal({
      folder,
      usualPorts: !throwaway,
      signal: stopping.signal,
      onNotice: notify,
      onExit: () => services.delete('temporal'),
    }),
  postgres: async () => (await import('./postgres.js')).runPostgres(folder, socketFolder),
};

async function provide(request: Wanted): Promise<Addresses> {
  const names = (['temporal', 'postgres'] as const).filter((name) => request[name]);
  for (const name of names) if (!services.has(name)) services.set(name, starters[name]());
  const running = await Promise.all(names.map((name) => services.get(name)));
  const addresses: Addresses = Object.assign({}, ...running.map((service) => service?.addresses));
  // Renamed into place, so that no reader sees half a file.
  writeFileSync(`${servicesFile}.new`, JSON.stringify({ pid: process.pid, ...Object.assign(published, addresses) }));
  renameSync(`${servicesFile}.new`, servicesFile);
  notices.length = 0;
  return addresses;
}

function send(user: Socket, reply: Reply): void {
  user.write(`${JSON.stringify(reply)}\n`);
}

function notify(text: string): void {
  notices.push(text);
  for (const user of users) send(user, { type: 'notice', text });
}

function admit(user: Socket): void {
  users.add(user);
  for (const text of notices) send(user, { type: 'notice', text });
  const leave = (): void => {
    users.delete(user);
    // The last user's connection closes with this process, which tells it that everything has stopped.
    if (users.size > 0) user.destroy();
    else void stop();
  };
  createInterface(user)
    .on('error', leave)
    .on('close', leave)
    .once('line', (line) =>
      provide(JSON.parse(line)).then(
        (addresses) => send(user, { type: 'ready', addresses }),
        (error) => send(user, { type: 'failed', message: messageOf(error) }),
      ),
    );
  user.on('error', () => {});
}

async function stop(): Promise<void> {
  if (stopping.signal.aborted) return;
  stopping.abort();
  server.close();
  await Promise.allSettled([...services.values()].map(async (service) => (await service).stop()));
  for (const path of [socketFolder, throwaway ? folder : servicesFile]) rmSync(path, { recursive: true, force: true });
  process.exit(0);
}

// A host that was killed leaves these behind.
for (const path of [socketFolder, servicesFile]) rmSync(path, { recursive: true, force: true });
mkdirSync(socketFolder, { mode: 0o700 });

const server = createServer({ allowHalfOpen: true }, admit).listen(join(socketFolder, HOST_SOCKET));
process.on('SIGTERM', stop).on('SIGINT', stop);
setTimeout(() => users.size > 0 || stop(), FIRST_USER_TIMEOUT_MS);
// A failure is reported to each user that asks.
provide(wanted).catch(() => {});
