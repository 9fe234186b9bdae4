import { setTimeout as delay } from 'node:timers/promises';
import { type Database, isOutage } from './database.js';

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 1000;

export interface Patience {
  /** Ends the waiting. */
  signal: AbortSignal;
  onOutage?(error: unknown): void;
}

/** The same database, waiting out an outage. Only for statements that are safe to repeat, as a commit may go unheard. */
export function patient(database: Database, { signal, onOutage }: Patience): Database {
  async function persist<Result>(work: () => Promise<Result>): Promise<Result> {
    for (let wait = FIRST_DELAY_MS; ; wait = Math.min(wait * 2, LONGEST_DELAY_MS)) {
      try {
        return await work();
      } catch (error) {
        if (signal.aborted || !isOutage(error)) throw error;
        onOutage?.(error);
        await delay(wait);
      }
    }
  }
  return {
    query: (text, values) => persist(() => database.query(text, values)),
    transaction: (work) => persist(() => database.transaction(work)),
    close: () => database.close(),
  };
}
