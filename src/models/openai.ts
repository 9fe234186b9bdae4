import { z } from 'zod';
import type { Model } from '../protocol/model.js';
import { parseOptions } from '../protocol/options.js';
import { findEndpoint } from './endpoint.js';
import { idOption, type ModelOptions, modelOptions } from './options.js';
import { wireModel } from './wire-model.js';
import { chatWire } from './wires/chat.js';
import { responsesWire } from './wires/responses.js';

export interface OpenAIOptions extends ModelOptions {
  /** Default: `'responses'`. Most compatible servers need `'chat'`. */
  api?: 'responses' | 'chat';
}

const openaiOptions = modelOptions
  .extend({ api: z.enum(['responses', 'chat']).default('responses') })
  .refine(({ reasoning }) => reasoning?.budgetTokens === undefined, {
    path: ['reasoning', 'budgetTokens'],
    error: 'only anthropic() takes it, so give an effort',
  });

/** A model of OpenAI's, or of any server that speaks its Responses or Chat Completions API. */
export function openai(id: string, options: OpenAIOptions = {}): Model {
  const modelId = parseOptions('openai()', idOption, id);
  const { api, ...rest } = parseOptions(`openai("${modelId}")`, openaiOptions, options);
  const settings = { id: modelId, ...rest };
  const endpoint = findEndpoint('openai', modelId, settings);
  return wireModel((api === 'chat' ? chatWire : responsesWire)(endpoint, settings), endpoint, settings);
}
