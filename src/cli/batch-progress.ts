// Shows a batch's progress in the terminal, and what its runs are waiting for.

import { setTimeout as delay } from 'node:timers/promises';
import cliProgress from 'cli-progress';
import { Client } from '../client/client.js';
import type { Batch, BatchSummary } from '../client/index.js';
import { formatUsageCost } from '../protocol/usage.js';
import { readBlockedItems } from '../store/batch-items.js';
import { locateBatch } from '../store/batches.js';
import { commandFor, pendingLine } from './format.js';
import { PROGRESS_BAR } from './progress-bar.js';
import { stderr, styled } from './terminal.js';

export interface BatchOutcome extends BatchSummary {
  /** Set if the batch stopped at its cap: the first item that does not fit, and what it needs. */
  shortfall?: string;
}

const POLL_MS = 500;
/** A paused run checks its budget at least every 30 s. */
const QUOTA_RECHECK_MS = 32_000;

/** Returns when the batch is done, when no item can go on without a higher cap or another worker, or when the signal aborts. */
export async function showProgress(client: Client, batch: Batch, signal: AbortSignal): Promise<BatchOutcome> {
  const { database } = Client.linkOf(client);
  const key = await locateBatch(database, {}, batch.id);
  const announced = new Set<string>();
  let recheckedAt: number | undefined;
  const bar = new cliProgress.SingleBar({
    ...PROGRESS_BAR,
    format: '{bar} {value}/{total} | {failed} failed | {cost} | {eta_formatted} left',
  });
  try {
    for (let shown: number | undefined; ; await delay(POLL_MS)) {
      const summary = await batch.describe();
      const { total, queued, running, completed, failed, usage, paused, concurrency } = summary;
      const payload = { failed, cost: formatUsageCost(usage) };
      if (shown === undefined) bar.start(total, completed + failed, payload);
      // The estimate is made from the updates that bring a new value.
      else if (completed + failed === shown) bar.update(payload);
      else bar.update(completed + failed, payload);
      shown = completed + failed;
      if (shown === total || signal.aborted) return summary;

      const blocked = await readBlockedItems(database, key);
      for (const { id, run, pending } of blocked) {
        if (!pending || announced.has(`${run} ${pending}`)) continue;
        announced.add(`${run} ${pending}`);
        await announce(client, { id, run });
      }
      const short = blocked.find(({ shortfall }) => shortfall);
      // Runs that an earlier cap held up look blocked until they next check it.
      recheckedAt ??= short ? performance.now() + QUOTA_RECHECK_MS : 0;
      if (blocked.length < running || (queued > 0 && running < concurrency) || performance.now() < recheckedAt)
        continue;
      if (paused && short) return { ...(await batch.describe()), shortfall: `Item ${short.id}: ${short.shortfall}` };
      const elsewhere = blocked.find(({ isElsewhere }) => isElsewhere);
      if (!elsewhere) continue;
      stderr.line(
        `Item ${elsewhere.id} went on as the run ${elsewhere.run}, from another path or worker: finish it there first.`,
      );
      return summary;
    }
  } finally {
    bar.stop();
  }
}

async function announce(client: Client, { id, run }: { id: string; run: string }): Promise<void> {
  for (const pending of (await client.run(run).describe()).pending) {
    const command = commandFor(run, pending);
    if (!command) continue;
    stderr.line(`Item ${id}: `, ...pendingLine(pending));
    stderr.line(styled('dim', `  From another terminal: ${command}`));
  }
}
