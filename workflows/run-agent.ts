// `perdure/workflow`: for users' own workflows.
import { ApplicationFailure, ChildWorkflowFailure, executeChild, uuid4, workflowInfo } from '@temporalio/workflow';
import type { Content } from '../src/protocol/content.js';
import {
  DEFAULT_TASK_QUEUE,
  type InlineStart,
  RUN_FAILURE,
  WORKFLOW_TASK_TIMEOUT_MS,
  WORKFLOW_TYPE,
} from '../src/protocol/control.js';
import { keyOf } from '../src/protocol/ids.js';
import type { AnswerOf, RunResult, StartOptions } from '../src/protocol/run.js';

export type { RunResult };

export interface RunAgentOptions extends StartOptions {
  /** The queue of the Perdure workers. Default: `perdure`. */
  taskQueue?: string;
}

/**
 * Runs an agent as a child workflow, and gives its result however it ends. Cancelling the caller cancels the agent,
 * waits for it to stop, and throws. The task and the result pass through Temporal's history.
 */
export async function runAgent<Agent = unknown>(
  name: string,
  task: Content,
  options: RunAgentOptions = {},
): Promise<RunResult<AnswerOf<Agent>>> {
  const {
    id = `${workflowInfo().workflowId.replace(/[/~]/g, '-').slice(0, 100)}-${uuid4().slice(0, 13)}`,
    taskQueue = DEFAULT_TASK_QUEUE,
    ...rest
  } = options;
  try {
    const { workedMs: _workedMs, ...result } = await executeChild<
      (start: InlineStart) => Promise<RunResult & { workedMs?: number }>
    >(WORKFLOW_TYPE, {
      workflowId: keyOf({ tenant: rest.tenant, id }),
      taskQueue,
      args: [{ agent: name, task, ...rest }],
      staticSummary: name,
      workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT_MS,
      parentClosePolicy: 'REQUEST_CANCEL',
    });
    return result as RunResult<AnswerOf<Agent>>;
  } catch (error) {
    const cause = error instanceof ChildWorkflowFailure ? error.cause : undefined;
    if (cause instanceof ApplicationFailure && cause.type === RUN_FAILURE)
      return cause.details?.[0] as RunResult<AnswerOf<Agent>>;
    throw error;
  }
}
