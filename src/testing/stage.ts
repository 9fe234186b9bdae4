// Somewhere private to run agents, for tests and replay.
import { randomUUID } from 'node:crypto';
import { startThrowaway } from '../embedded/index.js';
import type { Lease } from '../embedded/lease.js';

/** Options that suit both a client and a worker. */
export interface Queue {
  taskQueue: string;
  databaseUrl?: string;
  temporal: { address?: string };
}

// Starting them takes seconds, so a process shares one pair. They end with it, however it ends.
let throwaway: Promise<Lease> | undefined;

/** A new queue, on the services that the environment names or else on throwaway ones. */
export async function privateQueue(purpose: string): Promise<Queue> {
  const { DATABASE_URL, TEMPORAL_ADDRESS } = process.env;
  throwaway ??= startThrowaway({ postgres: !DATABASE_URL, temporal: !TEMPORAL_ADDRESS });
  const { databaseUrl, temporalAddress } = await throwaway;
  return { taskQueue: `perdure-${purpose}-${randomUUID()}`, databaseUrl, temporal: { address: temporalAddress } };
}
