import { DEFAULT_OUTPUT_TOKENS, type Tool } from '../../src/agent/tool.js';
import { clipOutput } from '../../src/context/clip.js';
import type { Json } from '../../src/protocol/content.js';
import type { CallResult } from '../../src/store/call-result.js';
import { encode } from '../../src/store/encoding.js';
import type { CallState } from '../../src/store/run-state.js';

/** A result that stores the value whole, and shows the model as much as the tool allows. Throws if it cannot be stored. */
export function resultOf(
  call: Pick<CallState, 'wireId'>,
  value: unknown,
  tool?: Pick<Tool, 'maxOutputTokens' | 'summarize'>,
): CallResult {
  const whole = encode('The output', value);
  const output: Json = typeof value === 'string' ? value : JSON.parse(whole);
  const clipped = clipOutput(output, tool?.maxOutputTokens ?? DEFAULT_OUTPUT_TOKENS, call.wireId);
  if (clipped === undefined) return { status: 'ok', output };
  return { status: 'ok', output: clipped as Json, whole, clipped: true, summarize: tool?.summarize ? true : undefined };
}
