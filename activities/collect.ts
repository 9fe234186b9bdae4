import { declaredTool } from '../src/engine/agents.js';
import type { Environment, RunContext } from '../src/engine/environment.js';
import { halted, retryLater } from '../src/engine/failures.js';
import { guardResult } from '../src/engine/guards/results.js';
import { callDone } from '../src/engine/reports.js';
import { resultOfOutput, storeOutput } from '../src/engine/tool-call/results.js';
import { runUserCode } from '../src/engine/user-code.js';
import { changesBySubagent } from '../src/engine/workspace.js';
import type { CallResult } from '../src/journal/call-result.js';
import { resultEntry } from '../src/journal/call-result.js';
import type { CallState } from '../src/journal/run-state.js';
import type { CallDone } from '../src/protocol/control.js';
import { childOf } from '../src/protocol/ids.js';
import { names } from '../src/protocol/journal.js';
import type { CallStatus, RunResult, Stop } from '../src/protocol/run.js';
import { readEntry } from '../src/store/journal.js';
import { reconcile } from '../src/temporal/reconcile.js';

const RECHECK_MS = 1000;

const CALL_STATUS: Record<Stop['status'], CallStatus> = {
  exhausted: 'budget_exceeded',
  stuck: 'tool_error',
  gave_up: 'tool_error',
  cancelled: 'cancelled',
  failed: 'tool_execution_exception',
};

/** Makes a sub-agent's ending the result of the call that started it, and adds its usage to this run's. */
export async function collect(context: RunContext, { id }: { id: string }): Promise<CallDone> {
  const { environment, run } = context;
  const child = childOf(run.key, id);
  // If its workflow was terminated, nothing has ended the run yet.
  await reconcile(environment, child);
  const ended = await readEntry<'run.finished'>(environment.database, child, names.end);
  if (!ended) throw retryLater('the sub-agent has not ended', RECHECK_MS);

  const call = run.state.calls.get(id) as CallState;
  const { result } = ended.body;
  if (!call.result) {
    const files = await changesBySubagent(context, child);
    const raw = { ...resultOfSubagent(environment, call, result), usage: result.usage };
    const guarded = await runUserCode(context, { section: 'collect', id }, () =>
      guardResult({ ...context, call }, raw, { tool: declaredTool(environment, call) }),
    );
    const recorded = { ...guarded.result, files, unknownOutcomes: result.unknownOutcomes };
    const entries = [...guarded.entries, resultEntry(call, recorded, run.clock.now())];
    await run.log.write(() => (call.result ? undefined : { entries }));
  }
  if (!call.result) throw halted();
  return callDone(context, call);
}

function resultOfSubagent(environment: Environment, call: CallState, result: RunResult): CallResult {
  const tool = declaredTool(environment, call);
  if (result.status === 'completed') return resultOfOutput(call, result.answer, tool);
  const status = result.reason === 'blocked' ? 'blocked' : CALL_STATUS[result.status];
  const message = `The sub-agent ended as ${result.status}. ${result.message}`;
  return { ...storeOutput(call, { error: status, message, partial: result.partial }, tool), status };
}
