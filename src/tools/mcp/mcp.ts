import type { Tool as ServerTool } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import type { Call, Tool, Toolset } from '../../agent/tool.js';
import { parseOptions } from '../../protocol/options.js';
import type { Effect, RunInfo } from '../../protocol/run.js';
import { type HeaderValues, headersOption } from '../secrets.js';
import {
  builtIn,
  type GroupSettings,
  groupShape,
  type PerRun,
  perRunOption,
  settingsFor,
  settingsShape,
} from '../settings.js';
import { outputOf } from './output.js';
import type { Server, Target } from './server.js';

export interface McpOptions<Context = unknown> extends GroupSettings<string, Context, { effect?: Effect }> {
  /** A streamable HTTP server. Give this or `command`. */
  url?: PerRun<string, Context>;
  headers?: PerRun<HeaderValues, Context>;
  /** A stdio server, which the worker starts. */
  command?: string;
  args?: PerRun<string[], Context>;
  /** With `PATH`, the whole of its environment. */
  env?: PerRun<Record<string, string>, Context>;
  cwd?: string;
  /** The only tools to offer, by the server's names. Default: all. */
  allow?: string[];
  /** Default: `'write'`. What a server says of its own tools is not trusted. */
  effect?: Effect;
}

const effectOption = z.enum(['read', 'idempotent', 'write']);

const serverUrl = z.string().refine((text) => {
  const url = URL.parse(text);
  return url && /^https?:$/.test(url.protocol) && !url.username && !url.password;
}, 'expected an http or https address, with any credentials in `headers`');

const mcpOptions = z
  .strictObject({
    ...groupShape,
    overrides: z.record(z.string(), z.strictObject({ ...settingsShape, effect: effectOption.optional() })).optional(),
    url: perRunOption('mcp(), url', serverUrl).optional(),
    headers: perRunOption('mcp(), headers', headersOption).optional(),
    command: z.string().min(1).optional(),
    args: perRunOption('mcp(), args', z.array(z.string())).optional(),
    env: perRunOption('mcp(), env', z.record(z.string(), z.string())).optional(),
    cwd: z.string().optional(),
    allow: z.array(z.string()).optional(),
    effect: effectOption.default('write'),
  })
  .refine(
    ({ url, headers, command, args, env, cwd }) => (url ? !(command || args || env || cwd) : command && !headers),
    'give either `url` (with `headers`) or `command` (with `args`, `env` and `cwd`)',
  );

/** The tools of an MCP server. Runs whose settings are the same share one connection. */
export function mcp<Context = unknown>(options: McpOptions<Context>): Toolset {
  const {
    url,
    headers,
    command = '',
    args,
    env,
    cwd,
    allow,
    effect,
    ...group
  } = parseOptions('mcp()', mcpOptions, options);
  const named = [...(allow ?? []), ...Object.keys(group.overrides ?? {})];
  const servers = new Map<string, Server>();
  const built = new WeakMap<ServerTool[], Tool[]>();
  const warned = new Set<string>();

  async function serverFor(run: RunInfo): Promise<Server> {
    const { Server } = await import('./server.js');
    const target: Target = url
      ? { url: await url(run), headers: (await headers?.(run)) ?? {} }
      : { command, args: (await args?.(run)) ?? [], env: (await env?.(run)) ?? {}, cwd };
    const key = JSON.stringify(target);
    const server = servers.get(key) ?? new Server(target, () => void disconnect(key));
    servers.set(key, server);
    return server;
  }

  async function disconnect(key: string): Promise<void> {
    const server = servers.get(key);
    servers.delete(key);
    await server?.close();
  }

  function toolOf({
    name,
    description = '',
    inputSchema,
  }: Pick<ServerTool, 'name' | 'description' | 'inputSchema'>): Tool {
    const ownEffect = group.overrides?.[name]?.effect ?? effect;
    async function execute(input: Record<string, unknown>, { run, signal }: Call): Promise<unknown> {
      const server = await serverFor(run);
      const result = await server.call({ name, arguments: input }, { signal, isWrite: ownEffect === 'write' });
      return outputOf(result, (text) => server.redact(text));
    }
    // A write is never retried, so `retries` is for the group's other tools.
    const settings = { ...settingsFor(name, group), ...(ownEffect === 'write' && { retries: 0 }) };
    return builtIn({ name, description, input: inputSchema, effect: ownEffect, execute }, settings);
  }

  function toolsOf(offered: ServerTool[]): Tool[] {
    // Not an error, since a server may drop a tool at any time.
    for (const name of named.filter((name) => !warned.has(name) && !offered.some((tool) => tool.name === name))) {
      warned.add(name);
      process.emitWarning(`mcp(): \`allow\` or \`overrides\` names "${name}", and the server has no such tool.`);
    }
    return offered
      .filter(({ name, execution }) => (allow?.includes(name) ?? true) && execution?.taskSupport !== 'required')
      .map(toolOf);
  }

  // Bad settings should fail now, and not when the first run lists the server's tools.
  for (const name of ['*', ...named]) toolOf({ name, inputSchema: { type: 'object' } });

  return {
    async list(run) {
      const offered = await (await serverFor(run)).tools();
      const tools = built.get(offered) ?? toolsOf(offered);
      built.set(offered, tools);
      return tools;
    },
    async close() {
      await Promise.all([...servers.keys()].map(disconnect));
    },
  };
}
