import { excerpt, type Json, parseArguments } from '../protocol/content.js';
import { messageOf } from '../protocol/errors.js';
import type { CallStatus, Effect } from '../protocol/run.js';
import { isToolError, type Tool } from './tool.js';

export interface Attempted {
  tool: string;
  arguments: string;
  /** A person's edit, which replaces the arguments. */
  edited?: Json;
}

export interface Refusal {
  status: Exclude<CallStatus, 'ok'>;
  message: string;
}

export interface Dispatched {
  tool: Tool;
  /** As it was sent, and as the schema made it. */
  sent: Json;
  input: unknown;
  effect: Effect;
}

export function isPermitted(tool: Tool, permissions: readonly string[]): boolean {
  return tool.permissions.every((permission) => permissions.includes(permission));
}

/** Lets through only these tools, with these permissions, and with valid arguments. A refusal says how to do better. */
export async function dispatch(
  tools: readonly Tool[],
  permissions: readonly string[],
  call: Attempted,
): Promise<Dispatched | Refusal> {
  const permitted = tools.filter((tool) => isPermitted(tool, permissions));
  const tool = permitted.find(({ name }) => name === call.tool);
  if (!tool) {
    const choices = permitted.map(({ name }) => name).join(', ') || 'none';
    return {
      status: 'unauthorized_tool',
      message: `You may not call "${excerpt(call.tool, 100)}". Your tools: ${choices}.`,
    };
  }

  const sent = call.edited ?? parseArguments(call.arguments);
  if (sent === undefined) {
    return {
      status: 'malformed_json_arguments',
      message: `The arguments are not valid JSON: ${excerpt(call.arguments, 200)}`,
    };
  }
  try {
    const checked = await tool.input.check(structuredClone(sent));
    if (!checked.ok) return { status: 'validation_failed', message: checked.problem };
    const effect = typeof tool.effect === 'function' ? tool.effect(checked.value) : tool.effect;
    return {
      tool,
      sent,
      input: checked.value,
      effect: effect === 'read' || effect === 'idempotent' ? effect : 'write',
    };
  } catch (error) {
    return { status: 'validation_failed', message: describeError(error) };
  }
}

/** What a model may read of an error: its message, without stack frames or a URL's credentials. */
export function describeError(error: unknown): string {
  const message = messageOf(error);
  if (isToolError(error)) return message;
  const frameless = message.slice(0, 4000).replace(/^\s+at .*$/gm, '');
  return excerpt(frameless.replace(/(:\/\/)[^\s/]*@/g, '$1'), 1000);
}
