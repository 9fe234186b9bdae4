import { requireAgent, runInfoOf } from '../src/engine/agents.js';
import type { RunContext } from '../src/engine/environment.js';
import { reserveOf } from '../src/engine/model-call/auxiliary-call.js';
import { callModel } from '../src/engine/model-call/model-call.js';
import { prepareStep, stepModels } from '../src/engine/model-call/step-request.js';
import { failedStep, finishedStep, scheduledCallsOf, stepResult } from '../src/engine/reports.js';
import { runQuickReads } from '../src/engine/tool-call/quick-reads.js';
import type { StepState } from '../src/journal/run-state.js';
import type { Limit } from '../src/protocol/budget.js';
import type { StepResult, ThinkInput } from '../src/protocol/control.js';
import { names } from '../src/protocol/journal.js';
/** One step's model call. An answer ends the run in the same write that records it. */
export async function think(context: RunContext, input: ThinkInput): Promise<StepResult> {
  const { run } = context;
  const { state } = run;
  if (state.result) return finishedStep(context, state.result);
  const agent = await requireAgent(context);

  const isNew = !state.steps.has(input.step);
  if (isNew) {
    const outcome = await callModel(context, {
      name: names.step(input.step),
      info: await runInfoOf(run, agent),
      models: stepModels(state, agent),
      allowance: input.allowance,
      streamAs: input.step,
      prepare: (choice, left) => prepareStep(context, agent, { ...input, choice, left }),
    });
    if (outcome.kind === 'limit') return stepResult(run, outcome);
    if (outcome.kind === 'compact_first') return stepResult(run, { kind: 'crowded' });
    if (outcome.kind === 'failed') return failedStep(run, outcome.reason);
    if (state.result) return finishedStep(context, state.result);
  }

  const step = state.steps.get(input.step) as StepState;
  const { stop, calls, proposed, lastReadMessage: heard } = step;
  if (stop?.status === 'exhausted' && !state.refusals.holds(stop.reason as Limit, step)) {
    return stepResult(run, { kind: 'replied', heard });
  }
  if (stop) return stepResult(run, { kind: 'stopped', stop });
  if (!calls.length) return stepResult(run, { kind: proposed ? 'proposed' : 'replied', heard });
  const scheduled = await scheduledCallsOf(context, agent, calls);
  const outcomes = isNew ? await runQuickReads(context, agent, { ...input, calls }) : [];
  return stepResult(run, {
    kind: 'calls',
    calls: scheduled,
    reserve: reserveOf(run, agent, input.allowance),
    outcomes: outcomes.length ? outcomes : undefined,
    heard,
  });
}
