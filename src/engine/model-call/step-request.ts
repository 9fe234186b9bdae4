// Builds the request for a step.
import type { Agent } from '../../agent/agent.js';
import { BUILT_IN } from '../../agent/built-in-names.js';
import { closingReserve, fitCall, subtractSpend } from '../../context/allowance.js';
import { omissionOfOldImages, omit, unopenedFileNotes } from '../../context/omissions.js';
import { CONTINUE_NOTE, warningNote } from '../../context/prompts.js';
import { sizeOfSetup } from '../../context/size.js';
import type { RunState } from '../../journal/run-state.js';
import type { Spend, ThinkInput } from '../../protocol/control.js';
import type { NewEntry, Omission, RequestedCall, Setup } from '../../protocol/journal.js';
import type { Message, Model, ToolChoice } from '../../protocol/model.js';
import type { ActiveRun } from '../active-run.js';
import type { RunContext } from '../environment.js';
import { quickReadStarts } from '../tool-call/quick-reads.js';
import { needsReserve } from './auxiliary-call.js';
import type { PreparedRequest, Unprepared } from './model-call.js';
import {
  canCompact,
  compactionFor,
  compactionJobName,
  omissionToAfford,
  type UpcomingStep,
} from './step-compaction.js';
import { recordStep } from './step-reply.js';
import { type EnforcedAnswer, enforceAnswer } from './typed-answer.js';

type StepRequestInput = ThinkInput &
  UpcomingStep & {
    /** What a quota has left, once it has refused the whole request. */
    quotaLeft?: Spend;
  };

export function prepareStep(context: RunContext, agent: Agent, input: StepRequestInput): PreparedRequest | Unprepared {
  const { run } = context;
  const { transcript, state, log } = run;
  const { step, choice, warnings = [], condensed, allowance, freeCalls, left, quotaLeft } = input;
  const { adjustment } = choice;
  const isPaused = transcript.pausedAt !== undefined;
  const saw = transcript.pausedAt ?? log.seq;
  const { history } = transcript;

  const notes = isPaused ? [] : [...warnings.map(warningNote), ...(adjustment.note ? [adjustment.note] : [])];
  let whole = transcript.messagesAt(saw, notes);
  if (!isPaused && whole.at(-1)?.role === 'assistant') {
    notes.push(CONTINUE_NOTE);
    whole = transcript.messagesAt(saw, notes);
  }

  // Old images are dropped before any text. The reply's token count will show whether that made enough room.
  const isCrowded = isCompactionDue(run, agent, input);
  const oldImages = omissionOfOldImages(whole, history, isCrowded);
  if (isCrowded && (adjustment.compact || !oldImages)) return { kind: 'compact_first' };
  if (!condensed && transcript.unsummarized.length > 0) return { kind: 'compact_first' };
  // An omission is permanent, while a quota renews and a run that pauses lets a person raise its budget.
  const forBudget = omissionToAfford(run, input, { messages: whole, keepsSeen: agent.onLimit === 'pause' });
  const forQuota = ({ tokens, cost }: Spend): Omission | undefined => {
    const least = { tokens: Math.min(tokens, left.tokens), cost: Math.min(cost, left.cost) };
    return omissionToAfford(run, { ...input, left: least }, { messages: whole, keepsSeen: true });
  };
  const toAfford = quotaLeft ? forQuota(quotaLeft) : forBudget;
  const omissions = [oldImages, toAfford, adjustment.omit].filter((each) => each !== undefined);
  const { messages, omitted } = transcript.applyOmissions(whole, omissions);

  const { instructions, tools, output } = state.setup as Setup;
  const toolChoice = toolChoiceOf(state, agent, step);
  const isRetry = adjustment.note !== undefined;
  // Until a plan is approved, every other call is refused with the reason, so such a call does not make the reply
  // invalid.
  const refusesOtherCalls = Boolean(agent.planning?.approval) && mustPlan(state, agent);
  const isNarrowed = adjustment.narrow || (refusesOtherCalls && (isRetry || skippedPlan(state)));
  const otherTools = (isNarrowed && onlyTheTool(state, toolChoice)) || enforceAnswer(state, step, choice);
  const request = {
    instructions,
    messages,
    output,
    tools: otherTools?.tools ?? tools,
    toolChoice: otherTools?.toolChoice ?? toolChoice,
  };
  const size = transcript.sizeOf(messages, choice, omissions);
  if (otherTools) size.bound += sizeOfSetup({ instructions: '', tools: otherTools.tools }).bound;
  const reserve = needsReserve(agent, allowance) ? closingReserve(choice.model, size.bound) : undefined;
  // A small budget is better spent on a first step than on a closing call with nothing to report.
  const isTooTight =
    reserve && step === state.firstStep && 'limit' in fitCall(choice.model, size.bound, subtractSpend(left, reserve));
  const isRegular = request.toolChoice === 'auto' && !adjustment.plain && !otherTools;
  const start = (calls: RequestedCall[]): Promise<NewEntry[]> => quickReadStarts(context, agent, { calls, freeCalls });
  return {
    kind: 'ready',
    request,
    size,
    reserve: isTooTight ? undefined : reserve,
    canSearch: request.toolChoice !== 'none' && !otherTools,
    mustCall: refusesOtherCalls ? 'required' : toolChoice,
    baseline: isRegular && !omissions.length ? transcript.baselineOf(choice.slot) : undefined,
    remedies: {
      canCompact: (cause) => canCompact(run, choice, cause),
      effectOf(omission) {
        const reduced = omit(whole, omission, history).messages;
        // A batch's item is about its attachments, and nobody reads the answer as it arrives, so it must fail instead.
        const losesItem =
          state.request.batch && whole.some((each, index) => each === history.task && each !== reduced[index]);
        return losesItem ? '' : effectOf(whole, reduced);
      },
    },
    reduceTo: (spend) =>
      quotaLeft || !forQuota(spend) ? undefined : prepareStep(context, agent, { ...input, quotaLeft: spend }),
    interpret: otherTools?.interpret,
    record(reply) {
      // The provider's own tools add their results to its count, which then exceeds what was sent.
      const isInflated = (reply.usage?.inputTokens ?? 0) > size.bound;
      const count =
        otherTools || reply.usage?.webSearches ? 'other_tools' : isRegular && !isInflated ? undefined : 'irregular';
      // With a workspace, the model opens such files with its tools.
      const unopened = state.setup?.workspace ? [] : unopenedFileNotes(messages.slice(history.accepted), choice.model);
      const unseen = [...omitted, ...unopened];
      const sent = {
        saw,
        count,
        ...(notes.length > 0 && { notes }),
        ...(omitted.length > 0 && { omissions }),
        ...(unseen.length > 0 && { omitted: unseen }),
      } as const;
      return recordStep(run, agent, { step, sent, reply, start });
    },
  };
}

