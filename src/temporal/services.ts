// Where Postgres and Temporal are, and the connections to them.
import { readFile } from 'node:fs/promises';
import {
  Client,
  type ClientInterceptors,
  Connection,
  type ConnectionLike,
  type DataConverter,
  type TLSConfig,
} from '@temporalio/client';
import { z } from 'zod';
import { DEFAULT_TASK_QUEUE } from '../protocol/control.js';
import { DATA_FOLDER, SERVICES_FILE } from '../protocol/data-folder.js';
import { messageOf, PerdureError } from '../protocol/errors.js';
import { type Database, openDatabase } from '../store/database.js';
import { readTemporalEnvironment } from './environment.js';

/** How to connect to Temporal. */
export interface TemporalOptions<Transport extends ConnectionLike = ConnectionLike> {
  /** Temporal's host and port. Default: `TEMPORAL_ADDRESS`. */
  address?: string;
  /** Default: `TEMPORAL_NAMESPACE`, or `default`. */
  namespace?: string;
  /** An API key, as for Temporal Cloud. Setting one turns TLS on. Default: `TEMPORAL_API_KEY`. */
  apiKey?: string;
  /** TLS settings. Default: from the `TEMPORAL_TLS*` variables. */
  tls?: TLSConfig | boolean;
  /** Your own connection, to use instead of `address`. Perdure does not close it. */
  connection?: Transport;
  /** Temporal's data converter. Clients and workers must have the same payload codecs. */
  dataConverter?: DataConverter;
}

/** Options for connecting to Postgres and Temporal. */
export interface ServiceOptions {
  /** The Postgres connection string. Default: `DATABASE_URL`. */
  databaseUrl?: string;
  /** The size of the Postgres connection pool. Default: 10. */
  poolSize?: number;
  /** The Temporal task queue. Default: `PERDURE_TASK_QUEUE`, or `perdure`. */
  taskQueue?: string;
  /** How to connect to Temporal. */
  temporal?: TemporalOptions & { interceptors?: ClientInterceptors };
}

export interface Services {
  database: Database;
  temporal: Client;
  /** Temporal's address, unless the application supplied the connection. */
  address?: string;
  namespace: string;
  taskQueue: string;
  close(): Promise<void>;
}

const unchecked = <Value>(): z.ZodOptional<z.ZodType<Value>> => z.custom<Value>().optional();

export const serviceOptions = z.strictObject({
  databaseUrl: z.string().min(1).optional(),
  poolSize: z.int().positive().optional(),
  taskQueue: z.string().min(1).optional(),
  temporal: z
    .strictObject({
      address: z.string().min(1).optional(),
      namespace: z.string().min(1).optional(),
      apiKey: z.string().optional(),
      tls: unchecked<TemporalOptions['tls']>(),
      connection: unchecked<ConnectionLike>(),
      dataConverter: unchecked<DataConverter>(),
      interceptors: unchecked<object>(),
    })
    .optional(),
});

export interface ConnectOptions extends Pick<TemporalOptions, 'apiKey' | 'tls'> {
  address: string;
}

interface OpenOptions {
  /** Where to look for a service that neither the options nor the environment name. */
  fallback?: { databaseUrl?: string; temporalAddress?: string };
  connect?(options: ConnectOptions): Promise<ConnectionLike>;
}

const TEMPORAL_TIMEOUT_MS = 5000;

export async function openServices(
  options: ServiceOptions,
  { fallback, connect = connectClient }: OpenOptions,
): Promise<Services> {
  const {
    connection: supplied,
    namespace: chosenNamespace,
    dataConverter,
    interceptors,
    ...overrides
  } = options.temporal ?? {};
  const environment = readTemporalEnvironment();
  const namespace = chosenNamespace ?? environment.namespace ?? 'default';
  const databaseUrl = options.databaseUrl ?? (process.env.DATABASE_URL || fallback?.databaseUrl);
  const address = overrides.address ?? (environment.connectionOptions.address || fallback?.temporalAddress);
  if (!databaseUrl) throw notConfigured('Postgres', 'DATABASE_URL');
  if (!address && !supplied) throw notConfigured('Temporal', 'TEMPORAL_ADDRESS');

  const database = await openDatabase(databaseUrl, options.poolSize);
  let connection = supplied;
  const close = async (): Promise<void> => {
    await Promise.all([database.close(), connection === supplied || connection?.close()]);
  };
  try {
    connection ??= await connect({ ...environment.connectionOptions, ...overrides, address } as ConnectOptions);
    await connection.workflowService.describeNamespace({ namespace });
  } catch (cause) {
    await close();
    const target = `the namespace "${namespace}" of Temporal${address ? ` at ${address}` : ''}`;
    const fix = 'check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE, and that the server is running';
    throw new PerdureError('unavailable', `Cannot reach ${target} (${summarize(cause)}): ${fix}.`, { cause });
  }
  const taskQueue = options.taskQueue ?? (process.env.PERDURE_TASK_QUEUE || DEFAULT_TASK_QUEUE);
  const temporal = new Client({ connection, namespace, dataConverter, interceptors });
  return { database, temporal, address: supplied ? undefined : address, namespace, taskQueue, close };
}

const RETRY_POLICY = {
  maxAttempts: 5,
  initialBackoff: '0.1s',
  maxBackoff: '1s',
  backoffMultiplier: 2,
  retryableStatusCodes: ['UNAVAILABLE', 'RESOURCE_EXHAUSTED', 'ABORTED', 'UNKNOWN'],
};

/**
 * Requests are retried by gRPC itself. The SDK's retry interceptor is left out, because its timer outlives `close()` and
 * then throws where nothing can catch it.
 */
function connectClient(options: ConnectOptions): Promise<ConnectionLike> {
  const channelArgs = {
    // gRPC would otherwise back off for up to two minutes after an outage.
    'grpc.max_reconnect_backoff_ms': 2000,
    'grpc.service_config': JSON.stringify({ methodConfig: [{ name: [{}], retryPolicy: RETRY_POLICY }] }),
  };
  return Connection.connect({ ...options, connectTimeout: TEMPORAL_TIMEOUT_MS, channelArgs, interceptors: [] });
}

function summarize(cause: unknown): string {
  const message = messageOf(cause);
  return /connection refused|dns error/i.exec(message)?.[0].toLowerCase() ?? message.split('\n', 1).join();
}

function notConfigured(service: string, variable: string): PerdureError {
  return new PerdureError(
    'invalid',
    `No ${service} is configured: set ${variable}, or use "perdure dev" for an embedded one.`,
  );
}

/** The embedded services that a live process is running in this folder. */
export async function findEmbeddedServices(): Promise<OpenOptions['fallback']> {
  try {
    const found = JSON.parse(await readFile(`${DATA_FOLDER}/${SERVICES_FILE}`, 'utf8'));
    process.kill(found.pid, 0);
    return found;
  } catch {
    return undefined;
  }
}
