export interface Usage {
  steps: number;
  toolCalls: number;
  /** Cached tokens included. */
  inputTokens: number;
  /** Reasoning included. */
  outputTokens: number;
  cachedTokens: number;
  /** USD. */
  cost: number;
}

export const NO_USAGE: Readonly<Usage> = {
  steps: 0,
  toolCalls: 0,
  inputTokens: 0,
  outputTokens: 0,
  cachedTokens: 0,
  cost: 0,
};

export function addUsage(total: Usage, more: Partial<Usage> = {}): Usage {
  const sum = { ...total };
  for (const field of Object.keys(NO_USAGE) as (keyof Usage)[]) sum[field] += more[field] ?? 0;
  return sum;
}

export function formatCost(usd: number): string {
  return `$${usd.toFixed(usd >= 1 || usd === 0 ? 2 : 4)}`;
}
