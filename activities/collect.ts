import type { CallDone } from '../src/protocol/control.js';
import { childOf } from '../src/protocol/ids.js';
import { type Draft, names } from '../src/protocol/journal.js';
import type { CallStatus, RunResult, Stop } from '../src/protocol/run.js';
import { type CallResult, resultDraft } from '../src/store/call-result.js';
import { readEntry } from '../src/store/journal.js';
import { reconcile } from '../src/store/reconcile.js';
import type { CallState } from '../src/store/run-state.js';
import { doneOutcome } from './calls/outcome.js';
import { resultOf } from './calls/output.js';
import type { ActiveRun } from './shared/active-run.js';
import { declaredTool } from './shared/agents.js';
import type { Environment } from './shared/environment.js';
import { halted, retryLater } from './shared/failures.js';

const LOOK_AGAIN_MS = 1000;

const CALL_STATUS: Record<Stop['status'], CallStatus> = {
  exhausted: 'budget_exceeded',
  stuck: 'tool_error',
  gave_up: 'tool_error',
  cancelled: 'cancelled',
  failed: 'tool_execution_exception',
};

/** Makes a sub-agent's ending the result of the call that started it, and adds its usage to this run's. */
export async function collect(environment: Environment, run: ActiveRun, { id }: { id: string }): Promise<CallDone> {
  const child = childOf(run.key, id);
  // If its workflow was terminated, nothing has ended the run yet.
  await reconcile(environment, child);
  const ended = await readEntry<'run.finished'>(environment.database, child, names.end);
  if (!ended) throw retryLater('the sub-agent has not ended', LOOK_AGAIN_MS);

  if (!run.state.calls.has(id)) await run.log.refresh();
  const call = run.state.calls.get(id) as CallState;
  const { result } = ended.body;
  const draft = (): Draft => resultDraft(call, { ...observationOf(environment, call, result), usage: result.usage });
  await run.log.write(() => (call.result ? undefined : { drafts: [draft()] }));
  if (!call.result) throw halted();
  return doneOutcome(environment, run, call);
}

function observationOf(environment: Environment, call: CallState, result: RunResult): CallResult {
  const tool = declaredTool(environment, call);
  if (result.status === 'completed') return resultOf(call, result.answer, tool);
  const status = CALL_STATUS[result.status];
  const message = `The sub-agent ended as ${result.status}. ${result.message}`;
  return { ...resultOf(call, { error: status, message, partial: result.partial }, tool), status };
}
