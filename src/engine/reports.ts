// What activities tell the workflow. Temporal stores all of it, so it has no content, apart from opt-in previews.

import type { Agent } from '../agent/agent.js';
import { BUILT_IN, handoffTool } from '../agent/built-in-names.js';
import { renderPlan } from '../context/prompts.js';
import type { CallState } from '../journal/run-state.js';
import { excerpt, textOf } from '../protocol/content.js';
import type { CallDone, LoopSettings, Report, ScheduledCall, StepResult } from '../protocol/control.js';
import { stepOf } from '../protocol/ids.js';
import { offeredTools } from '../protocol/journal.js';
import type { PlanStep, Reason, RunResult } from '../protocol/run.js';
import { stopFor } from '../protocol/stop.js';
import type { ActiveRun } from './active-run.js';
import { requireDeployedAgent } from './agents.js';
import type { Environment, RunContext } from './environment.js';
import { toolsFor } from './toolbox.js';
import { workspaceFor } from './workspace.js';

const PREVIEW_LENGTH = 80;
/** Well under Temporal's limit on a payload. */
const MAX_INLINE_BYTES = 1_500_000;

function previewOf({ previews }: Environment, text: () => string): string | undefined {
  return previews ? excerpt(text(), PREVIEW_LENGTH) : undefined;
}

export function loopSettingsOf({ environment, run }: RunContext, agent: Agent): LoopSettings {
  const { parent, task } = run.state.request;
  return {
    agent: agent.name,
    // Only its parent could give a sub-agent more budget, so it does not wait for that.
    onLimit: parent && agent.onLimit === 'pause' ? 'answer' : agent.onLimit,
    loopGuard: agent.loopGuard,
    local: agent.local,
    onWaiting: Boolean(agent.onWaiting ?? environment.agents.get(parent?.rootAgent ?? '')?.onWaiting),
    onFinish: Boolean(agent.onFinish),
    stepsPerHistory: environment.stepsPerHistory,
    indexed: environment.indexed,
    preview: previewOf(environment, () => textOf(task)),
  };
}

/** A run that was started inline, through Temporal, returns its whole result that way too. */
export function reportOf(result: RunResult, inline = false): Report {
  const { status, reason, usage } = result;
  if (!inline) return { status, reason, usage };
  if (Buffer.byteLength(JSON.stringify(result)) <= MAX_INLINE_BYTES) return result;
  const message = 'The result is too large to pass through Temporal: read it with the Perdure client.';
  return { status: 'failed', reason: 'too_large', message, usage };
}

type OmitFromEach<Union, Key extends PropertyKey> = Union extends unknown ? Omit<Union, Key> : never;

export function stepResult(run: ActiveRun, result: OmitFromEach<StepResult, 'tally'>): StepResult {
  return { ...result, tally: run.usageTotals };
}

export function failedStep(run: ActiveRun, reason: Reason): StepResult {
  return stepResult(run, { kind: 'stopped', stop: stopFor(reason) });
}

export function finishedStep({ environment, run }: RunContext, result: RunResult): StepResult {
  const report = reportOf(result, run.state.request.inline);
  return stepResult(run, { kind: 'finished', report, preview: previewOf(environment, () => run.state.lastText) });
}

/** What the workflow needs to know to budget and schedule a step's calls. */
export async function scheduledCallsOf(
  context: RunContext,
  agent: Agent,
  calls: CallState[],
): Promise<ScheduledCall[]> {
  const { environment } = context;
  const tools = await toolsFor(context, agent, calls);
  return calls.map(({ id, tool: name, arguments: args, setup, result }) => {
    const tool = tools.find((each) => each.name === name);
    return {
      id,
      // A tool name that the model made up is content, which must stay out of Temporal's history.
      tool: offeredTools(setup).some((each) => each.name === name) ? name : '(unknown tool)',
      maxCalls: tool?.maxCalls,
      wasRefused: result?.limit === 'toolCalls' || undefined,
      quick: (tool && environment.toolSpeeds.isQuick(agent, tool)) || undefined,
      serial: workspaceFor(context, tool) && true,
      concurrency: tool?.delegation?.concurrency,
      preview: previewOf(environment, () => args),
    };
  });
}

/** For a call that has its result. */
export async function callDone(context: RunContext, call: CallState): Promise<CallDone> {
  const { environment, run } = context;
  const { status, signature, writesSoFar, limit, usage, excerpt, seq } = call.result as NonNullable<
    CallState['result']
  >;
  const { plan, handoffs, refusals } = run.state;
  const nextAgent = status === 'ok' && handoffs.get(stepOf(call.id));
  const isHandoff = nextAgent && call.tool === handoffTool(nextAgent);
  const isPlanning = call.tool === BUILT_IN.writePlan || call.tool === BUILT_IN.updatePlan;
  return {
    kind: 'done',
    failed: status === 'ok' ? undefined : status,
    // A new write may have changed what other calls return, so the loop guard must not count repeats across it.
    signature: writesSoFar ? `${signature}.${writesSoFar}` : signature,
    tally: run.usageTotals,
    limit: limit === 'cost' && !refusals.holds(limit, { seq }) ? undefined : limit,
    waited: call.waits.approval || call.waits.result ? true : undefined,
    child: call.started?.child ? { steps: usage.steps ?? 0, toolCalls: (usage.toolCalls ?? 1) - 1 } : undefined,
    handoff: isHandoff ? loopSettingsOf(context, await requireDeployedAgent(context, nextAgent)) : undefined,
    plan: isPlanning && plan ? outline(plan, environment.previews) : undefined,
    preview: previewOf(environment, () => excerpt),
  };
}

function outline(plan: PlanStep[], previews: boolean): string {
  if (!previews) return plan.map(({ number, state }) => `${number}. ${state}`).join('\n');
  return renderPlan(
    plan.map(({ number, state, description }) => ({
      number,
      state,
      description: description.slice(0, PREVIEW_LENGTH),
    })),
  );
}
