// What `perdure batch` does with the work of an earlier run of the same command.

import type { Agent } from '../agent/agent.js';
import type { Batch, BatchSummary, Client } from '../client/index.js';
import { isPerdureError, PerdureError } from '../protocol/errors.js';
import { stderr } from './terminal.js';

export interface ResumeFlags {
  maxCost?: number;
  concurrency?: number;
  retryFailed?: boolean;
  keepResults?: boolean;
  fresh?: boolean;
}

interface WantedBatch {
  id: string;
  /** How the ids of this command's batches begin, whatever their items. */
  series: string;
  agent: Agent;
}

/**
 * Gets the batch with this id ready to go on, or deletes it to start over. If there is none because the items have
 * changed, returns the id of the batch whose results to reuse.
 */
export async function prepareResume(
  client: Client,
  { id, series, agent }: WantedBatch,
  flags: ResumeFlags,
): Promise<string | undefined> {
  const same = await describeIfFound(client.getBatch(id));
  if (flags.fresh) {
    if (same) await discard(client.getBatch(id));
    return undefined;
  }
  const found = same ?? (await client.batches({ limit: 1000 })).find((each) => each.id.startsWith(series));
  if (!found) return undefined;
  const earlier = client.getBatch(found.id);
  await checkAgentVersion(earlier, agent, flags);
  if (!same) {
    stderr.line(
      'The items have changed. Those that are the same, and completed, keep their results. To run them all, use --fresh.',
    );
    return found.id;
  }
  stderr.line(
    `Resuming the batch ${id}, with ${same.completed} of ${same.total} completed. To start over, use --fresh.`,
  );
  // Leaving --max-cost out must not lift the cap.
  await earlier.update({ concurrency: flags.concurrency, budget: { cost: flags.maxCost ?? same.budget.cost } });
  if (flags.retryFailed) await earlier.retryFailed();
  return undefined;
}

function describeIfFound(batch: Batch): Promise<BatchSummary | undefined> {
  return batch.describe().catch((error: unknown) => {
    if (isPerdureError(error, 'not_found')) return undefined;
    throw error;
  });
}

async function discard(batch: Batch): Promise<void> {
  await batch.cancel();
  await batch.done();
  await batch.delete();
}

/** Only the user can choose: old results may not fit the new schema, and running items again repeats their writes. */
async function checkAgentVersion(earlier: Batch, agent: Agent, flags: ResumeFlags): Promise<void> {
  if ((await earlier.versions()).every((version) => version === agent.version)) return;
  const change = `The agent "${agent.name}" has changed since some items completed`;
  if (!flags.keepResults && !flags.retryFailed) {
    throw new PerdureError(
      'conflict',
      `${change}: add --fresh to run every item again, or --keep-results to run only the rest.`,
    );
  }
  stderr.line(`${change}. They keep their results.`);
}
