// Gives a new batch what earlier batches have already done for the same items.
// Items are matched by sorting. The planner has no statistics for rows this new, and would choose a join whose time grows
// with the square of the items.

import { hasErasedTask } from './batches.js';
import type { Queryable } from './database.js';

/** How a batch's items differ from an earlier batch's. An item that has changed counts in both. */
export interface ItemChanges {
  /** How many items are new, and so run from their start. */
  added: number;
  /** How many of the earlier items are gone although their runs had taken a step. */
  dropped: number;
  /** The id of one of those. */
  example?: string;
}

/** The items that would run from their start, although an item with the same content or id has already taken a step. */
export interface RepeatedItems {
  count: number;
  /** The id of one of them. */
  id: string;
  /** The id and the batch of the item that it repeats. */
  earlierId: string;
  earlierBatch: string;
  /** That item's run has not ended. One such is chosen, if there is any. */
  isRunning: boolean;
}

/** The new batch `to`, and the earlier ones `from`, in order of preference. All are keys. */
interface Batches {
  from: string[];
  to: string;
}

/** SQL for the valid items of the batches `$1` and `$2`, with identical ones numbered in order. */
const ITEMS = `(
  select batch, position, id, digest, content_digest, state, run, batch = $2 as is_new,
    run is not null and (request is null or state = 'running') as has_begun,
    row_number() over (partition by batch, digest order by position) as occurrence
  from perdure.batch_items where batch = any($1::uuid[] || $2::uuid) and digest is not null) items`;

/** The columns in which two items are the same. An id that is only a position says nothing about its item. */
const MATCHES = {
  item: 'digest, occurrence',
  content: 'content_digest',
  id: 'id, case when id = position::text then batch end',
};

/** SQL for each item of `$2` that has not begun, with the best earlier item that it matches. */
function matchesBy(by: keyof typeof MATCHES): string {
  return `(
    select batch, position, id, is_new and not has_begun and first_value(has_begun and not is_new) over same as is_match,
      first_value(batch) over same as earlier_batch, first_value(position) over same as earlier_position
    from ${ITEMS}
    window same as (partition by ${MATCHES[by]} order by is_new, not has_begun, array_position($1, batch))) matches,
  lateral (select * from perdure.batch_items where batch = earlier_batch and position = earlier_position offset 0) earlier`;
}

/**
 * An item that completed keeps its result. One whose run took a step and did not complete is queued with that run and no
 * task, so that it is retried from its last step and repeats no write. By `'content'`, the items' ids are ignored.
 */
export async function reuseItems(
  database: Queryable,
  { from, to }: Batches,
  by: 'item' | 'content' = 'item',
): Promise<void> {
  await database.query(
    `with reused as (
       update perdure.batch_items i set run = earlier.run, request = null,
         state = case earlier.state when 'completed' then 'completed' else 'queued' end,
         result = case earlier.state when 'completed' then earlier.result end
       from ${matchesBy(by)}
       where is_match and i.batch = matches.batch and i.position = matches.position
         and (earlier.state = 'completed' or ${hasErasedTask('earlier.run')} is not true)
       returning i.state)
     update perdure.batches set completed = completed + (select count(*) from reused where state = 'completed') where key = $2`,
    [from, to],
  );
}

export async function findRepeatedItems(
  database: Queryable,
  { from, to }: Batches,
  by: 'content' | 'id',
): Promise<RepeatedItems | undefined> {
  const [found] = await database.query<RepeatedItems>(
    `select count(*) over ()::int as count, matches.id, earlier.id as "earlierId", earlier.state = 'running' as "isRunning",
       (select id from perdure.batches where key = earlier_batch) as "earlierBatch"
     from ${matchesBy(by)} where is_match order by "isRunning" desc, matches.position limit 1`,
    [from, to],
  );
  return found;
}

/** Call it after `reuseItems()`, so that an item that was found in another batch does not count as new. */
export async function compareItems(database: Queryable, { from, to }: Batches): Promise<ItemChanges> {
  const [changes] = await database.query<ItemChanges>(
    `select count(*) filter (where is_added)::int as added, count(*) filter (where is_dropped)::int as dropped,
       min(id) filter (where is_dropped) as example
     from (
       select min(id) as id, bool_and(is_new and run is null) as is_added, bool_and(not is_new and has_begun) as is_dropped
       from ${ITEMS} group by content_digest) contents`,
    [from, to],
  );
  return changes as ItemChanges;
}

/** Returns the ids of two items of the batch that have the same content and would both run from their start, if any do. */
export async function findCopies(
  database: Queryable,
  key: string,
): Promise<{ one: string; other: string } | undefined> {
  const [copies] = await database.query<{ one: string; other: string }>(
    `select min(id) as one, max(id) as other from perdure.batch_items
     where batch = $1 and run is null and content_digest is not null group by content_digest having count(*) > 1 limit 1`,
    [key],
  );
  return copies;
}
