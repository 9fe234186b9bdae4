import { type Part, parseArguments, simplify } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';
import type { Entry, EntryType } from '../protocol/journal.js';
import type { Episode, EpisodeCall, EpisodeStep } from '../protocol/run.js';
import { addUsage, NO_USAGE } from '../protocol/usage.js';
import type { Queryable } from './database.js';
import { readEntries } from './journal.js';
import { readRun } from './runs.js';

const TYPES: EntryType[] = [
  ...(['run.started', 'run.finished', 'message.received', 'plan.updated', 'pending.settled', 'step.finished'] as const),
  ...(['call.started', 'call.finished', 'call.late'] as const),
];

export async function readEpisode(database: Queryable, key: string): Promise<Episode> {
  // The row is read first, so that a run it calls finished has all its entries.
  const { summary, rating, note } = await readRun(database, key);
  const { id, agent, status, usage } = summary;
  const episode: Episode = { id, agent, task: '', status, steps: [], success: rating ?? status === 'completed', usage };
  if (note !== undefined) episode.note = note;

  const calls = new Map<string, EpisodeCall>();
  let unread: { seq: number; content: Part[] }[] = [];
  const entries = await readEntries(database, key, { types: TYPES, whole: true });
  if (!entries.length) throw new PerdureError('not_found', `The run "${id}" has been deleted.`);
  for (const entry of entries) {
    const { type, body, seq } = entry;
    if (type === 'run.started') episode.task = simplify(body.request.task);
    else if (type === 'plan.updated') episode.plan = body.plan;
    else if (type === 'message.received') unread.push({ seq, content: body.content });
    else if (type === 'run.finished' && body.result.status === 'completed') episode.answer = body.result.answer;
    else if (type === 'step.finished') {
      const step = stepOf(entry);
      const read = unread.filter((message) => message.seq <= body.saw);
      unread = unread.slice(read.length);
      if (read.length) step.messages = read.map(({ content }) => simplify(content));
      episode.steps.push(step);
      for (const call of step.calls) calls.set(call.id, call);
    } else if ('id' in body) Object.assign(calls.get(body.id) ?? {}, callFields(entry));
  }
  return episode;
}

function stepOf({ step = 0, body }: Entry<'step.finished'>): EpisodeStep {
  const { agent, model, text, reasoning, durationMs } = body;
  const calls = body.calls.map(({ id, tool, arguments: args }) => ({
    id,
    tool,
    input: parseArguments(args) ?? args,
    durationMs: 0,
  }));
  const usage = addUsage(NO_USAGE, { ...body.usage, toolCalls: calls.length });
  return { step, agent, model, text, ...(reasoning && { reasoning }), usage, durationMs, calls };
}

function callFields({ type, body, whole }: Entry): Partial<EpisodeCall> {
  switch (type) {
    case 'call.started':
      return { input: body.input, ...(body.child && { child: body.child }) };
    case 'pending.settled':
      return body.by === undefined ? {} : { by: body.by };
    case 'call.finished':
      return { status: body.status, output: whole ? JSON.parse(whole) : body.output, durationMs: body.durationMs };
    case 'call.late':
      return { lateOutput: whole ? JSON.parse(whole) : body.output };
    default:
      return {};
  }
}
