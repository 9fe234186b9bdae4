// Starting a run: its row first, and then its workflow.

import { assertKeyFits, type CheckedStart } from '../journal/request.js';
import { messageOf, PerdureError } from '../protocol/errors.js';
import { keyOf } from '../protocol/ids.js';
import { stopFor } from '../protocol/stop.js';
import { admitRun, type Creation, discardRun } from '../store/create-run.js';
import { append, openRunLog } from '../store/journal.js';
import { type RunControl, readRunControl } from '../store/run-control.js';
import { sendMessage } from './deliver.js';
import { finishRun } from './finish.js';
import { GRPC, grpcCode } from './requests.js';
import type { Services } from './services.js';
import { cancelRun, findWorkflow, isServiceFailure, startWorkflow } from './workflows.js';

type StoredRun = Pick<RunControl, 'key' | 'agent' | 'queue' | 'tenant' | 'priority'>;

/** Returns the run that has the task: a new one, the one with this id, or the busy one that it was sent to. */
export async function startRun(
  services: Services,
  start: CheckedStart & Omit<Creation, 'namespace'>,
): Promise<{ id: string; key: string }> {
  const { database, namespace } = services;
  const { request, queue } = start;
  const key = keyOf(request);
  assertKeyFits(key);
  // An interruption cannot be undone, so the id is checked before it.
  if (start.ifBusy === 'interrupt') await assertIdFree(services, { key, queue });

  for (;;) {
    const admission = await admitRun(database, { ...start, namespace, knownAgent: true });
    if (admission.kind === 'admitted') {
      await Promise.all(admission.interrupt.map((earlier) => cancelRun(services, earlier)));
      // A run that was there already is left alone: Temporal may have forgotten that it finished.
      if (admission.created) await launchRun(services, { ...request, key, queue });
      return { id: request.id, key };
    }
    if (admission.kind === 'steered') return admission;
    // If the run ends before it can be steered, the session is free on the next pass.
    if (await sendMessage(services, admission.key, { id: request.id, content: request.task })) return admission;
  }
}

async function assertIdFree(services: Services, run: Omit<StoredRun, 'agent'>): Promise<void> {
  try {
    const { kind } = await findWorkflow(services, { ...run, namespace: services.namespace });
    if (kind === 'foreign' && !(await readRunControl(services.database, run.key))) throw idTaken(run.key);
  } catch (error) {
    if (!isServiceFailure(error)) throw error;
  }
}

/**
 * Starts the workflow of a run that has just been stored. If Temporal refuses it, the run is removed again and this
 * throws. If Temporal cannot be reached, the sweeper starts it later.
 */
export async function launchRun(services: Services, run: StoredRun): Promise<void> {
  const refusal = await tryStart(services, run).catch((error: unknown) => {
    if (!isServiceFailure(error)) throw error;
  });
  if (!refusal) return;
  await failStart(services, run.key, refusal);
  await discardRun(services.database, run.key);
  throw refusal;
}

/** Starts the run's workflow unless it has one. Returns the reason if it never can be started. */
export async function tryStart(services: Services, run: StoredRun): Promise<PerdureError | undefined> {
  try {
    if (await startWorkflow(services, run)) return undefined;
  } catch (error) {
    if (grpcCode(error) !== GRPC.invalidArgument) throw error;
    const { cause } = error as Error;
    return new PerdureError('invalid', `Temporal refused to start the run (${messageOf(cause ?? error)}).`, { cause });
  }
  const { kind } = await findWorkflow(services, { ...run, namespace: services.namespace });
  // An open one was started by the sweeper, or by an earlier try. A closed one that never began the run is another's.
  if (kind !== 'foreign' && kind !== 'closed') return undefined;
  return (await readRunControl(services.database, run.key))?.hasBegun ? undefined : idTaken(run.key);
}

export function idTaken(key: string): PerdureError {
  return new PerdureError('conflict', `The id "${key}" belongs to another workflow in Temporal: use a new id.`);
}

/** Ends a run that can have no workflow, so that its readers and the rest of its session do not wait for it. */
export async function failStart(services: Services, key: string, { message }: Error): Promise<void> {
  const reason = 'invalid_start';
  await append(services.database, key, {
    entries: [{ type: 'run.held', name: 'held:start', body: { reason, message } }],
  });
  await finishRun(services, openRunLog(services.database, key), stopFor(reason));
}
