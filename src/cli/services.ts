import { existsSync } from 'node:fs';
import type { Client } from '../client/index.js';
import { type Services, startServices } from '../embedded/index.js';
import { DATA_FOLDER } from '../protocol/data-folder.js';
import type { ConnectOptions } from '../temporal/services.js';
import { stderr } from './terminal.js';

interface ServiceAddressOptions {
  databaseUrl: string;
  temporal: ConnectOptions;
}

/** Runs `work` with the services that the environment names, and embedded ones for the rest. */
export async function withServices<Result>(work: (services: Services) => Promise<Result>): Promise<Result> {
  const services = await startServices({ onNotice: stderr.line });
  return work(services).finally(services.stop);
}

/** What `connect()` and `startWorker()` need to reach these services. */
export function optionsFor({ databaseUrl, temporalAddress, embeddedTemporal }: Services): ServiceAddressOptions {
  // Credentials left in the environment are for some other Temporal, and would turn TLS on.
  const plain = embeddedTemporal && { tls: false, apiKey: undefined };
  return { databaseUrl, temporal: { address: temporalAddress, ...plain } };
}

/** Runs `work` with an operator's client. Where `.perdure` exists, its services are started if need be. */
export async function withClient<Result>(work: (client: Client) => Promise<Result>): Promise<Result> {
  const loading = import('../client/index.js');
  const use = async (options?: ServiceAddressOptions): Promise<Result> => {
    const client = await (await loading).connect(options);
    return work(client).finally(() => client.close());
  };
  return existsSync(DATA_FOLDER) ? withServices((services) => use(optionsFor(services))) : use();
}
