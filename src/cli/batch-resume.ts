// What `perdure batch` does with the work of earlier runs of the same command.
// One command's batches form a series. It begins a new batch whenever its items or their options change, and only the latest may run.

import type { Agent } from '../agent/agent.js';
import { rosterOf } from '../agent/roster.js';
import type { BatchSettings } from '../client/batch.js';
import type { BatchOptions, BatchSummary, Client } from '../client/index.js';
import { PerdureError } from '../protocol/errors.js';
import type { ItemChanges } from '../store/reuse-items.js';
import { formatCount } from './format.js';
import { stderr } from './terminal.js';

export interface ResumeFlags {
  maxCost?: number;
  concurrency?: number;
  retryFailed?: boolean;
  keepResults?: boolean;
  runChanged?: boolean;
  fresh?: boolean;
}

interface WantedBatch {
  /** How the ids of this command's batches begin, whatever their items. */
  series: string;
  /** Of the items, and of the options that their runs get. It does not depend on the items' path. */
  itemsHash: string;
  agent: Agent;
}

export interface ResumePlan {
  options: Pick<BatchOptions, 'id' | 'reuse' | 'budget' | 'concurrency'>;
  /** The ids of the earlier batches that must end first. */
  replaced: string[];
  checkChanges?(changes: ItemChanges): void;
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
  const hasWrites = mayWrite(agent);
  const found = await findBatches(client, (id) => id.startsWith(`${series}-`) || id.includes(`-${itemsHash}-`));
  const earlier = found.filter(({ id }) => id.startsWith(`${series}-`));
  const [moved] = found;
  if (moved && !earlier.length && hasWrites && !flags.fresh)
    return planMove(client, moved, { id: `${series}-${itemsHash}-1`, agent, flags });

  const ids = earlier.map(({ id }) => id);
  const settings = settingsOf(flags, earlier[0]);
  const latest = flags.fresh ? undefined : earlier[0];
  const hasSameItems = latest?.id.startsWith(`${series}-${itemsHash}-`);
  if (latest && hasSameItems && latest.stopped !== 'cancelled') {
    const { id, completed, total } = latest;
    await checkAgentVersion(client, [id], { agent, flags });
    stderr.line(`Resuming the batch ${id}, with ${completed} of ${total} completed. To start over, use --fresh.`);
    await client.getBatch(id).update(settings);
    if (flags.retryFailed) await client.getBatch(id).retryFailed();
    return { options: { id }, replaced: [] };
  }

  if (latest) {
    await checkAgentVersion(client, ids, { agent, flags });
    const cause = hasSameItems ? 'The batch was cancelled' : 'The items or options have changed';
    stderr.line(
      `${cause}. Unchanged items keep their results, or go on from their last step. To start over, use --fresh.`,
    );
  }
  for (const id of ids) await client.getBatch(id).cancel();
  const number = Number(latest?.id.split('-').at(-1) ?? 0) + 1;
  return {
    options: { ...settings, id: `${series}-${itemsHash}-${number}`, reuse: latest && ids },
    replaced: ids,
    checkChanges: hasWrites && !flags.runChanged ? refuseRepeats : undefined,
  };
}

/** The same items have been run from another path, as before their folder was moved. */
async function planMove(
  client: Client,
  moved: BatchSummary,
  { id, agent, flags }: { id: string; agent: Agent; flags: ResumeFlags },
): Promise<ResumePlan> {
  const problem = `These items have been run from another path, as the batch ${moved.id}`;
  const { queued, running } = await client.getBatch(moved.id).progress();
  if (queued || running) {
    throw new PerdureError('conflict', `${problem}: finish it from there, or add --fresh to run every item again.`);
  }
  await checkAgentVersion(client, [moved.id], { agent, flags });
  stderr.line(`${problem}. They keep their results. To run them again, use --fresh.`);
  return { options: { ...settingsOf(flags, moved), id, reuse: moved.id }, replaced: [] };
}

/** Leaving --max-cost out must not lift the cap. */
function settingsOf({ maxCost, concurrency }: ResumeFlags, earlier: BatchSummary | undefined): BatchSettings {
  return { budget: { cost: maxCost ?? earlier?.budget.cost }, concurrency: concurrency ?? earlier?.concurrency };
}

function mayWrite(agent: Agent): boolean {
  return [...rosterOf([agent]).values()].some(
    ({ tools, toolsets }) =>
      toolsets.length > 0 || tools.some(({ effect, delegation }) => effect !== 'read' && !delegation),
  );
}

/** An item that was edited or renamed looks like one removed and another added, so only the user can tell them apart. */
function refuseRepeats({ added, dropped, example }: ItemChanges): void {
  if (!added || !dropped) return;
  const changes = `${formatCount(added, 'new or changed item')} would run from the start, and ${dropped} that had already run, such as "${example}", changed or went missing`;
  throw new PerdureError(
    'conflict',
    `This could repeat the agent's writes: ${changes}. Undo the change, or add --run-changed to go ahead.`,
  );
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

/** Newest first. */
async function findBatches(client: Client, isWanted: (id: string) => boolean): Promise<BatchSummary[]> {
  const found: BatchSummary[] = [];
  for (let before: string | undefined; ; ) {
    const page = await client.batches({ limit: PAGE_BATCHES, before });
    found.push(...page.filter(({ id }) => isWanted(id)));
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
    throw new PerdureError(
      'conflict',
      `${change}: add --fresh to run every item again, or --keep-results to run only the rest.`,
    );
  }
  stderr.line(`${change}. They keep their results.`);
}
