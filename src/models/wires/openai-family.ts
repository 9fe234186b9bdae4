// What Responses and Chat Completions share.
import type { TokenCounts } from '../../protocol/model.js';
import type { Endpoint } from '../endpoint.js';
import type { Extra } from '../wire.js';

/** OpenAI's own model, directly or through a gateway. */
export function isOpenAIModel({ provider, modelId }: Endpoint): boolean {
  if (provider) return provider === 'openai' || provider === 'azure';
  return /^(openai\/)?(gpt-\d|o\d|chatgpt|codex)/.test(modelId);
}

export function sharedExtras(endpoint: Endpoint, hasTools: boolean): Extra[] {
  const extras: Extra[] = ['forcedTools'];
  if (isOpenAIModel(endpoint) || !endpoint.provider) extras.push('strictTools', 'cacheKey');
  // Other servers hold every reply to the answer's schema, which leaves the model no way to call a tool.
  if (isOpenAIModel(endpoint) || !hasTools) extras.push('answerSchema');
  return extras;
}

export interface InputDetails {
  cached_tokens?: number;
  cache_write_tokens?: number;
}

export function countTokens(usage: {
  input: number | undefined;
  output: number | undefined;
  total: number | undefined;
  details: InputDetails | undefined;
}): TokenCounts | undefined {
  const { input, output, total, details } = usage;
  // Some servers send zeros when they did not count, and no request is empty.
  if (!input) return undefined;
  return {
    inputTokens: input,
    // xAI and Gemini count reasoning only in the total.
    outputTokens: Math.max(output ?? 0, (total ?? 0) - input),
    cachedTokens: details?.cached_tokens ?? 0,
    cacheWriteTokens: details?.cache_write_tokens ?? 0,
  };
}
