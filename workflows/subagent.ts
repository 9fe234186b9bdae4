import { CancellationScope, executeChild } from '@temporalio/workflow';
import { type CallOutcome, type Start, WORKFLOW_TASK_TIMEOUT_MS, WORKFLOW_TYPE } from '../src/protocol/control.js';
import type { Budget } from './budget.js';

/** Runs a sub-agent's workflow to its end. How it ended is read from its journal, since a failure is an observation. */
export async function runSubagent(
  budget: Budget,
  { key, agent }: Extract<CallOutcome, { kind: 'delegated' }>,
): Promise<void> {
  const timeAtStart = budget.used('time');
  try {
    const { workedMs = 0 } = (await executeChild(WORKFLOW_TYPE, {
      workflowId: key,
      args: [{ agent, stored: true } satisfies Start],
      staticSummary: agent,
      workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT_MS,
      parentClosePolicy: 'REQUEST_CANCEL',
      cancellationType: 'TRY_CANCEL',
    })) as { workedMs?: number };
    budget.workedUntil(timeAtStart + workedMs);
  } catch (error) {
    if (CancellationScope.current().consideredCancelled) throw error;
  }
}
