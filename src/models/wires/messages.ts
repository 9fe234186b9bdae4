import { type Part, textOf } from '../../protocol/content.js';
import type { ToolChoice, ToolMessage, UserMessage } from '../../protocol/model.js';
import { type Fields, unlessEmpty } from '../json.js';
import { isText, PDF } from '../media.js';
import type { Effort, Reasoning, Settings } from '../options.js';
import { ANTHROPIC_RULES } from '../schemas/strict.js';
import type { Extra, Piece, Plan, Wire } from '../wire.js';
import { gatherMessage, isThinking, readMessage } from './messages-reply.js';

const WITHOUT_STRICT = /claude-(3|(sonnet|opus)-4(-0|-2025|@|$))/;
const WITHOUT_ADAPTIVE_THINKING = /claude-(3|(haiku|sonnet|opus)-4(-[015]|-2025|@|$))/;

const MIN_THINKING_TOKENS = 1024;
const THINKING_TOKENS: Record<Exclude<Effort, 'none'>, number> = {
  minimal: MIN_THINKING_TOKENS,
  low: 2048,
  medium: 6000,
  high: 12_000,
  xhigh: 24_000,
  max: 48_000,
};

export const CACHE_MARK = { type: 'ephemeral' };

/** A transcript with calls is refused unless the request has a tool. */
const STAND_IN_TOOL = { name: 'unavailable', description: 'Never call this.', input_schema: { type: 'object' } };

/** Blank text is refused too. */
const NOTHING = { type: 'text', text: '(empty)' };

export function messagesWire(settings: Settings): Wire {
  const extras: Extra[] = ['cacheMark'];
  if (settings.id.includes('claude') && !WITHOUT_STRICT.test(settings.id)) extras.push('strictTools', 'answerSchema');
  if (thinkingBudget(settings) === undefined) extras.push('forcedTools');
  return {
    name: 'messages',
    path: '/v1/messages',
    transcriptField: 'messages',
    minOutputTokens: 1,
    extras: () => extras,
    strictRules: ANTHROPIC_RULES,
    fileTypes: PDF,
    writeTool: ({ parameters, strict, ...tool }) => ({
      ...tool,
      input_schema: parameters,
      strict: strict || undefined,
    }),
    writeFields: (plan) => writeFields(plan, settings),
    writeTurn,
    writeReply,
    gather: gatherMessage,
    read: readMessage,
  };
}

function writeFields(plan: Plan, settings: Settings): Fields {
  const { instructions, answerSchema, orphanedCalls } = plan;
  const maxTokens = plan.maxOutputTokens ?? plan.defaultOutputCap;
  const { thinking, effort } = writeThinking(settings, maxTokens);
  // One mark for what all runs share, and one that the server moves along the transcript, whose bytes so stay the same.
  const mark = plan.extras.has('cacheMark') ? CACHE_MARK : undefined;
  return {
    tools: orphanedCalls ? [STAND_IN_TOOL] : undefined,
    model: settings.id,
    stream: settings.stream,
    cache_control: mark,
    temperature: settings.temperature,
    output_config: unlessEmpty({ effort, format: answerSchema && { type: 'json_schema', schema: answerSchema } }),
    system: instructions.trim() ? [{ type: 'text', text: instructions, cache_control: mark }] : undefined,
    tool_choice: writeToolChoice(orphanedCalls ? 'none' : plan.toolChoice),
    max_tokens: maxTokens,
    thinking,
  };
}

function writeToolChoice(choice: ToolChoice | undefined): Fields | undefined {
  if (typeof choice === 'object') return { type: 'tool', name: choice.tool };
  return choice && { type: choice === 'required' ? 'any' : choice };
}

/** Undefined unless the model is to think within a fixed budget. */
function thinkingBudget({ id, reasoning = {} }: Settings): number | undefined {
  const { effort, budgetTokens }: Reasoning = reasoning;
  const byEffort = effort && effort !== 'none' && WITHOUT_ADAPTIVE_THINKING.test(id);
  return budgetTokens ?? (byEffort ? THINKING_TOKENS[effort] : undefined);
}

function writeThinking(settings: Settings, maxTokens: number): { thinking?: Fields; effort?: Effort } {
  const { effort, summary } = settings.reasoning ?? {};
  const display = summary ? 'summarized' : undefined;
  const budget = thinkingBudget(settings);
  if (budget !== undefined) {
    // Thinking counts against the cap, and must leave room for the reply.
    const fitted = budget < maxTokens ? budget : Math.floor(maxTokens * 0.75);
    return fitted < MIN_THINKING_TOKENS ? {} : { thinking: { type: 'enabled', budget_tokens: fitted, display } };
  }
  if (effort === 'none') return { thinking: { type: 'disabled' } };
  if (!effort && !summary) return {};
  return { thinking: { type: 'adaptive', display }, effort: effort === 'minimal' ? 'low' : effort };
}

/** The server joins messages of one role itself. Keeping them apart keeps the earlier ones unchanged. */
function writeTurn(results: ToolMessage[], messages: UserMessage[]): Fields[] {
  const answers = results.map(({ callId, content, isError }) => ({
    type: 'tool_result',
    tool_use_id: callId,
    content: isText(content) && textOf(content).trim() ? textOf(content) : write(content),
    is_error: isError || undefined,
  }));
  const contents = [answers, ...messages.map(({ content }) => write(content))];
  return contents.filter(({ length }) => length > 0).map((content) => ({ role: 'user', content }));
}

function write(content: Part[]): Fields[] {
  const blocks = content.flatMap((part): Fields[] => {
    if (part.type === 'text') return writeText(part.text);
    const source = { type: 'base64', media_type: part.mediaType, data: part.data };
    return [part.type === 'image' ? { type: 'image', source } : { type: 'document', source, title: part.name }];
  });
  return blocks.length ? blocks : [NOTHING];
}

function writeText(text: string): Fields[] {
  return text.trim() ? [{ type: 'text', text }] : [];
}

function writeReply(pieces: Piece[], detached: boolean): Fields[] {
  const content = pieces.flatMap((piece): Fields[] => {
    if (piece.kind === 'text') return writeText(piece.text);
    if (piece.kind === 'opaque') return detached && isThinking(piece.fields) ? [] : [piece.fields];
    const { id, name, arguments: json } = piece.call;
    return [{ type: 'tool_use', id, name, input: JSON.parse(json) }];
  });
  return [{ role: 'assistant', content: content.every(isThinking) ? [...content, NOTHING] : content }];
}
