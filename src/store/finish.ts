import { simplify } from '../protocol/content.js';
import { childOf } from '../protocol/ids.js';
import { type Bodies, type Draft, names, type StopCode } from '../protocol/journal.js';
import type { Ending, Reason, RunResult, Stop } from '../protocol/run.js';
import { addUsage } from '../protocol/usage.js';
import { type CallResult, failure, resultDraft, unknownOutcome } from './call-result.js';
import { type Change, RunLog } from './run-log.js';
import type { CallState, RunState } from './run-state.js';
import type { Services } from './services.js';
import { explainStop } from './stop-messages.js';
import { haltRun, wakeWorkflow } from './workflow-control.js';

/** The entries that end a run, given the state and `earlier` drafts of the same write. */
export function endingDrafts(state: RunState, ending: Ending, earlier: Draft[] = []): Draft[] {
  const usage = earlier.reduce((sum, { body }) => addUsage(sum, 'usage' in body ? body.usage : {}), state.usage);
  const unread = ending.status === 'completed' ? [] : state.unread.map(({ content }) => simplify(content));
  const result: RunResult = { ...ending, usage, ...(unread.length > 0 && { unread }) };
  return [...earlier, { type: 'run.finished', name: names.end, body: { result } }];
}

/** Writes a change that may end the run, and then lets the next run of its session begin. */
export async function writeEnding(
  services: Services,
  log: RunLog,
  decide: () => Change | undefined,
): ReturnType<RunLog['write']> {
  const appended = await log.write(decide);
  if (appended?.nextRun) await wakeWorkflow(services, appended.nextRun);
  return appended;
}

/**
 * Ends a run that has no answer, with its sub-agents and its open calls. It is safe to repeat, from any process.
 * Gives false while a call is still under way somewhere: its result must be recorded first.
 */
export async function finishRun(services: Services, log: RunLog, asked: StopCode): Promise<boolean> {
  await haltRun(services.database, log.key, asked.reason);
  const [row] = await services.database.query<{ reason: Reason | null; isWorking: boolean }>(
    `select reason, exists (select from perdure.claims where run = $1 and until > now()) as "isWorking"
     from perdure.runs where key = $1`,
    [log.key],
  );
  // A terminated workflow's local activities live on, and take the halt for a cancel.
  const stop = asked.reason === 'cancelled' && row?.reason === 'terminated' ? { ...asked, reason: row.reason } : asked;
  await log.refresh();
  if (log.state.result || !log.seq) return true;

  const children = new Map<CallState, RunResult | undefined>();
  for (const call of log.state.openCalls) {
    if (!call.started?.child) continue;
    const child = new RunLog(services.database, childOf(log.key, call.id));
    if (!(await finishRun(services, child, { status: 'cancelled', reason: 'cancelled' }))) return false;
    children.set(call, child.state.result);
  }
  if (row?.isWorking) return false;

  await writeEnding(services, log, () => {
    const { state } = log;
    if (state.result) return undefined;
    const closings = [...state.openCalls].map((call) =>
      resultDraft(call, { ...interrupted(call), usage: children.get(call)?.usage }),
    );
    const charges = [...state.jobs.keys()].flatMap((job) => lostAttemptDrafts(state, job));
    return { drafts: endingDrafts(state, stopOf(state, stop), [...charges, ...closings]) };
  });
  return true;
}

export function failedAttemptDraft(state: RunState, body: Bodies['model.failed']): Draft {
  return { type: 'model.failed', name: `failed:${body.job}:${state.job(body.job).failures.length}`, body };
}

/** Charges an attempt that started and never ended, by its estimate. */
export function lostAttemptDrafts(state: RunState, job: string): Draft[] {
  const { estimate: usage } = state.job(job);
  if (!usage) return [];
  return [
    failedAttemptDraft(state, { job, reason: 'provider_unavailable', message: 'The attempt was cut off.', usage }),
  ];
}

function interrupted({ started, resolution }: CallState): CallResult {
  if (resolution?.outcome === 'resolved') return { status: 'ok', output: resolution.output };
  if (started?.effect === 'write') return unknownOutcome('The run ended before the call reported back.');
  return failure('cancelled', 'The run ended before this call did.');
}

function stopOf(state: RunState, stop: StopCode): Stop {
  const cutShort = stop.reason === 'cut_off' || stop.reason === 'unverified' || stop.status === 'exhausted';
  const partial = state.closingText || (cutShort && state.lastText) || undefined;
  return { ...stop, message: explainStop(state, stop), partial };
}
