// The activities, and what they all share: loading the run, heartbeats, and handling unexpected errors.

import { ApplicationFailure, Context } from '@temporalio/activity';
import type { Environment, RunContext } from '../src/engine/environment.js';
import { cutOff, retryLater, shuttingDown } from '../src/engine/failures.js';
import { requireGuardOwners } from '../src/engine/guards/host.js';
import { reportUnexpected } from '../src/engine/held-up.js';
import { runToolCall } from '../src/engine/tool-call/tool-call.js';
import type { Activities, JournalPosition } from '../src/protocol/control.js';
import { LOCAL_ACT_PREFIX } from '../src/protocol/control.js';
import { close } from './close.js';
import { collect } from './collect.js';
import { condense } from './condense.js';
import { finish } from './finish.js';
import { notify } from './notify.js';
import { open } from './open.js';
import { reachLimit } from './reach-limit.js';
import { think } from './think.js';
import { withLocalTimeLimit } from './time-limit.js';
import { verify } from './verify.js';

type Activity<Input, Output> = (input: Input) => Promise<Output>;

/** How long before another worker is offered an activity that this one does not know. */
const UNKNOWN_ACTIVITY_RETRY_MS = 1000;

/**
 * Keeps `inFlight` filled with the regular activities that are running, so that the worker can send their heartbeats.
 */
export function createActivities(
  environment: Environment,
  inFlight: Set<Context>,
): Activities & { default: Activities['act'] } {
  const { runs, claims, lease, logger, database } = environment;

  /** For an activity that may have no stored run to load. */
  function withKey<Input, Output>(
    activity: (environment: Environment, key: string, input: Input) => Promise<Output>,
  ): Activity<Input, Output> {
    return async (input) => {
      const context = Context.current();
      const { isLocal, attempt, activityId, activityType, workflowExecution } = context.info;
      const key = workflowExecution?.workflowId as string;
      // A chain of local activities would keep a stopping worker busy to the end of the run.
      if (isLocal && claims.draining) throw shuttingDown();
      // A hook's attempts are limited, so it waits here instead.
      if (lease.hasLapsed && activityType !== 'notify') throw cutOff(attempt);
      if (!isLocal) inFlight.add(context);
      try {
        const running = activity(environment, key, input);
        // Other workers take a regular activity away from a worker that is cut off, but cannot see a local one.
        return await (isLocal ? lease.unlessLapsed(running) : running);
      } catch (error) {
        if (error instanceof ApplicationFailure) throw error;
        logger.error({ run: key, err: error }, `The ${activityType} activity failed.`);
        runs.forget(key);
        const id = `error:${workflowExecution?.runId}:${activityId}`;
        throw await reportUnexpected(database, key, { error, id, attempt, mayFailRun: activityType !== 'finish' });
      } finally {
        inFlight.delete(context);
        runs.recount(key);
      }
    };
  }

  /**
   * Loads the run at least up to the journal position that the workflow knows of, and adds the new position to the
   * activity's result.
   */
  function withRun<Input, Output>(
    activity: (context: RunContext, input: Input) => Promise<Output>,
    { isClosing = false } = {},
  ): Activity<Input & JournalPosition, Output & JournalPosition> {
    return withKey(async (_environment, key, input) => {
      const run = await runs.get(key);
      if (input.seq === undefined || run.log.seq < input.seq) await run.log.refresh();
      const context = { environment, run };
      await requireGuardOwners(context);
      return { ...(await activity(context, withLocalTimeLimit(input, run, isClosing))), seq: run.log.seq };
    });
  }

  const act = withRun(runToolCall);
  return {
    open: withKey(open),
    think: withRun(think),
    act,
    collect: withRun(collect),
    condense: withRun(condense),
    verify: withRun(verify),
    reachLimit: withRun(reachLimit),
    close: withRun(close, { isClosing: true }),
    finish: withKey(finish),
    notify: withRun(notify),
    // Temporal calls this for any other name: a local `act`, which is named after its tool, or a later release's activity.
    async default(input) {
      const { activityType } = Context.current().info;
      if (activityType.startsWith(LOCAL_ACT_PREFIX)) return act(input);
      logger.warn(`This worker does not know the activity "${activityType}", so it is left for a newer worker.`);
      throw retryLater('this worker does not know the activity', UNKNOWN_ACTIVITY_RETRY_MS);
    },
  };
}
