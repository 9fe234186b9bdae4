// The API's shapes, for the OpenAPI document. `satisfies` keeps them consistent with the client's types.
import { z } from 'zod';
import type * as sdk from '../client/index.js';
import { RIGHTS } from '../client/keys.js';
import { LIMITS } from '../protocol/budget.js';
import { FINAL_STATUSES, STATUSES } from '../protocol/run.js';
import { STATUS_OF } from './errors.js';

type FieldsOf<Value> = Record<keyof Value, z.ZodType>;

const text = z.string();
const timestamp = z.iso.datetime();
const scope = { tenant: text.optional(), user: text.optional() };
const toolData = z.unknown().optional().describe('Only with the right "tool-data".');
const sources = z
  .array(z.object({ url: text, title: text }))
  .optional()
  .describe('The web pages that the provider cited.');
const omitted = z
  .array(text)
  .optional()
  .describe('The notes that the model read in place of content that was left out.');

const part = z.union([
  z.strictObject({ type: z.literal('text'), text }),
  z.strictObject({
    type: z.enum(['image', 'file']),
    mediaType: text,
    data: text.describe('Base64.'),
    name: text.optional(),
  }),
]);

export const content = z
  .union([text, z.array(part)], 'expected a string, or a list of text, image and file parts')
  .meta({ id: 'Content' });

export const error = z
  .object({ error: z.object({ code: z.enum(Object.keys(STATUS_OF)), message: text }) })
  .meta({ id: 'Error' });

const usage = z
  .object({
    steps: z.int(),
    toolCalls: z.int(),
    inputTokens: z.number(),
    outputTokens: z.number(),
    cachedTokens: z.number(),
    cost: z.number().describe('USD.'),
    costUnknown: z.boolean().optional().describe('Set if `cost` excludes a model whose price is not known.'),
    upperBound: z.boolean().optional().describe('Set if a call that reported no usage was charged at its worst case.'),
  } satisfies FieldsOf<sdk.Usage>)
  .meta({ id: 'Usage' });

const limits = z
  .object(Object.fromEntries(LIMITS.map((limit) => [limit, z.number().optional()])))
  .meta({ id: 'Limits', description: 'A missing field has no limit. Cost is in USD, and time in milliseconds.' });

const pendingFields = {
  id: text,
  kind: z.enum(['approval', 'question', 'deferred', 'sleep', 'budget']),
  tool: text.optional(),
  input: z
    .unknown()
    .optional()
    .describe('For a question, with `toClient`, or with the right "approve" or "tool-data".'),
  reason: text.optional(),
  message: text.optional().describe('The message of the guard that asked for the approval.'),
  editError: text.optional().describe("Why the last approver's edit was refused."),
  approver: z.literal('user').optional().describe("The run's own user may approve it."),
  client: z.literal(true).optional().describe("The user's browser runs it."),
  toClient: z.literal(true).optional(),
  expiresAt: timestamp.optional(),
} satisfies FieldsOf<sdk.Pending>;

export const pendingItem = z
  .object({
    ...pendingFields,
    ...scope,
    runId: text,
    workflowId: text,
    agent: text,
    title: text,
    since: timestamp,
    cursor: text,
  } satisfies FieldsOf<sdk.PendingItem>)
  .meta({ id: 'PendingItem' });

export const decision = z
  .object({
    id: text,
    kind: pendingFields.kind,
    tool: text.optional(),
    input: pendingFields.input,
    outcome: z.enum(['approved', 'rejected', 'resolved', 'expired', 'extended']),
    by: text.optional(),
    editedInput: z.unknown().optional(),
    reason: text.optional(),
    extra: limits.optional(),
    at: timestamp,
  } satisfies FieldsOf<sdk.Decision>)
  .meta({ id: 'Decision' });

const runGroups = z.array(
  z.object({ agent: text, reason: text, runs: z.int(), message: text.optional() } satisfies FieldsOf<sdk.RunGroup>),
);

export const overview = z
  .object({
    since: timestamp,
    intervalMs: z.number(),
    endings: z.array(z.object({ interval: z.int(), status: z.enum(FINAL_STATUSES), runs: z.int() })),
    heldUp: runGroups,
    failures: runGroups,
    versions: z.array(
      z.object({
        agent: text,
        version: text,
        since: timestamp,
        runs: z.int(),
        ended: z.int(),
        completed: z.int(),
        meanSteps: z.number().optional(),
        meanCost: z.number().optional(),
      } satisfies FieldsOf<sdk.VersionSummary>),
    ),
  } satisfies FieldsOf<sdk.Overview>)
  .meta({ id: 'Overview' });

const summaryFields = {
  id: text,
  workflowId: text,
  ...scope,
  agent: text,
  session: text.optional(),
  parent: text.optional(),
  title: text,
  status: z.enum(STATUSES),
  reason: text.optional(),
  heldUp: z.object({ reason: text, message: text }).optional(),
  version: text.optional(),
  metadata: z.record(text, z.unknown()).optional().describe('A user\'s credential needs the right "tool-data".'),
  retryOf: text.optional(),
  retriedBy: text.optional(),
  rewound: z.literal(true).optional(),
  usage,
  createdAt: timestamp,
  finishedAt: timestamp.optional(),
  cursor: text,
} satisfies FieldsOf<sdk.RunSummary>;

export const runSummary = z.object(summaryFields).meta({ id: 'RunSummary' });

