// Gives a new batch what earlier batches have already done for the same items.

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

/** SQL for the valid items of the batches `$1` and `$2`, with identical ones numbered in order. */
const NUMBERED_ITEMS = `
  select batch, position, id, digest, run, request is null and run is not null as has_stepped,
    row_number() over (partition by batch, digest order by position) as occurrence
  from perdure.batch_items where batch = any($1::uuid[] || $2::uuid) and digest is not null`;

/**
 * An item that completed keeps its result. One whose run took a step and did not complete is queued with that run and no
 * task, so that it is retried from its last step and repeats no write. `from` is in order of preference.
 *
 * Items are matched by their digest, and identical ones by their order. The match is made by sorting, since the planner
 * has no statistics for rows this new, and would choose a join whose time grows with the square of the items.
 */
export async function reuseItems(database: Queryable, { from, to }: { from: string[]; to: string }): Promise<void> {
  await database.query(
    `with numbered as (${NUMBERED_ITEMS}),
     matched as (
       select batch, position, batch = $2 as is_new,
         first_value(batch) over same as earlier_batch, first_value(position) over same as earlier_position
       from numbered window same as (partition by digest, occurrence order by run is null, array_position($1, batch))),
     reused as (
       update perdure.batch_items i set run = earlier.run, request = null,
         state = case earlier.state when 'completed' then 'completed' else 'queued' end,
         result = case earlier.state when 'completed' then earlier.result end
       from matched, lateral (
         select * from perdure.batch_items where batch = earlier_batch and position = earlier_position offset 0) earlier
       where is_new and i.batch = matched.batch and i.position = matched.position and earlier.run is not null
         and (earlier.state = 'completed' or earlier.request is null and ${hasErasedTask('earlier.run')} is not true)
       returning i.state)
     update perdure.batches set completed = (select count(*) from reused where state = 'completed') where key = $2`,
    [from, to],
  );
}

/** Call it after `reuseItems()`, so that an item that was found in an older batch does not count as new. */
export async function compareItems(
  database: Queryable,
  { from, to }: { from: string; to: string },
): Promise<ItemChanges> {
  const [changes] = await database.query<ItemChanges>(
    `select count(*) filter (where is_added)::int as added, count(*) filter (where is_dropped)::int as dropped,
       min(id) filter (where is_dropped) as example
     from (
       select min(id) as id, bool_and(batch = $2 and run is null) as is_added, bool_and(batch <> $2 and has_stepped) as is_dropped
       from (${NUMBERED_ITEMS}) numbered group by digest, occurrence) items`,
    [[from], to],
  );
  return changes as ItemChanges;
}
