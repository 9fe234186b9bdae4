import {
  ApplicationFailure,
  ChildWorkflowFailure,
  type ChildWorkflowOptions,
  executeChild,
} from '@temporalio/workflow';
import {
  type Report,
  RUN_FAILURE,
  type Start,
  WORKFLOW_TASK_TIMEOUT_MS,
  WORKFLOW_TYPE,
} from '../src/protocol/control.js';

export type ChildReport = Report & { workedMs?: number; preview?: unknown };

/** Runs an agent as a child workflow. A run that fails gives its report too; one that is cancelled throws. */
export async function executeAgent(start: Start, options: ChildWorkflowOptions): Promise<ChildReport> {
  try {
    return await executeChild(WORKFLOW_TYPE, {
      ...options,
      args: [start],
      staticSummary: start.agent,
      workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT_MS,
      parentClosePolicy: 'REQUEST_CANCEL',
    });
  } catch (error) {
    const cause = error instanceof ChildWorkflowFailure ? error.cause : undefined;
    if (cause instanceof ApplicationFailure && cause.type === RUN_FAILURE) return cause.details?.[0] as ChildReport;
    throw error;
  }
}
