import { setMaxListeners } from 'node:events';
import type { Trial } from './result.js';
import { type Arena, type Planned, runTrial, salvageTrial } from './trial.js';

/** Runs the trials in order, so many at once, until they are done or the eval must stop. */
export async function runAll(
  arena: Arena & { signal: AbortSignal },
  plan: Planned[],
  stopWorker: () => Promise<void>,
): Promise<Trial[]> {
  const { concurrency, onProgress } = arena.settings;
  const failed = new AbortController();
  const signal = AbortSignal.any([arena.signal, failed.signal]);
  setMaxListeners(0, signal);
  const done = new Map<Planned, Trial>();
  const queue = plan.values();
  const lane = async (): Promise<void> => {
    for (const planned of queue) {
      if (signal.aborted) return;
      const trial = await runTrial({ ...arena, signal }, planned);
      done.set(planned, trial);
      onProgress?.({ done: done.size, total: plan.length, trial });
    }
  };
  const stopOnFailure = (error: unknown): void => {
    if (!signal.aborted) failed.abort(error);
  };
  onProgress?.({ done: 0, total: plan.length });
  await Promise.all(Array.from({ length: concurrency }, () => lane().catch(stopOnFailure)));
  failed.signal.throwIfAborted();

  // Calls that are in flight have been paid for, so they are recorded and counted.
  await stopWorker();
  const results: Trial[] = [];
  for (const planned of plan) results.push(done.get(planned) ?? (await salvageTrial(arena, planned)));
  return results;
}
