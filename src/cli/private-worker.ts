import type { Agent } from '../agent/agent.js';
import { checkModels, rosterOf } from '../agent/roster.js';
import type { Client } from '../client/index.js';
import type { Budget } from '../protocol/budget.js';
import type { StartOptions } from '../protocol/run.js';
import { loadWorker } from '../worker/start.js';
import { type TerminalLoggerOptions, terminalLogger } from './logger.js';
import { optionsFor, withServices } from './services.js';

export interface StartFlags extends Budget, Pick<StartOptions, 'session' | 'tenant' | 'user' | 'context'> {
  agent?: string;
  permission?: string[];
}

export function startOptionsOf(flags: StartFlags): StartOptions {
  const { session, tenant, user, context, permission, steps, toolCalls, tokens, cost, time } = flags;
  const budget = { steps, toolCalls, tokens, cost, time };
  // Queueing could last forever, behind a run whose terminal has been closed.
  return { session, tenant, user, context, permissions: permission, budget, ifBusy: 'reject' };
}

interface PrivateWorker<Prepared> extends Pick<TerminalLoggerOptions, 'nameOfRun'> {
  agents: Agent[];
  taskQueue: string;
  /** Runs before the worker takes any of the queue's work. */
  prepare?(client: Client): Promise<Prepared>;
}

/** Runs `work` with a client and a worker on that queue, then drains the worker. */
export function withPrivateWorker<Result, Prepared = undefined>(
  { agents, taskQueue, nameOfRun, prepare }: PrivateWorker<Prepared>,
  work: (client: Client, prepared: Prepared) => Promise<Result>,
): Promise<Result> {
  // The worker checks this too, but only after services that may take seconds to start.
  checkModels(rosterOf(agents).values());
  // A terminal has one user, so its runs may use memory without naming one.
  for (const { memory } of rosterOf(agents).values()) if (memory) memory.shared = true;
  const loading = Promise.all([loadWorker(), import('../client/index.js')]);
  return withServices(async (services) => {
    const [{ startWorker }, { connect }] = await loading;
    const options = { ...optionsFor(services), taskQueue };
    const logger = terminalLogger({ modelFailures: false, nameOfRun });
    const client = await connect(options);
    try {
      const prepared = (await prepare?.(client)) as Prepared;
      const worker = await startWorker({ ...options, agents, logger, previews: services.embeddedTemporal });
      return await work(client, prepared).finally(() => worker.stop());
    } finally {
      await client.close();
    }
  });
}
