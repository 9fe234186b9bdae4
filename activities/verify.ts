import type { Agent, Verdict, VerifyRun } from '../src/agent/agent.js';
import { describeError } from '../src/agent/dispatch.js';
import { isToolError } from '../src/agent/tool.js';
import { simplify } from '../src/protocol/content.js';
import type { StepInput, Thought } from '../src/protocol/control.js';
import type { Draft } from '../src/protocol/journal.js';
import { endingDrafts, writeEnding } from '../src/store/finish.js';
import type { StepState } from '../src/store/run-state.js';
import type { Within } from './built-in/built-in.js';
import type { ActiveRun } from './shared/active-run.js';
import { agentOf, failRun, infoOf } from './shared/agents.js';
import { prepareAside, reserveOf } from './shared/aside.js';
import type { Environment } from './shared/environment.js';
import { backoff, halted, retryLater } from './shared/failures.js';
import { callModel, type JobOutcome, type Prepared } from './shared/model-call.js';
import { checkedDraft, isLastWord, readAnswer } from './shared/step-record.js';
import { finishedThought, thoughtOf } from './shared/thought.js';
import { untilAborted } from './shared/timing.js';

const ATTEMPTS = 3;
const TIMEOUT_MS = 30 * 60_000;

/** Puts a step's answer to the agent's `verify`, and ends the run or sends the feedback to the model. */
export async function verify(environment: Environment, run: ActiveRun, input: StepInput): Promise<Thought> {
  const { state, log } = run;
  await log.refresh();
  const step = state.steps.get(input.step) as StepState;
  const agent = await agentOf(environment, run);

  if (!step.checked && !state.result) {
    const reading = await readAnswer(agent, state.lastText);
    const judged =
      reading.kind === 'answer'
        ? await judge({ environment, run }, agent, { ...input, answer: reading.answer })
        : reading;
    if (judged.kind === 'limit') return thoughtOf(run, judged);
    if (judged.kind === 'failed') {
      return thoughtOf(run, { kind: 'stopped', stop: { status: 'failed', reason: judged.reason } });
    }
    await writeEnding(environment, log, () => {
      if (step.checked) return undefined;
      const drafts = [checkedDraft(input.step, { feedback: judged.feedback, byVerify: true })];
      const isAccepted = reading.kind === 'answer' && judged.feedback === undefined && isLastWord(state, step.saw);
      return {
        drafts: isAccepted ? endingDrafts(state, { status: 'completed', answer: reading.stored }, drafts) : drafts,
      };
    });
  }

  if (state.result) return finishedThought(environment, run, state.result);
  if (!step.checked) throw halted();
  const isOutOfRounds = state.refusedAnswers.length >= agent.verifyRounds && input.step === state.lastStep;
  return thoughtOf(
    run,
    isOutOfRounds ? { kind: 'stopped', stop: { status: 'failed', reason: 'unverified' } } : { kind: 'replied' },
  );
}

type Unfinished = Extract<JobOutcome, { kind: 'limit' | 'failed' }>;

async function judge(
  within: Within,
  agent: Agent,
  input: StepInput & { answer: unknown },
): Promise<Unfinished | { kind: 'judged'; feedback?: string }> {
  const { environment, run } = within;
  const info = await infoOf(run, agent);
  // What stops a critic's call must stop the check too, even if the user's code catches it.
  let stopped: Unfinished | Error | undefined;
  let count = 0;
  const generate: VerifyRun['generate'] = async ({ model, instructions, input: text }) => {
    const name = `critique:${input.step}:${count++}`;
    const { allowance } = input;
    const prepare = (): Prepared =>
      prepareAside({ name, purpose: 'critique', instructions, input: text, reserve: reserveOf(run, agent, allowance) });
    const job = { name, info, models: model ? [model] : agent.models, allowance, prepare };
    const outcome = await callModel(environment, run, job).catch((error: Error) => error);
    if (outcome instanceof Error || outcome.kind === 'limit' || outcome.kind === 'failed') stopped ??= outcome;
    const { reply } = run.state.job(name);
    if (reply?.finish === 'stop' && reply.text.trim()) return reply.text;
    throw new Error('The critic gave no complete reply.');
  };

  const verifying = (async () =>
    agent.verify?.(input.answer, { ...info, task: simplify(run.state.request.task), generate }))();
  const result = await untilAborted(verifying, AbortSignal.timeout(TIMEOUT_MS))
    .then(feedbackOf)
    .then(
      (feedback) => ({ feedback }),
      (error: unknown) => (isToolError(error) ? { feedback: error.message } : { error }),
    );
  if (stopped instanceof Error) throw stopped;
  if (stopped) return stopped;
  if ('feedback' in result) return { kind: 'judged', ...result };

  environment.logger.error({ run: run.key, err: result.error }, 'The verify function failed.');
  throw await recordFault(run, input.step, `The agent's verify failed: ${describeError(result.error)}`);
}

function feedbackOf(verdict: Verdict): string | undefined {
  if (verdict === true || verdict === undefined) return undefined;
  if (verdict === false || typeof verdict === 'string') return verdict || 'it did not pass a check.';
  throw new TypeError('It must return true or nothing to accept an answer, or a string of feedback to refuse it.');
}

/** Faults are counted in the journal, since Temporal's count of attempts includes kills. */
async function recordFault(run: ActiveRun, step: number, message: string): Promise<Error> {
  for (let fault = 1; fault < ATTEMPTS; fault++) {
    const drafts: Draft[] = [
      { type: 'run.held', name: `verify:${step}:${fault}`, body: { reason: 'agent_error', message } },
    ];
    if ((await run.log.write(() => ({ drafts })))?.written) return retryLater('agent_error', backoff(fault));
  }
  return failRun(run, 'agent_error', message);
}
