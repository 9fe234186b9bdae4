// Guards what clients have stored: a task, messages, answers, deferred results and imported history.
// Whatever reads an input calls `hasUncheckedInput` first, with no `await` between the two.

import { stagesOfStoredInput } from '../../agent/guard.js';
import { inspectMedia, textOfFile } from '../../context/media.js';
import type { InputEntry, StoredInput, StoredInputs } from '../../journal/inputs.js';
import { erasedBody, inputCheckEntry, mustBeChecked } from '../../journal/inputs.js';
import type { AppendResult, Change, RunLog } from '../../journal/run-log.js';
import type { CallState, RunState } from '../../journal/run-state.js';
import type { Json, MediaPart, Part } from '../../protocol/content.js';
import { isParts, parseArguments } from '../../protocol/content.js';
import type { GuardStage } from '../../protocol/guards.js';
import { callOfWait } from '../../protocol/ids.js';
import type { Bodies } from '../../protocol/journal.js';
import type { Pending } from '../../protocol/run.js';
import { openRunLog } from '../../store/journal.js';
import type { ActiveRun } from '../active-run.js';
import type { RunContext } from '../environment.js';
import { halted, stopRun } from '../failures.js';
import { runUserCode } from '../user-code.js';
import type { ActiveGuard, Check, Checked, GuardHost } from './apply.js';
import { applyGuardsToStrings, keyOfGuard } from './apply.js';
import type { GuardContext } from './host.js';
import { actionEntries, createHost, guardsOf, requireGuardOwners } from './host.js';
import { applyGuardsToOutput } from './results.js';

export interface InputContext extends GuardContext {
  /** A call that was resolved while it was still running, and what it then asked to wait for. */
  early?: { call: CallState; kind: Pending['kind'] };
}

/** An input, with the guards that have yet to check it. */
interface Unchecked {
  input: StoredInput;
  stages: GuardStage[];
  guards: ActiveGuard[];
  call?: CallState;
}

export function hasUncheckedInput(context: InputContext): boolean {
  const { request, inputs } = context.run.state;
  return request.erased === true || nextUnchecked(context, inputs) !== undefined;
}

/** The run's images and files by the name of their entry, without those that a guard has yet to check. */
export function checkedAttachments(context: InputContext): [string, MediaPart[]][] {
  const { attachments, inputs } = context.run.state;
  const unchecked = new Set([...uncheckedInputs(context, inputs)].map(({ input }) => input.entry.name));
  return [...attachments].filter(([name]) => !unchecked.has(name));
}

const checking = new WeakMap<ActiveRun, Promise<unknown>>();

/** Returns once every input has its verdict. If the task is blocked, it throws the failure that ends the run. */
export function guardInputs(context: InputContext): Promise<void> {
  return runUserCode(context, { section: 'input', id: context.run.state.lastInputSeq }, () => checkInOrder(context));
}

function checkInOrder(context: InputContext): Promise<void> {
  const { run } = context;
  // Parallel calls all find the same message, and must not each ask about it.
  const done = (checking.get(run) ?? Promise.resolve()).then(() => checkAll(context, run.log));
  checking.set(
    run,
    done.catch(() => {}),
  );
  return done;
}

/** Guards the session's imported turns. Returns true if there were any to guard: the run must then be loaded again. */
export async function guardImportedHistory(context: GuardContext): Promise<boolean> {
  const unchecked = [...context.run.importedInputs].filter(([, inputs]) => nextUnchecked(context, inputs));
  for (const [key] of unchecked) {
    const log = openRunLog(context.environment.database, key);
    await log.refresh();
    if (log.seq) await checkAll(context, log);
  }
  return unchecked.length > 0;
}

/**
 * Writes a change that may use a result which came while its call was still running, once guards have checked that.
 * `kind` is what the call has asked to wait for.
 */
export async function writeOnceResolutionIsChecked(
  { environment, run, call }: RunContext & { call: CallState },
  kind: Pending['kind'],
  decide: () => Change,
): Promise<AppendResult> {
  const context = { environment, run, early: { call, kind } };
  for (;;) {
    const appended = await run.log.write(() => (call.resolution && hasUncheckedInput(context) ? undefined : decide()));
    if (appended) return appended;
    await guardInputs(context);
  }
}

async function checkAll(context: InputContext, log: RunLog): Promise<void> {
  for (;;) {
    const { request, inputs } = log.state;
    if (request.erased) throw stopRun('blocked');
    await requireGuardOwners(context);
    const next = nextUnchecked(context, inputs);
    if (!next) return;

    const { input, guards, call } = next;
    const { entry, checks } = input;
    const subject = log === context.run.log ? entry.name : `${request.id}:${entry.name}`;
    const { value, actions, block } = await checkInput(createHost(context, guards, { call }), next, {
      subject,
      state: log.state,
    });
    const replaced = actions.length ? value : undefined;
    const check = inputCheckEntry(
      input,
      guards.map(keyOfGuard),
      block === undefined ? replaced : erasedBody(entry, block),
    );
    const entries = [...actionEntries(actions, check.name, check.step), check];
    const evenIfFinished = request.imported && true;
    const appended = await log.write(() => (input.checks === checks ? { entries, evenIfFinished } : undefined));
    if (appended && appended.outcome !== 'ok') throw halted();
  }
}

function nextUnchecked(context: InputContext, inputs: StoredInputs): Unchecked | undefined {
  const [next] = uncheckedInputs(context, inputs);
  return next;
}

