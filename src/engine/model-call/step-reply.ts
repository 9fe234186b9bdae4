// Interprets a step's reply, and builds the entries that record it.

import { randomBytes } from 'node:crypto';
import type { Agent } from '../../agent/agent.js';
import { BUILT_IN } from '../../agent/built-in-names.js';
import { endingEntries } from '../../journal/ending.js';
import { toJson } from '../../journal/json.js';
import type { RunState } from '../../journal/run-state.js';
import { isTooDeep, MAX_NESTING, parseArguments } from '../../protocol/content.js';
import { describeError } from '../../protocol/errors.js';
import { callId } from '../../protocol/ids.js';
import type { Bodies, NewEntry, RequestedCall, StopCode } from '../../protocol/journal.js';
import { names } from '../../protocol/journal.js';
import type { ModelCall } from '../../protocol/model.js';
import { parseJson } from '../../protocol/parse-json.js';
import { stopFor } from '../../protocol/stop.js';
import type { ActiveRun } from '../active-run.js';
import { unwrapCall } from '../lazy-tools/lazy-tools.js';
import { isGivingUp } from './give-up-marker.js';
import type { Reply } from './model-call.js';
import { isLastTry } from './typed-answer.js';

export type ParsedAnswer = { kind: 'answer'; answer: unknown; stored: unknown } | { kind: 'invalid'; feedback: string };

type Meaning = ParsedAnswer | { kind: 'calls' } | { kind: 'paused' } | { kind: 'stop'; stop: StopCode; text?: string };

/** Whether the model had seen every result and message when it replied. If not, its text cannot end the run. */
export function hadAllInput({ openCalls, lastInputSeq }: RunState, saw: number): boolean {
  return openCalls.size === 0 && lastInputSeq <= saw;
}

export function checkedEntry(step: number, body: Bodies['answer.checked']): NewEntry {
  return { type: 'answer.checked', name: `checked:${step}`, step, body };
}

interface RepliedStep {
  step: number;
  /** What the transcript needs in order to rebuild the request. */
  sent: Pick<Bodies['step.finished'], 'saw' | 'notes' | 'omissions' | 'omitted' | 'count'>;
  reply: Reply;
  /** Returns the start records of any calls that begin with the step. */
  start(calls: RequestedCall[]): Promise<NewEntry[]>;
}

export async function recordStep(
  { state, transcript }: ActiveRun,
  agent: Agent,
  { step, sent, reply, start }: RepliedStep,
): Promise<() => NewEntry[]> {
  const meaning = await meaningOf(agent, reply, state.setup?.giveUp !== false);
  const body: Bodies['step.finished'] = {
    ...reply.record,
    ...(meaning.kind === 'stop' && meaning.text !== undefined && { text: meaning.text }),
    usage: { ...reply.record.usage, steps: 1 },
    agent: agent.name,
    reasoning: reply.reasoning || undefined,
    sources: reply.sources,
    calls:
      meaning.kind === 'calls'
        ? assignIds(reply.calls, step, transcript.wireIds).map((call) => unwrapCall(call, state.setup))
        : [],
    // An echo may contain calls, which must not be sent back unless they are answered.
    echo: meaning.kind === 'stop' ? undefined : reply.echo,
    ...sent,
  };
  const stepEntry = (more?: Partial<typeof body>): NewEntry => ({
    type: 'step.finished',
    name: names.step(step),
    step,
    body: { ...body, ...more },
  });

  const starts = await start(body.calls);

  return () => {
    if (reply.isBlocked) return [stepEntry({ stop: stopFor('blocked') })];
    if (meaning.kind === 'calls' || meaning.kind === 'paused' || !hadAllInput(state, sent.saw))
      return [stepEntry(), ...starts];
    if (meaning.kind === 'stop') return [stepEntry({ stop: meaning.stop })];
    if (meaning.kind === 'invalid') {
      const stop = isLastTry(state, step) ? stopFor('malformed_reply') : undefined;
      return [stepEntry({ stop }), checkedEntry(step, { feedback: meaning.feedback, byVerify: false })];
    }
    if (agent.verify) return [stepEntry({ proposed: true })];
    return endingEntries(state, { status: 'completed', answer: meaning.stored }, [stepEntry()]);
  };
}

async function meaningOf(agent: Agent, { finish, text, calls, cappedBy }: Reply, mayGiveUp: boolean): Promise<Meaning> {
  const gaveUp = stopFor('insufficient_data');
  if (finish === 'length' && cappedBy) return { kind: 'stop', stop: stopFor(cappedBy) };
  if (finish === 'paused') return calls.length ? { kind: 'calls' } : { kind: 'paused' };
  if (finish !== 'stop') {
    return { kind: 'stop', stop: stopFor(finish === 'length' ? 'cut_off' : 'refusal') };
  }
  if (mayGiveUp && calls.length === 1 && calls[0]?.name === BUILT_IN.giveUp) {
    const { missing = '' } = Object(parseArguments(calls[0].arguments));
    return { kind: 'stop', stop: gaveUp, text: [text, missing].filter(Boolean).join('\n') };
  }
  if (calls.length) return { kind: 'calls' };
  if (!text.trim()) return { kind: 'stop', stop: stopFor('empty_reply') };
  if (mayGiveUp && isGivingUp(text)) return { kind: 'stop', stop: gaveUp };
  return parseAnswer(agent, text);
}

export async function parseAnswer({ output }: Agent, text: string): Promise<ParsedAnswer> {
  if (!output) return { kind: 'answer', answer: text, stored: text };
  try {
    const unfenced = text.trim().replace(/^```(?:json)?(.*)```$/s, '$1');
    if (isTooDeep(unfenced)) return { kind: 'invalid', feedback: `it may be nested at most ${MAX_NESTING} deep.` };
    const checked = await output.check(parseJson(unfenced));
    if (checked.ok) return { kind: 'answer', answer: checked.value, stored: toJson('The answer', checked.value) };
    return { kind: 'invalid', feedback: `it does not match the schema. ${checked.problem}` };
  } catch (error) {
    return { kind: 'invalid', feedback: `it must be JSON alone that matches the schema. ${describeError(error)}` };
  }
}

/** Keeps a provider's id where it can, since a signature may cover it. Nine letters and digits suit every provider. */
function assignIds(calls: ModelCall[], step: number, taken: ReadonlySet<string>): RequestedCall[] {
  const used = new Set<string>();
  return calls.map((call, index) => {
    const isUsable = /^[\w-]{1,40}$/.test(call.id ?? '') && !taken.has(call.id) && !used.has(call.id);
    const wireId = isUsable ? call.id : randomBytes(5).toString('hex').slice(1);
    used.add(wireId);
    return { id: callId(step, index + 1), wireId, tool: call.name, arguments: call.arguments };
  });
}
