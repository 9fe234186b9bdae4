// Gives a new batch what earlier batches have already done for the same items.

import { hasErasedTask } from './batches.js';
import type { Queryable } from './database.js';

/**
 * An item that completed keeps its result. One whose run took a step and did not complete is queued with that run and no
 * task, so that it is retried from its last step and repeats no write. `from` is in order of preference.
 *
 * Items are matched by their digest, and identical ones by their order. The match is made by sorting, since the planner
 * has no statistics for rows this new, and would choose a join whose time grows with the square of the items.
 */
export async function reuseItems(database: Queryable, { from, to }: { from: string[]; to: string }): Promise<void> {
  await database.query(
    `with numbered as (
       select batch, position, digest, run, row_number() over (partition by batch, digest order by position) as occurrence
       from perdure.batch_items where batch = any($1::uuid[] || $2::uuid) and digest is not null),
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