const plan = z
  .array(
    z.object({
      number: z.int(),
      description: text,
      tool: text.optional(),
      state: z.enum(['todo', 'done', 'failed', 'skipped']),
      result: text.optional(),
    } satisfies FieldsOf<sdk.PlanStep>),
  )
  .meta({ id: 'Plan', description: 'Only with the right "tool-data".' });

const result = z
  .object({
    status: z.enum(FINAL_STATUSES),
    answer: z.unknown().optional().describe('Only when completed.'),
    sources,
    omitted,
    reason: text.optional(),
    message: text.optional(),
    partial: text.optional(),
    unread: z.array(content).optional(),
    unknownOutcomes: z
      .array(z.object({ id: text, tool: text }))
      .optional()
      .describe('The writes that may or may not have taken effect. Only with the right "tool-data".'),
    usage,
  })
  .meta({ id: 'Result' });

export const run = z
  .object({
    ...summaryFields,
    pending: z.array(z.object(pendingFields).meta({ id: 'Pending' })),
    budget: limits.optional(),
    plan: plan.optional(),
    crashed: text.optional(),
    result: result.optional(),
  } satisfies FieldsOf<sdk.RunDescription & { result: unknown }>)
  .meta({ id: 'Run' });

const call = z.object({
  id: text,
  tool: text,
  status: text.optional(),
  durationMs: z.number(),
  input: toolData,
  requestedInput: toolData,
  output: toolData,
  lateOutput: toolData,
  by: text.optional(),
  child: text.optional(),
} satisfies FieldsOf<sdk.EpisodeCall>);

const step = z.object({
  step: z.int(),
  agent: text,
  model: text,
  text,
  reasoning: text.optional(),
  sources,
  messages: z.array(content).optional(),
  omitted,
  usage,
  durationMs: z.number(),
  calls: z.array(call),
} satisfies FieldsOf<sdk.EpisodeStep>);

export const episode = z
  .object({
    id: text,
    agent: text,
    task: content,
    status: z.enum(STATUSES),
    steps: z.array(step),
    answer: z.unknown().optional(),
    success: z.boolean(),
    note: text.optional(),
    guards: z
      .array(
        z.object({
          guard: text,
          stage: z.enum(['input', 'call', 'result', 'answer']),
          verdict: z.enum(['replace', 'block', 'ask']),
          reason: text.optional(),
          call: text.optional(),
        }),
      )
      .optional(),
    plan: plan.optional(),
    usage,
  } satisfies FieldsOf<sdk.Episode>)
  .meta({ id: 'Episode' });

export const agent = z
  .object({ name: text, description: text.optional(), budget: limits } satisfies FieldsOf<sdk.AgentSummary>)
  .meta({ id: 'Agent' });

export const session = z
  .object({
    id: text,
    ...scope,
    title: text,
    runs: z.int(),
    updatedAt: timestamp,
    cursor: text,
  } satisfies FieldsOf<sdk.SessionSummary>)
  .meta({ id: 'Session' });

export const message = z
  .object({
    role: z.enum(['user', 'assistant']),
    content,
    runId: text,
    at: timestamp,
  } satisfies FieldsOf<sdk.ChatMessage>)
  .meta({ id: 'Message' });

export const dailyCost = z
  .object({
    day: z.iso.date().optional(),
    ...scope,
    agent: text.optional(),
    model: text.optional(),
    runs: z.int(),
    inputTokens: z.number(),
    outputTokens: z.number(),
    cost: z.number(),
    costUnknown: z.boolean().optional(),
    unconfirmedCost: z.number().optional().describe('The part of `cost` that is the worst case of interrupted calls.'),
  } satisfies FieldsOf<sdk.CostRow>)
  .meta({ id: 'DailyCost' });

const spend = z.object({ cost: z.number(), tokens: z.number() });

export const quota = z
  .object({
    ...scope,
    ...spend.partial().shape,
    per: z.enum(['day', 'month']),
    spent: spend,
    resetsAt: timestamp,
  } satisfies FieldsOf<sdk.Scope & sdk.QuotaStatus>)
  .meta({ id: 'Quota' });

export const batch = z
  .object({
    id: text,
    ...scope,
    agent: text,
    concurrency: z.int(),
    budget: spend.partial(),
    stopped: z.enum(['cancelled', 'quota']).optional(),
    paused: z.boolean().optional(),
    total: z.int(),
    queued: z.int(),
    running: z.int(),
    completed: z.int(),
    failed: z.int(),
    usage,
    createdAt: timestamp,
    cursor: text,
  } satisfies FieldsOf<sdk.BatchSummary>)
  .meta({ id: 'Batch' });

export const batchItem = z
  .object({
    position: z.int(),
    id: text,
    runId: text.optional(),
    result: result.optional(),
  } satisfies FieldsOf<sdk.ItemState>)
  .meta({ id: 'BatchItem' });

export const me = z
  .object({
    name: text,
    ...scope,
    rights: z.array(z.enum(RIGHTS)),
    permissions: z.array(text),
    temporalUi: text.optional(),
  })
  .meta({ id: 'Caller' });

export const status = z
  .object({
    hasWorker: z.boolean(),
    reload: z.object({ at: timestamp, error: text.optional() }).optional().describe('Only from `perdure dev`.'),
  })
  .meta({ id: 'Status' });

export const created = z.object({ id: text });

/** A number in a query, where everything is text. */
export function numberUpTo(most: number): z.ZodOptional<z.ZodNumber> {
  return z.coerce.number<number>().int().min(1).max(most).optional();
}
