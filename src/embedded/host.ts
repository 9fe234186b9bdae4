// The process that runs one folder's services. Being a process of its own, it keeps the database answering while a
// tool blocks the worker's event loop.
import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { SERVICES_FILE } from '../protocol/data-folder.js';
import { messageOf } from '../protocol/errors.js';
import {
  HOST_SOCKET,
  type HostOptions,
  type HostReply,
  type ServiceAddresses,
  type ServiceSelection,
} from './messages.js';
import { runTemporal } from './temporal.js';

interface Service {
  addresses: ServiceAddresses;
  stop(): Promise<void>;
}

/** How long to wait for the process that started this one, which may have been killed since. */
const FIRST_CLIENT_TIMEOUT_MS = 5000;

const { folder, socketFolder, wanted, throwaway }: HostOptions = JSON.parse(process.argv[2] as string);
const servicesFile = join(folder, SERVICES_FILE);
const clients = new Set<Socket>();
const services = new Map<keyof ServiceSelection, Promise<Service>>();
const published: ServiceAddresses = {};
const notices: string[] = [];
const stopping = new AbortController();

const starters: Record<keyof ServiceSelection, () => Promise<Service>> = {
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

async function ensureServices(request: ServiceSelection): Promise<ServiceAddresses> {
  const names = (['temporal', 'postgres'] as const).filter((name) => request[name]);
  for (const name of names) if (!services.has(name)) services.set(name, starters[name]());
  const running = await Promise.all(names.map((name) => services.get(name)));
  const addresses: ServiceAddresses = Object.assign({}, ...running.map((service) => service?.addresses));
  // Renamed into place, so that no reader sees half a file.
  writeFileSync(`${servicesFile}.new`, JSON.stringify({ pid: process.pid, ...Object.assign(published, addresses) }));
  renameSync(`${servicesFile}.new`, servicesFile);
  notices.length = 0;
  return addresses;
}

function send(client: Socket, reply: HostReply): void {
  client.write(`${JSON.stringify(reply)}\n`);
}

function notify(text: string): void {
  notices.push(text);
  for (const client of clients) send(client, { type: 'notice', text });
}

function acceptClient(client: Socket): void {
  clients.add(client);
  for (const text of notices) send(client, { type: 'notice', text });
  const disconnect = (): void => {
    clients.delete(client);
    // The last client's connection closes with this process, which tells it that everything has stopped.
    if (clients.size > 0) client.destroy();
    else void stop();
  };
  createInterface(client)
    .on('error', disconnect)
    .on('close', disconnect)
    .once('line', (line) =>
      ensureServices(JSON.parse(line)).then(
        (addresses) => send(client, { type: 'ready', addresses }),
        (error) => send(client, { type: 'failed', message: messageOf(error) }),
      ),
    );
  client.on('error', () => {});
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

const server = createServer({ allowHalfOpen: true }, acceptClient).listen(join(socketFolder, HOST_SOCKET));
process.on('SIGTERM', stop).on('SIGINT', stop);
setTimeout(() => clients.size > 0 || stop(), FIRST_CLIENT_TIMEOUT_MS);
// A failure is reported to each client that asks.
ensureServices(wanted).catch(() => {});
