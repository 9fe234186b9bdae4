import { CancellationScope } from '@temporalio/workflow';
import type { CallOutcome } from '../src/protocol/control.js';
import type { Budget } from './budget.js';
import { executeAgent } from './child.js';

/** Runs a sub-agent's workflow to its end. How it ended is read from its journal, since a failure is an observation. */
export async function runSubagent(
  budget: Budget,
  { key, agent }: Extract<CallOutcome, { kind: 'delegated' }>,
): Promise<void> {
  const timeAtStart = budget.used('time');
  try {
    const { workedMs = 0 } = await executeAgent(
      { agent, storedIn: 'postgres' },
      { workflowId: key, cancellationType: 'TRY_CANCEL' },
    );
    budget.workedUntil(timeAtStart + workedMs);
  } catch (error) {
    if (CancellationScope.current().consideredCancelled) throw error;
  }
}
