import { createRequire } from 'node:module';
import type * as PriceList from '@pydantic/genai-prices';
import type { Model, TokenCounts } from '../protocol/model.js';
import type { Price } from './options.js';

// Loaded on first use, and at once, since a model states its window and price as plain properties.
function priceList(): typeof PriceList {
  return createRequire(import.meta.url)('@pydantic/genai-prices');
}

/** The price list's id for whoever serves this URL, such as `deepseek`. Undefined for a gateway or a local server. */
export function providerAt(baseURL: string): string | undefined {
  return priceList().findProvider({ providerApiUrl: baseURL })?.id;
}

/** What the price list knows of a model. Behind a gateway, only OpenAI's and Anthropic's ids say who bills for it. */
export function lookUp(id: string, provider: string | undefined): Pick<Model, 'contextWindow' | 'cost'> {
  const { calcPrice } = priceList();
  const found = (provider ? [provider] : ['openai', 'anthropic'])
    .map((providerId) => calcPrice({}, id, { providerId }))
    .find(Boolean);
  if (!found) return {};
  // A list of one spares every later call the search.
  const options = { provider: { ...found.provider, models: [{ ...found.model, match: { contains: '' } }] } };
  return {
    contextWindow: found.model.context_window,
    cost(tokens) {
      const { cached, written } = splitInput(tokens);
      const usage = {
        input_tokens: tokens.inputTokens,
        cache_read_tokens: cached,
        cache_write_tokens: written,
        output_tokens: tokens.outputTokens,
      };
      return (calcPrice(usage, id, options) as PriceList.PriceCalculation).total_price;
    },
  };
}

export function costAt({ input, output, cachedInput = input, cacheWrite = input }: Price): Model['cost'] {
  return (tokens) => {
    const { fresh, cached, written } = splitInput(tokens);
    return (fresh * input + cached * cachedInput + written * cacheWrite + tokens.outputTokens * output) / 1e6;
  };
}

// Some servers report more cached tokens than input tokens.
function splitInput(tokens: TokenCounts): { fresh: number; cached: number; written: number } {
  const cached = Math.min(tokens.cachedTokens ?? 0, tokens.inputTokens);
  const written = Math.min(tokens.cacheWriteTokens ?? 0, tokens.inputTokens - cached);
  return { fresh: tokens.inputTokens - cached - written, cached, written };
}
