import { setTimeout as sleep } from 'node:timers/promises';

const REST_MS = 100;

/**
 * Reconciles quiet runs in the background, so that Temporal being down cannot delay or fail a reader of Postgres.
 *
 * Runs take turns, with a rest after each. Runs are quiet in their thousands just when workers or Temporal are behind,
 * and asking Temporal about all of them at once would hold them up further.
 */
export class Repairs {
  private readonly due = new Set<string>();
  private draining: Promise<void> | undefined;

  constructor(
    private readonly reconcile: (key: string) => Promise<unknown>,
    private readonly closing: AbortSignal,
  ) {}

  request(key: string): void {
    if (this.closing.aborted) return;
    this.due.add(key);
    this.draining ??= this.drain();
  }

  /** For a run that has moved on. One whose reader has left keeps its turn, or readers with timeouts might never get one. */
  withdraw(key: string): void {
    this.due.delete(key);
  }

  /** Resolves once no request to Temporal is in flight. */
  async idle(): Promise<void> {
    await this.draining;
  }

  private async drain(): Promise<void> {
    // Iterating a set also visits the keys that are added meanwhile.
    for (const key of this.due) {
      this.due.delete(key);
      // If this fails, the run stays quiet and its reader asks again.
      await this.reconcile(key).catch(() => {});
      await sleep(REST_MS, undefined, { signal: this.closing }).catch(() => this.due.clear());
    }
    this.draining = undefined;
  }
}
