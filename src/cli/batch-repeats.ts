// Keeps `perdure batch` from repeating an agent's writes after files were edited, renamed, copied or moved.
// Only the user knows whether such an item is work that has been done, so the command stops and asks.

import type { Agent } from '../agent/agent.js';
import { rosterOf } from '../agent/roster.js';
import { PerdureError } from '../protocol/errors.js';
import type { Queryable } from '../store/database.js';
import { compareItems, findRepeatedItems, reuseItems } from '../store/reuse-items.js';
import { formatCount } from './format.js';

export interface RepeatFlags {
  keepResults?: boolean;
  runChanged?: boolean;
}

interface BatchKeys {
  /** The new batch, none of whose items has run. */
  key: string;
  /** The latest batch of its series. */
  latest?: string;
  /** Every earlier batch that the command made for this agent and owner, newest first. */
  related: string[];
}

const RISK = "This could repeat the agent's writes";

export function mayWrite(agent: Agent): boolean {
  return [...rosterOf([agent]).values()].some(
    ({ tools, toolsets }) =>
      toolsets.length > 0 || tools.some(({ effect, delegation }) => effect !== 'read' && !delegation),
  );
}

export async function checkRepeats(
  database: Queryable,
  { key, latest, related }: BatchKeys,
  flags: RepeatFlags,
): Promise<void> {
  if (flags.keepResults || !flags.runChanged) await checkSameContent(database, { from: related, to: key }, flags);
  if (flags.runChanged || !latest) return;
  const { added, dropped, example } = await compareItems(database, { from: [latest], to: key });
  if (!added || !dropped) return;
  const changes = `${formatCount(added, 'item')} would run from the start, and ${dropped} that had already run, such as "${example}", went missing or now would get another task`;
  throw new PerdureError('conflict', `${RISK}: ${changes}. Undo the change, or add --run-changed to go ahead.`);
}

async function checkSameContent(
  database: Queryable,
  batches: { from: string[]; to: string },
  { keepResults }: RepeatFlags,
): Promise<void> {
  const repeated = await findRepeatedItems(database, batches);
  if (!repeated) return;
  const { count, id, earlierId, earlierBatch, isRunning } = repeated;
  if (keepResults && !isRunning) return reuseItems(database, batches, 'content');
  const problem = `${formatCount(count, 'item')} would run with content that has run before, as "${id}" did under the name "${earlierId}" in the batch ${earlierBatch}`;
  const keep = isRunning ? 'Finish that batch from its own path' : 'Add --keep-results to take the earlier results';
  throw new PerdureError('conflict', `${RISK}: ${problem}. ${keep}, or add --run-changed to run them again.`);
}
