// What a past run tried, from a few entries of its journal, however long that is.
import type { Json } from '../protocol/content.js';
import { stepOf } from '../protocol/ids.js';
import { type Bodies, names } from '../protocol/journal.js';
import type { CallStatus } from '../protocol/run.js';
import type { Queryable } from '../store/database.js';

export interface Attempt {
  tool: string;
  /** As the model wrote them. */
  arguments: string;
  status: CallStatus;
  output: Json;
}

const CALLS_FROM_EACH_END = 4;

/** The first and last calls of a finished run, and its answer or else why it has none. */
export async function readAttempts(database: Queryable, key: string): Promise<{ calls: Attempt[]; ending: unknown }> {
  const finishedCalls = `select seq, body from perdure.journal where run = $1 and type = 'call.finished' order by seq`;
  const rows = await database.query<{ body: string }>(
    `(${finishedCalls} limit $2) union (${finishedCalls} desc limit $2) order by seq`,
    [key, CALLS_FROM_EACH_END],
  );
  const finished = rows.map(({ body }): Bodies['call.finished'] => JSON.parse(body));
  const steps = finished.map(({ id }) => names.step(stepOf(id)));
  const entries = await database.query<{ body: string }>(
    'select body from perdure.journal where run = $1 and name = any($2)',
    [key, [...steps, names.end]],
  );
  const bodies = entries.map(({ body }): Bodies['step.finished' | 'run.finished'] => JSON.parse(body));
  const requested = bodies.flatMap((body) => ('calls' in body ? body.calls : []));
  const result = bodies.find((body) => 'result' in body)?.result;
  return {
    calls: finished.map(({ id, tool, status, output }) => ({
      tool,
      arguments: requested.find((call) => call.id === id)?.arguments ?? '',
      status,
      output,
    })),
    ending: result?.status === 'completed' ? result.answer : result?.message,
  };
}
