import { type Json, parseArguments } from '../protocol/content.js';
import { childOf } from '../protocol/ids.js';
import { type Entry, type EntryType, modelOfSlot, names, type Purpose } from '../protocol/journal.js';
import type { CallStatus, Reason } from '../protocol/run.js';
import type { Usage } from '../protocol/usage.js';
import type { Queryable } from './database.js';
import { readEntries } from './journal.js';
import { runNotFound } from './runs.js';

/** One model call or tool call. Every record has every field, so that a trace loads as a table. */
export interface TraceRecord {
  /** OpenTelemetry's id if the run was traced, or else the run's own. */
  trace_id: string;
  /** Differs in the records of sub-agents. */
  run_id: string;
  /** The step, within that run. */
  turn: number;
  action: 'model_call' | 'tool_call';
  /** What a model call was for. Unknown for an attempt that failed. */
  purpose: 'step' | Purpose | null;
  model: string | null;
  call_id: string | null;
  tool_name: string | null;
  /** As approved, if they were edited. Malformed arguments stay text. */
  arguments: Json;
  /** Unknown for an attempt that failed, and for a call that has not ended. */
  duration_ms: number | null;
  status: CallStatus | Reason | 'pending';
  /** Input and output together. */
  tokens: number;
  input_tokens: number;
  output_tokens: number;
  cost: number;
}

const TYPES: EntryType[] = [
  ...(['run.started', 'run.forked', 'agent.started', 'step.finished', 'model.finished', 'model.failed'] as const),
  ...(['call.started', 'call.charged', 'call.finished'] as const),
];

/** In the order asked for, with a sub-agent's records after the call that started it. */
export async function readTrace(database: Queryable, key: string): Promise<TraceRecord[]> {
  const records = await readTree(database, key);
  if (!records) throw runNotFound(key);
  return records;
}

async function readTree(database: Queryable, key: string, inherited?: string): Promise<TraceRecord[] | undefined> {
  const [first, ...rest] = await readEntries(database, key, { types: TYPES });
  if (first?.type !== 'run.started') return undefined;
  // What a fork copied was done, and paid for, by its original.
  const forkedAt = rest.findLastIndex(({ type }) => type === 'run.forked');
  const entries = rest.slice(Math.max(0, forkedAt));
  const { id } = first.body.request;
  const traceId = inherited ?? entries.find((entry) => entry.type === 'agent.started')?.body.span?.ids.traceId ?? id;

  const delegated = new Set(
    entries.flatMap(({ type, body }) => (type === 'call.started' && body.child ? body.id : [])),
  );
  const groups = recordsOf(entries, { trace_id: traceId, run_id: id }).map(async (record) => {
    if (record.call_id === null || !delegated.has(record.call_id)) return [record];
    return [record, ...((await readTree(database, childOf(key, record.call_id), traceId)) ?? [])];
  });
  return (await Promise.all(groups)).flat();
}

function recordsOf(entries: Entry[], ids: Pick<TraceRecord, 'trace_id' | 'run_id'>): TraceRecord[] {
  const records: TraceRecord[] = [];
  const calls = new Map<string, TraceRecord>();
  let lastStep = 0;
  const add = (fields: Partial<TraceRecord>, usage: Partial<Usage> = {}): TraceRecord => {
    const { inputTokens = 0, outputTokens = 0, cost = 0 } = usage;
    const record: TraceRecord = {
      ...ids,
      turn: lastStep,
      action: 'model_call',
      purpose: null,
      model: null,
      call_id: null,
      tool_name: null,
      arguments: null,
      duration_ms: null,
      status: 'ok',
      tokens: inputTokens + outputTokens,
      input_tokens: inputTokens,
      output_tokens: outputTokens,
      cost,
      ...fields,
    };
    records.push(record);
    return record;
  };

  for (const { type, body, step = 0 } of entries) {
    const call = 'id' in body ? calls.get(body.id) : undefined;
    if (type === 'run.forked') {
      lastStep = body.step;
    } else if (type === 'model.failed') {
      const turn = body.job === names.step(lastStep + 1) ? lastStep + 1 : lastStep;
      add({ turn, model: modelOfSlot(body.slot) ?? null, status: body.reason }, body.usage);
    } else if (type === 'model.finished') {
      add({ purpose: body.purpose, model: body.model, duration_ms: body.durationMs }, body.usage);
    } else if (type === 'step.finished') {
      lastStep = step;
      add({ purpose: 'step', model: body.model, duration_ms: body.durationMs }, body.usage);
      for (const { id, tool, arguments: text } of body.calls) {
        const asked = { call_id: id, tool_name: tool, arguments: parseArguments(text) ?? text };
        calls.set(id, add({ action: 'tool_call', ...asked, status: 'pending' }));
      }
    } else if (call && type === 'call.started') {
      call.arguments = body.input;
    } else if (call && type === 'call.charged') {
      call.cost += body.usage.cost ?? 0;
    } else if (call && type === 'call.finished') {
      Object.assign(call, { status: body.status, duration_ms: body.durationMs });
    }
  }
  return records;
}
