import { asText, excerpt } from '../protocol/content.js';
import type { CallStatus, Pending, PlanStep, Status } from '../protocol/run.js';
import { formatUsageCost, type Usage } from '../protocol/usage.js';
import { type Segment, styled } from './terminal.js';

const EXCERPT_LENGTH = 160;

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`;
}

export function formatDuration(ms: number): string {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

function formatSpend({ inputTokens, outputTokens, cachedTokens, cost, costUnknown, upperBound }: Usage): string {
  const cached = cachedTokens ? ` (${cachedTokens.toLocaleString('en-US')} cached)` : '';
  const tokens = `${upperBound ? 'at most ' : ''}${formatCount(inputTokens, 'token')} in${cached}, ${outputTokens.toLocaleString('en-US')} out`;
  if (!cost) return costUnknown ? `${tokens}, cost unknown` : tokens;
  return `${tokens}, ${formatUsageCost({ cost, costUnknown, upperBound })}`;
}

export function formatUsage(usage: Usage): string {
  return `${formatCount(usage.steps, 'step')}, ${formatCount(usage.toolCalls, 'tool call')}, ${formatSpend(usage)}`;
}

/** Text as it is, and anything else as JSON. */
export function formatValue(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value ?? null, undefined, 2);
}

export function formatBriefly(value: unknown): string {
  return excerpt(asText(value ?? null), EXCERPT_LENGTH);
}

export function formatStatus(status: Status): Segment {
  if (status === 'completed') return styled('green', status);
  if (status === 'queued' || status === 'running') return styled('cyan', status);
  return styled(status === 'waiting' ? 'yellow' : 'red', status);
}

export function stepLine(step: {
  step: number;
  model: string;
  usage: Usage;
  durationMs: number;
  omitted?: string[];
}): Segment[] {
  const details = `  ${step.model}, ${formatSpend(step.usage)}, ${formatDuration(step.durationMs)}`;
  const omitted = (step.omitted ?? []).map((note) => styled('yellow', `\n  left out: ${formatBriefly(note)}`));
  return [styled('bold', `step ${step.step}`), styled('dim', details), ...omitted];
}

export function callLine(call: { id: string; tool: string; input: unknown }): Segment[] {
  return [`  → ${call.id} `, styled('cyan', formatBriefly(call.tool)), ` ${formatBriefly(call.input)}`];
}

export function resultLine(call: { id: string; status: CallStatus; output?: unknown; durationMs: number }): Segment[] {
  const status = styled(call.status === 'ok' ? 'green' : 'red', call.status);
  return [
    `  ← ${call.id} `,
    status,
    styled('dim', ` ${formatDuration(call.durationMs)}  ${formatBriefly(call.output)}`),
  ];
}

export function formatPlan(plan: PlanStep[]): string {
  return plan
    .map(({ number, state, description }) => `  ${number}. [${state}] ${formatBriefly(description)}`)
    .join('\n');
}

/** The input is shown whole, since a person is about to approve it. */
const REASONS: Record<string, string> = {
  outcome_unknown: 'an identical call may already have taken effect',
  rewound: 'an identical call was made in a turn that has since been edited or regenerated',
};

export function pendingLine({ id, kind, tool, input, reason, message }: Pending): Segment[] {
  const awaited = {
    approval: 'approval',
    question: 'an answer',
    deferred: 'a result',
    sleep: 'a timer',
    budget: 'more budget',
  };
  const subject = tool === undefined ? '' : `: ${id} ${tool} ${JSON.stringify(input ?? {})}`;
  const why = [REASONS[reason ?? ''] ?? reason, message].filter(Boolean).join(': ');
  return [styled('yellow', `Waiting for ${awaited[kind]}`), why ? ` (${why})` : '', subject];
}

/** A command to paste into a shell. */
export function formatCommand(...words: string[]): string {
  const quote = (word: string): string =>
    /^[\w./@-][\w./@~-]*$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
  return ['perdure', ...words.map(quote)].join(' ');
}

/** The command that answers a pending item from another terminal. A sleep has none. */
export function commandFor(run: string, { id, kind, reason }: Pending): string | undefined {
  if (kind === 'sleep') return undefined;
  if (kind === 'approval') return `${formatCommand('approve', run, id)}  or  ${formatCommand('reject', run, id)}`;
  if (kind === 'budget') {
    return formatCommand('extend', run, `--${reason === 'toolCalls' ? 'tool-calls' : reason}`, 'AMOUNT');
  }
  return formatCommand('resolve', run, id, '--output', 'TEXT');
}
