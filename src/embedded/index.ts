import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { DATA_FOLDER } from '../protocol/data-folder.js';
import { connectToHost, type ServicesHandle } from './host-client.js';
import type { ServiceSelection } from './messages.js';

export { findTemporal } from './temporal-cli.js';

/** Options for `startServices()`. */
export interface ServicesOptions {
  /** The folder for the services' data. Default: `.perdure` in the working directory. */
  folder?: string;
  /** Called before slow work, such as installing Temporal. Default: prints to standard error. */
  onNotice?: (text: string) => void;
}

/** Running development services. */
export interface Services {
  /** The Postgres connection string. */
  databaseUrl: string;
  /** Temporal's host and port. */
  temporalAddress: string;
  /** The URL of Temporal's UI. Set only for the embedded Temporal. */
  temporalUi?: string;
  /** False if `TEMPORAL_ADDRESS` named the Temporal server. */
  embeddedTemporal: boolean;
  /** Whether another process had already started the folder's services. */
  attached: boolean;
  /** Stops using the services. They shut down once every process that uses them has called this or exited. */
  stop(): Promise<void>;
}

/**
 * Starts an embedded Postgres unless `DATABASE_URL` is set, and an embedded Temporal unless `TEMPORAL_ADDRESS` is set.
 * Processes that use the same folder share them. For development only.
 */
export async function startServices({ folder = DATA_FOLDER, onNotice }: ServicesOptions = {}): Promise<Services> {
  const { DATABASE_URL, TEMPORAL_ADDRESS } = process.env;
  const wanted = { postgres: !DATABASE_URL, temporal: !TEMPORAL_ADDRESS };
  const handle = await connectToHost({ folder: resolve(folder), wanted, throwaway: false, onNotice });
  return {
    ...handle,
    databaseUrl: DATABASE_URL || (handle.databaseUrl as string),
    temporalAddress: TEMPORAL_ADDRESS || (handle.temporalAddress as string),
    embeddedTemporal: wanted.temporal,
  };
}

/**
 * Starts empty, temporary services for tests, ignoring the environment variables. Their data is deleted when they stop.
 */
export async function startThrowaway(wanted: ServiceSelection): Promise<ServicesHandle> {
  const needed = wanted.postgres || wanted.temporal;
  return connectToHost({ folder: needed ? mkdtempSync(join(tmpdir(), 'perdure-')) : '', wanted, throwaway: true });
}

/** Starts an empty, temporary Postgres with pgvector. */
export async function startPostgres(): Promise<{ url: string; stop(): Promise<void> }> {
  const { databaseUrl, stop } = await startThrowaway({ postgres: true });
  return { url: databaseUrl as string, stop };
}

/** Starts an empty, temporary Temporal server. */
export async function startTemporal(): Promise<{ address: string; ui: string; stop(): Promise<void> }> {
  const { temporalAddress, temporalUi, stop } = await startThrowaway({ temporal: true });
  return { address: temporalAddress as string, ui: temporalUi as string, stop };
}
