import { type Part, textOf } from '../../protocol/content.js';
import type { Endpoint } from '../endpoint.js';
import { type Fields, unlessEmpty } from '../json.js';
import { dataUrl, fileName, isText } from '../media.js';
import type { Settings } from '../options.js';
import { OPENAI_RULES } from '../schemas/strict.js';
import type { Piece, Plan, Wire } from '../wire.js';
import { sharedExtras } from './openai-family.js';
import { gatherResponse, readResponse } from './responses-reply.js';

const WITHOUT_REASONING = /^(gpt-[34]|chatgpt)/;

export function responsesWire(endpoint: Endpoint, settings: Settings): Wire {
  return {
    name: 'responses',
    path: '/responses',
    transcriptField: 'input',
    minOutputTokens: 16,
    extras: (hasTools) => [
      ...sharedExtras(endpoint, hasTools),
      ...(WITHOUT_REASONING.test(settings.id) ? [] : ['encryptedReasoning' as const]),
    ],
    strictRules: OPENAI_RULES,
    fileTypes: /^application\/(pdf|msword|rtf|vnd\.ms-(excel|powerpoint)|vnd\.openxmlformats-officedocument\..+)$/,
    writeTool: (tool) => ({ type: 'function', ...tool }),
    writeFields: (plan) => writeFields(plan, settings),
    writeTurn: (results, messages) => [
      ...results.map(({ callId, content }) => ({
        type: 'function_call_output',
        call_id: callId,
        output: write(content),
      })),
      ...messages.map(({ content }) => ({ role: 'user', content: write(content) })),
    ],
    writeReply,
    gather: gatherResponse,
    read: readResponse,
  };
}

function writeFields(plan: Plan, { id, stream, temperature, reasoning }: Settings): Fields {
  const { toolChoice, answerSchema, extras } = plan;
  return {
    model: id,
    stream,
    // The journal is the only copy of a run, so reasoning travels with the transcript.
    store: false,
    include: extras.has('encryptedReasoning') ? ['reasoning.encrypted_content'] : undefined,
    prompt_cache_key: extras.has('cacheKey') ? plan.cacheKey : undefined,
    temperature,
    reasoning: unlessEmpty({ effort: reasoning?.effort, summary: reasoning?.summary ? 'auto' : undefined }),
    text: answerSchema && { format: { type: 'json_schema', name: 'answer', strict: true, schema: answerSchema } },
    instructions: plan.instructions || undefined,
    tool_choice: typeof toolChoice === 'object' ? { type: 'function', name: toolChoice.tool } : toolChoice,
    max_output_tokens: plan.maxOutputTokens,
  };
}

function write(content: Part[]): string | Fields[] {
  if (isText(content)) return textOf(content);
  return content.map((part) => {
    if (part.type === 'text') return { type: 'input_text', text: part.text };
    if (part.type === 'image') return { type: 'input_image', image_url: dataUrl(part), detail: 'auto' };
    return { type: 'input_file', filename: fileName(part), file_data: dataUrl(part) };
  });
}

function writeReply(pieces: Piece[]): Fields[] {
  // Reasoning is refused without the item that followed it.
  const end = pieces.findLastIndex(({ kind }) => kind !== 'opaque') + 1;
  return pieces.slice(0, end).map((piece) => {
    if (piece.kind === 'opaque') return piece.fields;
    if (piece.kind === 'call') {
      const { id, ...call } = piece.call;
      return { type: 'function_call', ...piece.fields, call_id: id, ...call };
    }
    if (!piece.fields?.id) return { role: 'assistant', ...piece.fields, content: piece.text };
    const content = [{ type: 'output_text', text: piece.text, annotations: [] }];
    return { type: 'message', role: 'assistant', status: 'completed', ...piece.fields, content };
  });
}
