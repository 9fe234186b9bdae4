// What a process and the host of its services say to each other, one line of JSON at a time.

export interface Wanted {
  postgres?: boolean;
  temporal?: boolean;
}

export interface Addresses {
  databaseUrl?: string;
  temporalAddress?: string;
  temporalUi?: string;
}

export type Reply =
  { type: 'notice'; text: string } | { type: 'ready'; addresses: Addresses } | { type: 'failed'; message: string };

export interface HostOptions {
  folder: string;
  socketFolder: string;
  /** Started at once, without waiting to be asked. */
  wanted: Wanted;
  /** Leaves Temporal's usual ports free, and removes the folder at the end. */
  throwaway: boolean;
}

export const HOST_SOCKET = 'host';

/** Where the host finds the folder's lock, which it inherits. */
export const LOCK_DESCRIPTOR = 3;
