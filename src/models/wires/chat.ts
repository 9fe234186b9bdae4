import { type Part, textOf, textParts } from '../../protocol/content.js';
import type { ToolMessage, UserMessage } from '../../protocol/model.js';
import type { Endpoint } from '../endpoint.js';
import type { Fields } from '../json.js';
import { dataUrl, fileName, isText, PDF } from '../media.js';
import type { Settings } from '../options.js';
import { OPENAI_RULES } from '../schemas/strict.js';
import { digest } from '../toolbox.js';
import type { Piece, Plan, Wire } from '../wire.js';
import { gatherCompletion, readCompletion } from './chat-reply.js';
import { CACHE_MARK } from './messages.js';
import { isOpenAIModel, sharedExtras } from './openai-family.js';

/** What Gemini takes in place of a signature, on a call that another model made. */
const UNSIGNED_FOR_GEMINI = { extra_content: { google: { thought_signature: 'skip_thought_signature_validator' } } };

export function chatWire(endpoint: Endpoint, settings: Settings): Wire {
  const { provider } = endpoint;
  // Many servers ignore `max_completion_tokens` in silence, which would lift a budget's cap.
  const takesCompletionTokens = isOpenAIModel(endpoint) || provider === 'x-ai';
  // Claude caches only when asked, and OpenRouter passes the request on.
  const needsCacheMark = provider === 'openrouter' && settings.id.includes('claude');
  return {
    name: 'chat',
    path: '/chat/completions',
    transcriptField: 'messages',
    minOutputTokens: 1,
    extras: (hasTools) => [
      ...sharedExtras(endpoint, hasTools),
      'streamUsage',
      ...(needsCacheMark ? ['cacheMark' as const] : []),
      ...(takesCompletionTokens ? [] : ['maxTokensField' as const]),
    ],
    strictRules: OPENAI_RULES,
    fileTypes: PDF,
    writeTool: ({ strict, ...tool }) => ({ type: 'function', function: { ...tool, strict: strict || undefined } }),
    writeFields: (plan) => writeFields(plan, settings),
    writeTurn: (results, messages) => writeTurn(results, messages, provider),
    writeReply: (pieces, detached) => [writeReply(pieces, detached, provider)],
    gather: gatherCompletion,
    read: readCompletion,
  };
}

function writeFields(plan: Plan, { id, stream, temperature, reasoning }: Settings): Fields {
  const { instructions, toolChoice: choice, answerSchema: schema, extras } = plan;
  return {
    model: id,
    stream,
    stream_options: stream && extras.has('streamUsage') ? { include_usage: true } : undefined,
    prompt_cache_key: extras.has('cacheKey') ? plan.cacheKey : undefined,
    cache_control: extras.has('cacheMark') ? CACHE_MARK : undefined,
    temperature,
    reasoning_effort: reasoning?.effort,
    response_format: schema && { type: 'json_schema', json_schema: { name: 'answer', strict: true, schema } },
    messages: instructions ? [{ role: 'system', content: instructions }] : [],
    tool_choice: typeof choice === 'object' ? { type: 'function', function: { name: choice.tool } } : choice,
    [extras.has('maxTokensField') ? 'max_tokens' : 'max_completion_tokens']: plan.maxOutputTokens,
  };
}

function writeTurn(results: ToolMessage[], messages: UserMessage[], provider: string | undefined): Fields[] {
  const answers = results.map(({ callId, content }) => ({
    role: 'tool',
    tool_call_id: sentId(callId, provider),
    content: textOf(content),
  }));
  // A result holds only text here, so its images and files follow as a message.
  const attachments = results
    .filter(({ content }) => !isText(content))
    .map(({ callId, content }) => [
      ...textParts(`Attached to the result of call ${sentId(callId, provider)}:`),
      ...content.filter(({ type }) => type !== 'text'),
    ]);
  const said = [...attachments, ...messages.map(({ content }) => content)];
  // Mistral refuses a user's message straight after a result.
  const bridge = provider === 'mistral' && answers.length && said.length ? [{ role: 'assistant', content: 'OK.' }] : [];
  return [...answers, ...bridge, ...said.map((content) => ({ role: 'user', content: write(content) }))];
}

function write(content: Part[]): string | Fields[] {
  if (isText(content)) return textOf(content);
  return content.map((part) => {
    if (part.type === 'text') return { type: 'text', text: part.text };
    if (part.type === 'image') return { type: 'image_url', image_url: { url: dataUrl(part) } };
    return { type: 'file', file: { filename: fileName(part), file_data: dataUrl(part) } };
  });
}

function writeReply(pieces: Piece[], detached: boolean, provider: string | undefined): Fields {
  const text = pieces.map((piece) => (piece.kind === 'text' ? piece.text : '')).join('');
  const calls = pieces
    .filter((piece) => piece.kind === 'call')
    .map(({ call: { id, ...call }, fields }, position) => ({
      id: sentId(id, provider),
      type: 'function',
      function: call,
      ...(fields ?? (provider === 'google' && position === 0 ? UNSIGNED_FOR_GEMINI : undefined)),
    }));
  const kept = { ...pieces.find(({ kind }) => kind === 'opaque')?.fields };
  // Of all that this wire carries, only Claude's signatures cover what came before them.
  if (detached && JSON.stringify(kept.reasoning_details)?.includes('"anthropic-claude')) delete kept.reasoning_details;
  // DeepSeek wants the field on every turn with calls, also those of another model.
  if (provider === 'deepseek' && calls.length) kept.reasoning_content ??= '';
  return { role: 'assistant', content: text || null, ...kept, tool_calls: calls.length ? calls : undefined };
}

/** Mistral takes only ids of nine letters and digits. */
function sentId(id: string, provider: string | undefined): string {
  return provider === 'mistral' && !/^[a-zA-Z0-9]{9}$/.test(id) ? digest(id, 9) : id;
}
