const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

// Signals belong to the process, so its workers share one handler.
const stops = new Set<() => Promise<void>>();

async function drainThenDie(signal: NodeJS.Signals): Promise<void> {
  // An application that listens for the signal decides for itself when to stop its workers.
  if (process.listenerCount(signal) > 1) return;
  // A second signal then ends the process at once.
  unlisten();
  await Promise.allSettled([...stops].map((stop) => stop()));
  process.exit();
}

function unlisten(): void {
  for (const signal of SIGNALS) process.off(signal, drainThenDie);
}

/** Makes SIGTERM and SIGINT drain the worker before the process ends. Gives the function that undoes this. */
export function drainOnSignal(stop: () => Promise<void>): () => void {
  // First in line, so that it still counts an application's `once` listener.
  if (!stops.size) for (const signal of SIGNALS) process.prependListener(signal, drainThenDie);
  stops.add(stop);
  return () => {
    stops.delete(stop);
    if (!stops.size) unlisten();
  };
}
