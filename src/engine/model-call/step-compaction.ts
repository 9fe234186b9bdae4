// Decides whether a step must compact first. The step and the `condense` activity both ask, and so always agree.
import type { Agent } from '../../agent/agent.js';
import { fitCall, worstSpend } from '../../context/allowance.js';
import { type Compaction, type Pressure, planCompaction, SMALLEST_LEARNED_WINDOW } from '../../context/compaction.js';
import { omit } from '../../context/omissions.js';
import { addSizes, type Size } from '../../context/size.js';
import type { Spend } from '../../protocol/control.js';
import { names, type Omission } from '../../protocol/journal.js';
import type { Message } from '../../protocol/model.js';
import type { ActiveRun } from '../active-run.js';
import type { AttemptChoice } from './choose-model.js';

export interface UpcomingStep {
  step: number;
  choice: AttemptChoice;
  /** What the budget has left. */
  left: Spend;
}

/** The share of a budget that a session's history may take after it has been compacted to fit. */
const AFFORDABLE_SHARE = 0.25;
/** What a session's earlier runs left that a step can do without, in the order of how little is lost. */
const UNSENT: Omission[] = [{ media: 'failed_runs' }, { text: 'failed_runs', media: 'failed_runs' }];
const EARLIER_ATTACHMENTS: Omission[] = [{ media: 'earlier_runs' }, { text: 'failed_runs', media: 'earlier_runs' }];

/** Numbered by the overflows so far, since one more of those is the only reason to compact twice for a step. */
export function compactionJobName({ state }: ActiveRun, step: number): string {
  const { failures } = state.job(names.step(step));
  const overflows = failures.filter(({ reason, retry }) => reason === 'context_overflow' || retry?.compact === 'guess');
  return `compaction:${step}:${overflows.length}`;
}

export function compactionFor(run: ActiveRun, agent: Agent, upcoming: UpcomingStep): Compaction | undefined {
  const { adjustment, earlier } = upcoming.choice;
  const tokenLimit = earlier.findLast(({ reason }) => reason === 'context_overflow')?.details?.tokenLimit;
  const pressure = adjustment.compact
    ? { cause: adjustment.compact, tokenLimit }
    : budgetPressure(run, agent, upcoming);
  return planCompaction(run.transcript, { seq: run.log.seq, reader: upcoming.choice, pressure });
}

export function canCompact(
  { transcript, log }: ActiveRun,
  reader: AttemptChoice,
  cause: 'overflow' | 'guess',
): boolean {
  const { estimate } = transcript.sizeOf(transcript.messagesAt(log.seq), reader);
  if (cause === 'guess' && estimate < SMALLEST_LEARNED_WINDOW * 1.5) return false;
  return planCompaction(transcript, { seq: log.seq, reader, pressure: { cause } }) !== undefined;
}

/** Whether a run's first step costs more than is left. If the session's history is why, every later run would too. */
function isUnaffordable({ state }: ActiveRun, { step, choice, left }: UpcomingStep, size: Size): boolean {
  return step === state.firstStep && 'limit' in fitCall(choice.model, size.bound, left);
}

/**
 * Returns the omission that makes the step affordable, if an earlier run left something that it cannot pay for. With
 * `keepsSeen`, only what no model has read may be left out.
 */
export function omissionToAfford(
  run: ActiveRun,
  upcoming: UpcomingStep,
  { messages, keepsSeen }: { messages: Message[]; keepsSeen: boolean },
): Omission | undefined {
  const { transcript } = run;
  const { choice, left } = upcoming;
  if (left.tokens === Infinity && left.cost === Infinity) return undefined;
  if (!isUnaffordable(run, upcoming, transcript.sizeOf(messages, choice))) return undefined;
  return [...UNSENT, ...(keepsSeen ? [] : EARLIER_ATTACHMENTS)].find((omission) => {
    const { messages: reduced, notes } = omit(messages, omission, transcript.history);
    return notes.length > 0 && !isUnaffordable(run, upcoming, transcript.sizeOf(reduced, choice, [omission]));
  });
}

function budgetPressure(run: ActiveRun, { onLimit }: Agent, upcoming: UpcomingStep): Pressure | undefined {
  const { transcript, log, state } = run;
  const { choice, left } = upcoming;
  // A run that pauses lets a person choose between more budget and less history.
  if (onLimit === 'pause' || upcoming.step !== state.firstStep) return undefined;
  if (left.tokens === Infinity && left.cost === Infinity) return undefined;
  const messages = transcript.messagesAt(log.seq);
  if (
    !isUnaffordable(run, upcoming, transcript.sizeOf(messages, choice)) ||
    omissionToAfford(run, upcoming, { messages, keepsSeen: false })
  )
    return undefined;
  const costPerToken = worstSpend(choice.model, 1000, 0).cost / 1000;
  const affordable = Math.min(left.tokens, costPerToken ? left.cost / costPerToken : Infinity);
  const { task } = transcript.history;
  const unavoidable = addSizes(transcript.setupSize, task ? [task] : [], choice.model).bound;
  const tokenLimit = (affordable - unavoidable) * AFFORDABLE_SHARE;
  return tokenLimit >= SMALLEST_LEARNED_WINDOW ? { cause: 'budget', tokenLimit } : undefined;
}