function* uncheckedInputs(context: InputContext, inputs: StoredInputs): Generator<Unchecked> {
  const { setup, calls } = context.run.state;
  const all = guardsOf(context);
  if (!all.length && !setup?.guarded) return;
  // Readers wait for a check of these, so they get one even if no guard applies to them.
  const awaited = [...(setup?.guarded ?? []), ...stagesOfStoredInput(all.map(({ guard }) => guard))];

  for (const input of inputs.all) {
    const { entry, checks, checkedBy } = input;
    const call = entry.type === 'pending.settled' ? calls.get(callOfWait(entry.body.id)) : undefined;
    const stages = stagesOf(context, entry, call);
    if (!stages) continue;
    const guards = all.filter(
      (active) =>
        stages.some((stage) => active.guard[stage]) &&
        !checkedBy.includes(keyOfGuard(active)) &&
        !isOwnDelegation(entry, active),
    );
    if (guards.length || (!checks && mustBeChecked(entry, awaited))) yield { input, stages, guards, call };
  }
}

/** A sub-agent's task is its parent's tool call, which the parent's guards have checked as one. */
function isOwnDelegation({ type, body }: InputEntry, { owner }: ActiveGuard): boolean {
  return type === 'run.started' && owner !== undefined && (body.request.parent?.guardedBy?.includes(owner) ?? false);
}

/** Returns `undefined` for a result that came while its call is still running, since it may turn out to be an answer. */
function stagesOf(
  { early }: InputContext,
  { type, body }: InputEntry,
  call: CallState | undefined,
): GuardStage[] | undefined {
  if (type === 'step.finished' || type === 'run.finished') return ['answer'];
  if (type === 'call.finished') return ['result'];
  if (type !== 'pending.settled' || body.outcome !== 'resolved') return ['input'];
  const waiting = call?.waits.result;
  const kind = waiting?.pending.kind ?? (early?.call === call ? early?.kind : undefined);
  if (!kind && call && !call.result) return undefined;
  // The answer to a question that resumes its call goes to the tool, and is not the call's result.
  if (body.id !== call?.id && waiting?.resume && (kind === 'question' || body.id !== waiting.pending.id))
    return ['input'];
  return kind === 'question' ? ['input', 'result'] : ['result'];
}

async function checkInput(
  host: GuardHost,
  unchecked: Unchecked,
  { subject, state }: { subject: string; state: RunState },
): Promise<Checked<InputEntry['body']>> {
  const { type, body } = unchecked.input.entry;
  const check = async <Value>(
    value: Value,
    into: (value: Value) => InputEntry['body'],
  ): Promise<Checked<InputEntry['body']>> => {
    const checked = await applyGuardsToStrings(host, { stage: unchecked.stages[0] as GuardStage, subject, value });
    return { ...checked, value: into(checked.value) };
  };
  switch (type) {
    case 'run.started': {
      const checked = await checkParts(host, { subject, value: body.request.task });
      return { ...checked, value: { request: { ...body.request, task: checked.value } } };
    }
    case 'message.received': {
      const checked = await checkParts(host, { subject, value: body.content });
      return { ...checked, value: { ...body, content: checked.value, rewritten: true } };
    }
    case 'step.finished':
      return check(body.text, (text) => ({ ...body, text }));
    case 'run.finished':
      return check(body.result.answer, (answer) => ({
        result: { status: 'completed', answer, usage: body.result.usage },
      }));
    case 'call.finished': {
      const input = parseArguments(state.calls.get(body.id)?.arguments ?? '') ?? null;
      const call = { id: body.id, tool: body.tool, started: { input, effect: 'read' as const } };
      const checked = await applyGuardsToOutput(host, { call, subject }, body.output);
      return { ...checked, value: { ...body, output: checked.value } };
    }
    case 'pending.settled':
      if (body.outcome === 'resolved') return checkResolution(host, unchecked, { body, subject });
      return check(
        body.outcome === 'rejected' ? body.reason : undefined,
        (reason) => ({ ...body, reason }) as Bodies['pending.settled'],
      );
  }
}

async function checkResolution(
  host: GuardHost,
  { stages, call }: Unchecked,
  { body, subject }: { body: Extract<Bodies['pending.settled'], { outcome: 'resolved' }>; subject: string },
): Promise<Checked<InputEntry['body']>> {
  let checked: Checked<typeof body.output> = { value: body.output, actions: [] };
  if (stages.includes('input')) {
    const { value } = checked;
    const check = { stage: 'input', subject, call: call?.id, value } as const;
    const asInput = await (isParts(value) ? checkParts(host, { ...check, value }) : applyGuardsToStrings(host, check));
    checked = { ...asInput, value: asInput.value as Json };
  }
  if (call && stages.includes('result') && checked.block === undefined) {
    const asResult = await applyGuardsToOutput(host, { call, subject }, checked.value);
    checked = { ...asResult, actions: [...checked.actions, ...asResult.actions] };
  }
  return { ...checked, value: { ...body, output: checked.value } };
}

/** A text file is checked like typed text, since the model reads it as that. */
async function checkParts(
  host: GuardHost,
  { value: parts, ...check }: Pick<Check<Part[]>, 'subject' | 'call' | 'value'>,
): Promise<Checked<Part[]>> {
  const texts = parts.map((part) => (part.type === 'text' ? part.text : textOfFile(part)));
  const checked = await applyGuardsToStrings(host, { ...check, stage: 'input', value: texts });
  const value = parts.map((part, index) => {
    const text = checked.value[index];
    return text === undefined || text === texts[index] ? part : withText(part, text);
  });
  return { ...checked, value };
}

function withText(part: Part, text: string): Part {
  if (part.type === 'text') return { ...part, text };
  // The new bytes are UTF-8, so any declared charset is dropped.
  return { ...part, mediaType: inspectMedia(part).mediaType, data: Buffer.from(text).toString('base64') };
}
