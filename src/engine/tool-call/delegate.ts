import { tighterLimits } from '../../protocol/budget.js';
import { textParts } from '../../protocol/content.js';
import type { CallOutcome } from '../../protocol/control.js';
import { childOf } from '../../protocol/ids.js';
import type { Bodies, RunRequest } from '../../protocol/journal.js';
import { createRun } from '../../store/create-run.js';
import { guardOwnersOf } from '../guards/host.js';
import { unreservedBudget } from '../unreserved.js';
import type { CallContext, Changed } from './context.js';
import type { Decision } from './decide.js';
import { startEntry } from './execute.js';

/** Records that the call goes to a sub-agent, with the part of the budget that it may spend. */
export function recordDelegation(
  context: CallContext,
  { call, delegation }: Extract<Decision, { kind: 'delegate' }>,
): Promise<Changed> {
  const start = startEntry(call);
  const { state } = context.run;
  const child = childOf(state.request.id, context.call.id);
  const { share: { cost, ...others } = {}, until } = context.input;
  const remaining = tighterLimits(others, {
    // The workflow set the share aside before the call's guards spent any of it.
    cost: cost && Math.max(0, cost - context.call.charged),
    // After a crash or a reset, only `until` takes account of all the time that the run has worked.
    time: until && Math.max(0, Math.floor(until - Date.now())),
  });
  return context.writeLatest(() => {
    const available = tighterLimits(unreservedBudget(state, state.limits ?? {}, {}), remaining);
    const share = tighterLimits({ ...delegation.agent.budget, ...delegation.budget }, available);
    return [{ ...start, body: { ...start.body, child, share } }];
  });
}

/**
 * Stores the sub-agent's run, if it is not stored yet, for the workflow to start. It gains no permission that its
 * parent lacks.
 */
export async function createSubagentRun(
  { environment, run, call }: CallContext,
  started: Bodies['call.started'],
): Promise<CallOutcome> {
  const { tenant, user, permissions, context, parent, id, nonce, priority, batch } = run.state.request;
  const { share = {}, tool: agent, input } = started;
  const request: RunRequest = {
    id: childOf(id, call.id),
    nonce,
    agent,
    task: textParts((input as { task: string }).task),
    tenant,
    user,
    permissions,
    context,
    budget: share,
    priority,
    batch,
    caller: run.state.span?.ids,
    parent: {
      key: run.key,
      root: parent?.root ?? run.key,
      rootAgent: parent?.rootAgent ?? call.setup.agent,
      depth: (parent?.depth ?? 0) + 1,
      share,
      guardedBy: guardOwnersOf({ environment, run }),
    },
  };
  const key = childOf(run.key, call.id);
  await createRun(environment.database, {
    request,
    key,
    origin: run.key,
    queue: environment.taskQueue,
    namespace: environment.namespace,
  });
  return { kind: 'delegated', key, agent, share };
}
