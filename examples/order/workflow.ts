// Your own deterministic workflow: fixed steps, with an agent as one of them.
import { CancellationScope, proxyActivities } from '@temporalio/workflow';
import { runAgent } from 'perdure/workflow';
import type * as activities from './activities.js';
import type { screener } from './agent.js';

const { reserveStock, releaseStock, ship } = proxyActivities<typeof activities>({ startToCloseTimeout: '1m' });

export async function fulfilOrder(order: activities.Order, agentQueue: string): Promise<string> {
  const reservation = await reserveStock(order);
  try {
    const { answer } = await runAgent<typeof screener>('screener', JSON.stringify(order), { taskQueue: agentQueue });
    if (!answer?.ship) return await releaseStock(reservation);
  } catch (error) {
    // By now a cancel has reached the agent, and it has stopped.
    await CancellationScope.nonCancellable(() => releaseStock(reservation));
    throw error;
  }
  return ship(reservation);
}
