import { stoppingEntries } from '../journal/ending.js';
import { erasureEntries, erasureEntriesOfRow } from '../journal/inputs.js';
import type { AppendResult, Change, RunLog } from '../journal/run-log.js';
import { describeError, isPerdureError } from '../protocol/errors.js';
import { childOf } from '../protocol/ids.js';
import { type NewEntry, names, type StopCode } from '../protocol/journal.js';
import type { RunResult } from '../protocol/run.js';
import { stopFor } from '../protocol/stop.js';
import { readGuardedStages } from '../store/agents.js';
import { hasLiveClaim } from '../store/claims.js';
import { append, openRunLog, readUncheckedInputs } from '../store/journal.js';
import { isDatabaseFault } from '../store/outage.js';
import { haltRun, listOpenSubagents, readRunControl } from '../store/run-control.js';
import { readRun } from '../store/runs.js';
import type { Services } from './services.js';
import { wakeWorkflow } from './workflows.js';
/** Writes a change that may end the run. If it does, the next run of its session is woken. */
export async function writeEnding(
  services: Services,
  log: RunLog,
  decide: () => Change | undefined,
): Promise<AppendResult | undefined> {
  const appended = await log.write(decide);
  if (appended?.nextRun) await wakeWorkflow(services, appended.nextRun);
  return appended;
}

/**
 * Ends a run that has no answer, with its sub-agents and its open calls. It is safe to repeat, from any process.
 * Returns false while a call is still in progress somewhere, since its result must be recorded first.
 */
export async function finishRun(services: Services, log: RunLog, asked: StopCode): Promise<boolean> {
  const { database } = services;
  await haltRun(database, log.key, asked.reason);
  const [run, isWorking] = await Promise.all([readRunControl(database, log.key), hasLiveClaim(database, log.key)]);
  // The first reason stands. Whoever finds the run halted, such as the next worker after a crash, takes it for a cancel.
  const stop = run?.reason && run.reason !== asked.reason ? stopFor(run.reason) : asked;
  try {
    return await finishFromJournal(services, log, { stop, isWorking });
  } catch (error) {
    if (isDatabaseFault(error) || isPerdureError(error, 'unavailable')) throw error;
    return !isWorking && finishFromRow(services, log.key, { stop, error });
  }
}

const CANCELLED: StopCode = stopFor('cancelled');

/** The last resort, for a run whose journal cannot be read. No content of a run may prevent it from ending. */
async function finishFromRow(
  services: Services,
  key: string,
  { stop, error }: { stop: StopCode; error: unknown },
): Promise<boolean> {
  const { database } = services;
  for (const child of await listOpenSubagents(database, key)) {
    if (!(await finishRun(services, openRunLog(database, child), CANCELLED))) return false;
  }
  const { usage } = (await readRun(database, key)).summary;
  const message = `The run was ended without reading its journal, which failed: ${describeError(error)}`;
  const guarded = await readGuardedStages(database, key);
  const erasures = guarded
    ? (await readUncheckedInputs(database, key)).flatMap((row) => erasureEntriesOfRow(row, guarded))
    : [];
  const entries: NewEntry[] = [
    ...erasures,
    { type: 'run.finished', name: names.end, body: { result: { ...stop, message, usage } } },
  ];
  const { nextRun } = await append(database, key, { entries });
  if (nextRun) await wakeWorkflow(services, nextRun);
  return true;
}

async function finishFromJournal(
  services: Services,
  log: RunLog,
  { stop, isWorking }: { stop: StopCode; isWorking: boolean },
): Promise<boolean> {
  const { database } = services;
  await log.refresh();
  if (log.state.result || !log.seq) return true;

  const subagentResults = new Map<string, RunResult | undefined>();
  for (const call of log.state.openCalls) {
    if (!call.started?.child) continue;
    const child = openRunLog(database, childOf(log.key, call.id));
    if (!(await finishRun(services, child, CANCELLED))) return false;
    subagentResults.set(call.id, child.state.result);
  }
  if (isWorking) return false;

  const { limits, setup, inputs } = log.state;
  const guarded = limits ? setup?.guarded : await readGuardedStages(database, log.key);
  if (guarded) await log.write(() => ({ entries: erasureEntries(inputs, guarded) }));

  await writeEnding(services, log, () =>
    log.state.result ? undefined : { entries: stoppingEntries(log.state, stop, subagentResults) },
  );
  return true;
}
