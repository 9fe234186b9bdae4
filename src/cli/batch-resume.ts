// What `perdure batch` does with the work of earlier runs of the same command.
// One command's batches form a series. It begins a new batch whenever its items or their options change, and only the latest may run.

import type { Agent } from '../agent/agent.js';
import { Client } from '../client/client.js';
import type { BatchOptions, BatchSummary } from '../client/index.js';
import { PerdureError } from '../protocol/errors.js';
import type { Scope } from '../protocol/run.js';
import { locateBatch } from '../store/batches.js';
import { findRepeatedItems } from '../store/reuse-items.js';
import { mayWrite, type RepeatFlags, sameContentError, settleRepeats } from './batch-repeats.js';
import { formatCount } from './format.js';
import { stderr } from './terminal.js';

export interface ResumeFlags extends RepeatFlags, Scope {
  maxCost?: number;
  concurrency?: number;
  retryFailed?: boolean;
  keepResults?: boolean;
  fresh?: boolean;
}

interface WantedBatch {
  /** How the ids of this command's batches begin, whatever their items. */
  series: string;
  /** Of the items, and of the options that their runs get. */
  itemsHash: string;
  agent: Agent;
}

export interface ResumePlan {
  options: Pick<BatchOptions, 'id' | 'reuse' | 'budget' | 'concurrency'>;
  /** The ids of the earlier batches that must end first. */
  replaced: string[];
  beforeStart?(key: string): Promise<void>;
}

const PAGE_BATCHES = 1000;

/**
 * Gets the latest batch ready to go on, or cancels it in favour of a new one. Call it before a worker starts, which would
 * go on with that batch's items at once.
 */
export async function planResume(
  client: Client,
  { series, itemsHash, agent }: WantedBatch,
  flags: ResumeFlags,
): Promise<ResumePlan> {
  const related = await findRelated(client, agent, flags);
  const earlier = related.filter(({ id }) => id.startsWith(`${series}-`));
  const ids = earlier.map(({ id }) => id);
  // Leaving --max-cost out must not lift the cap.
  const settings = {
    budget: { cost: flags.maxCost ?? earlier[0]?.budget.cost },
    concurrency: flags.concurrency ?? earlier[0]?.concurrency,
  };

  const { database } = Client.linkOf(client);
  const keyOf = ({ id }: BatchSummary): Promise<string> => locateBatch(database, { tenant: flags.tenant }, id);
  const keysOf = (batches: BatchSummary[]): Promise<string[]> => Promise.all(batches.map(keyOf));

  /** Items that have not begun may meanwhile have been run from another path. Only a new batch can skip them. */
  async function mayResume(batch: BatchSummary): Promise<boolean> {
    if (!flags.skipRepeats && (flags.runChanged || !mayWrite(agent))) return true;
    const from = await keysOf(related.filter((each) => !earlier.includes(each)));
    const repeated =
      from.length > 0 && (await findRepeatedItems(database, { from, to: await keyOf(batch) }, 'content'));
    if (repeated && !flags.skipRepeats) throw sameContentError(repeated);
    return !repeated;
  }

  const latest = flags.fresh ? undefined : earlier[0];
  const hasSameItems = latest?.id.startsWith(`${series}-${itemsHash}-`);
  if (latest && hasSameItems && latest.stopped !== 'cancelled' && (await mayResume(latest))) {
    const { id, completed, total } = latest;
    await checkAgentVersion(client, [id], { agent, flags });
    stderr.line(`Resuming the batch ${id}, with ${completed} of ${total} completed. ${freshHint(agent)}`);
    await client.getBatch(id).update(settings);
    if (flags.retryFailed) await client.getBatch(id).retryFailed();
    return { options: { id }, replaced: [] };
  }

  if (latest) {
    await checkAgentVersion(client, ids, { agent, flags });
    const cause = hasSameItems ? 'A new batch takes over from the last' : 'The items or options have changed';
    stderr.line(`${cause}. Unchanged items keep their results, or go on from their last step. ${freshHint(agent)}`);
  }
  for (const id of ids) await client.getBatch(id).cancel();
  const number = Number(latest?.id.split('-').at(-1) ?? 0) + 1;
  const beforeStart = async (key: string): Promise<void> => {
    const known = (batches: BatchSummary[]): Promise<string[]> => keysOf(flags.fresh ? [] : batches);
    await settleRepeats(
      database,
      { key, series: await known(earlier), related: await known(related) },
      { agent, flags },
    );
  };
  return {
    options: { ...settings, id: `${series}-${itemsHash}-${number}`, reuse: latest && ids },
    replaced: ids,
    beforeStart,
  };
}

function freshHint(agent: Agent): string {
  return `--fresh runs every item again${mayWrite(agent) ? ', which repeats their writes' : ''}.`;
}

/** Waits for the replaced batches' runs to end, which needs a worker. Deletes those batches, unless they are reused. */
export async function endReplaced(
  client: Client,
  { options, replaced }: ResumePlan,
  signal: AbortSignal,
): Promise<void> {
  // Oldest first, so that an interruption cannot leave an older batch as the latest.
  for (const id of replaced.toReversed()) {
    const batch = client.getBatch(id);
    const { running } = await batch.progress();
    if (running) stderr.line(`Waiting for ${formatCount(running, 'cancelled run')} of the batch ${id} to end.`);
    await batch.done({ signal }).catch((error: unknown) => signal.aborted || Promise.reject(error));
    if (signal.aborted) return;
    if (!options.reuse) await batch.delete();
  }
}

/** The command's batches for this agent and owner, from any path. Newest first. */
async function findRelated(client: Client, { name }: Agent, owner: Scope): Promise<BatchSummary[]> {
  const isRelated = ({ id, agent, tenant, user }: BatchSummary): boolean =>
    id.startsWith('cli-') && agent === name && tenant === owner.tenant && user === owner.user;
  const found: BatchSummary[] = [];
  for (let before: string | undefined; ; ) {
    const page = await client.batches({ limit: PAGE_BATCHES, before });
    found.push(...page.filter(isRelated));
    if (page.length < PAGE_BATCHES) return found;
    before = page.at(-1)?.cursor;
  }
}

/** Only the user can choose: old results may not fit the new schema, and running items again repeats their writes. */
async function checkAgentVersion(
  client: Client,
  ids: string[],
  { agent, flags }: { agent: Agent; flags: ResumeFlags },
): Promise<void> {
  const versions = await Promise.all(ids.map((id) => client.getBatch(id).versions()));
  if (versions.flat().every((version) => version === agent.version)) return;
  const change = `The agent "${agent.name}" has changed since some items completed`;
  if (!flags.keepResults && !flags.retryFailed) {
    throw new PerdureError('conflict', `${change}: add --keep-results to run only the rest. ${freshHint(agent)}`);
  }
  stderr.line(`${change}. They keep their results.`);
}
