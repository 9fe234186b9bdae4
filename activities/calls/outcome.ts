import { BUILT_IN, handoffTool } from '../../src/agent/built-in-names.js';
import { renderPlan } from '../../src/context/prompts.js';
import type { CallDone } from '../../src/protocol/control.js';
import { stepOf } from '../../src/protocol/ids.js';
import type { PlanStep } from '../../src/protocol/run.js';
import type { CallState } from '../../src/store/run-state.js';
import type { ActiveRun } from '../shared/active-run.js';
import { agentOf, previewOf, settingsOf } from '../shared/agents.js';
import type { Environment } from '../shared/environment.js';

/** What the workflow is told of a call that has its result. */
export async function doneOutcome(environment: Environment, run: ActiveRun, call: CallState): Promise<CallDone> {
  const { status, signature, limit, usage, excerpt } = call.result as NonNullable<CallState['result']>;
  const { plan, handoffs } = run.state;
  const heir = status === 'ok' && handoffs.get(stepOf(call.id));
  const isPlanning = call.tool === BUILT_IN.writePlan || call.tool === BUILT_IN.updatePlan;
  return {
    kind: 'done',
    failed: status === 'ok' ? undefined : status,
    signature,
    tally: run.tally,
    limit,
    waited: call.waits.approval || call.waits.result ? true : undefined,
    child: call.started?.child ? { steps: usage.steps ?? 0, toolCalls: (usage.toolCalls ?? 1) - 1 } : undefined,
    handoff:
      heir && call.tool === handoffTool(heir)
        ? settingsOf(environment, run, await agentOf(environment, run, heir))
        : undefined,
    plan: isPlanning && plan ? outline(plan, environment.previews) : undefined,
    preview: previewOf(environment, () => excerpt),
  };
}

function outline(plan: PlanStep[], previews: boolean): string {
  if (!previews) return plan.map(({ number, state }) => `${number}. ${state}`).join('\n');
  return renderPlan(
    plan.map(({ number, state, description }) => ({ number, state, description: description.slice(0, 80) })),
  );
}
