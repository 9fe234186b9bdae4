// Keeps `perdure batch` from repeating an agent's writes after files were edited, renamed, copied or moved.
// Only the user knows whether such an item is work that has been done, so the command stops and asks.

import type { Agent } from '../agent/agent.js';
import { rosterOf } from '../agent/roster.js';
import { PerdureError } from '../protocol/errors.js';
import type { Queryable } from '../store/database.js';
import { compareItems, findCopies, findRepeatedItems, type RepeatedItems, reuseItems } from '../store/reuse-items.js';
import { formatCount } from './format.js';
import { stderr } from './terminal.js';

export interface RepeatFlags {
  skipRepeats?: boolean;
  runChanged?: boolean;
}

/** Each list has the keys of batches, newest first. */
interface BatchKeys {
  /** The new batch, none of whose items has run. */
  key: string;
  /** The earlier batches of its series. */
  series: string[];
  /** Every earlier batch that the command made for this agent and owner, from any path. */
  related: string[];
}

const RISK = "This could repeat the agent's writes";

export function mayWrite(agent: Agent): boolean {
  return [...rosterOf([agent]).values()].some(
    ({ tools, toolsets }) =>
      toolsets.length > 0 || tools.some(({ effect, delegation }) => effect !== 'read' && !delegation),
  );
}

/** Gives a new batch's repeated items their earlier results, lets them run, or throws to ask which. */
export async function settleRepeats(
  database: Queryable,
  { key: to, series, related }: BatchKeys,
  { agent, flags }: { agent: Agent; flags: RepeatFlags },
): Promise<void> {
  const mustAsk = mayWrite(agent) && !flags.runChanged;
  const repeated =
    (mustAsk || flags.skipRepeats) && (await findRepeatedItems(database, { from: related, to }, 'content'));
  if (repeated) {
    if (!flags.skipRepeats || repeated.isRunning) throw sameContentError(repeated);
    await reuseItems(database, { from: related, to }, 'content');
    stderr.line(
      `Using earlier work for ${formatCount(repeated.count, 'item')} with the same content, such as "${repeated.id}".`,
    );
  }
  if (!mustAsk) return;

  const copies = await findCopies(database, to);
  if (copies) {
    const problem = `the items "${copies.one}" and "${copies.other}" have the same content`;
    throw new PerdureError('conflict', `${RISK}: ${problem}. Remove one, or add --run-changed to run both.`);
  }

  const { added, dropped, example } = await compareItems(database, { from: series.slice(0, 1), to });
  const edited = added && dropped ? example : (await findRepeatedItems(database, { from: series, to }, 'id'))?.id;
  if (edited === undefined) return;
  const changes = `some items would run from the start, and "${edited}", which has already run, is missing or would get another task`;
  throw new PerdureError('conflict', `${RISK}: ${changes}. Undo the change, or add --run-changed to go ahead.`);
}

export function sameContentError({ count, id, earlierId, earlierBatch, isRunning }: RepeatedItems): PerdureError {
  const problem = `${formatCount(count, 'item')} would run from a file or row that has run before, such as "${id}", which was "${earlierId}" in the batch ${earlierBatch}`;
  const skip = isRunning
    ? 'That item is unfinished: run the command with the path that it had then'
    : 'Add --skip-repeats to take the earlier results';
  return new PerdureError('conflict', `${RISK}: ${problem}. ${skip}, or add --run-changed to run them again.`);
}