/** Each compaction is tried once. If it fails, the request is sent as it is, and the provider decides. */
function isCompactionDue(run: ActiveRun, agent: Agent, input: StepRequestInput): boolean {
  const job = run.state.job(compactionJobName(run, input.step));
  if (job.done || job.failures.length > 0 || (input.condensed && !input.choice.adjustment.compact)) return false;
  return compactionFor(run, agent, input) !== undefined;
}

function skippedPlan({ steps, lastStep }: RunState): boolean {
  const calls = steps.get(lastStep)?.calls ?? [];
  return calls.some(({ tool, result }) => tool !== BUILT_IN.writePlan && result?.status === 'rejected');
}

/** Servers that ignore a named tool still obey `required`. */
function onlyTheTool({ setup }: RunState, choice: ToolChoice): EnforcedAnswer | undefined {
  if (typeof choice !== 'object' || !setup) return undefined;
  return { tools: setup.tools.filter(({ name }) => name === choice.tool), toolChoice: 'required' };
}

/** Lists the parts that differ between a conversation and its reduced form. */
function effectOf(whole: Message[], reduced: Message[]): string {
  const changes = whole.flatMap((message, index) => {
    const after = reduced[index] as Message;
    if (message.role === 'assistant') return message.text === (after as typeof message).text ? [] : `${index}`;
    const kept = new Set((after as typeof message).content);
    return message.content.flatMap((part, position) => (kept.has(part) ? [] : `${index}.${position}`));
  });
  return changes.join();
}

/** The models that may take the next step, in order of preference. */
export function stepModels(state: RunState, agent: Agent): readonly Model[] {
  return agent.planning?.model && mustPlan(state, agent) ? [agent.planning.model] : agent.models;
}

/** While a plan awaits approval the model is free to reply to a message. */
function mustPlan({ planner, openCalls }: RunState, agent: Agent): boolean {
  return agent.planning !== undefined && planner !== agent.name && openCalls.size === 0;
}

function toolChoiceOf(state: RunState, agent: Agent, step: number): ToolChoice {
  if (mustPlan(state, agent)) return { tool: BUILT_IN.writePlan };
  const { plannedAt = 0, setup } = state;
  const wanted = agent.toolChoice;
  if (wanted === 'auto' || wanted === 'none') return wanted;
  // Forcing applies to the first step only, or the run could never end.
  const isFirst = step === plannedAt + 1;
  const isOffered = setup?.tools.some(({ name }) => wanted === 'required' || name === wanted.tool);
  return isFirst && isOffered ? wanted : 'auto';
}
