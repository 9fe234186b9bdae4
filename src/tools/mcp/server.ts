// A connection to one MCP server, made when it is needed and made again when the server restarts.
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { DEFAULT_INHERITED_ENV_VARS, StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport, StreamableHTTPError } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import {
  type CallToolResult,
  CallToolResultSchema,
  ErrorCode,
  ListToolsResultSchema,
  McpError,
  type Tool as ServerTool,
  ToolListChangedNotificationSchema,
} from '@modelcontextprotocol/sdk/types.js';
import { ToolError } from '../../agent/tool.js';
import { MAX_CONTENT_BYTES } from '../../protocol/content.js';
import { reasonOf } from '../failures.js';
import { type HeaderValues, redact } from '../secrets.js';

export type Target =
  | { url: string; headers: HeaderValues }
  | { command: string; args: string[]; env: Record<string, string>; cwd?: string };

/** For servers that change their tools without saying so. */
const LIST_LIFETIME_MS = 60_000;
const IDLE_MS = 15 * 60_000;
const MAX_PAGES = 1000;
/** The SDK insists on a timeout. A call has its own, through its signal. */
const NEVER_MS = 2 ** 31 - 1;

/** The server is known not to have acted on the request. */
class Undelivered extends Error {}

export class Server {
  #connection?: { client: Client; ready: Promise<Client> };
  #listing?: { tools: Promise<ServerTool[]>; expires: number };
  #requests = 0;
  readonly #idle: NodeJS.Timeout;

  constructor(
    readonly target: Target,
    onIdle: () => void,
  ) {
    this.#idle = setTimeout(() => this.#requests || onIdle(), IDLE_MS).unref();
  }

  /** The same array until the list may have changed. */
  async tools(): Promise<ServerTool[]> {
    if (!this.#listing || this.#listing.expires < Date.now()) {
      this.#listing = { tools: this.#request(listTools), expires: Date.now() + LIST_LIFETIME_MS };
    }
    return this.#listing.tools.catch((cause: unknown) => {
      this.#listing = undefined;
      throw new Error(this.#describe(cause), { cause });
    });
  }

  async call(
    params: { name: string; arguments: Record<string, unknown> },
    { signal, isWrite }: { signal: AbortSignal; isWrite: boolean },
  ): Promise<CallToolResult> {
    // Not `callTool`, which can throw over the shape of an output after a write has succeeded.
    return this.#request((client) =>
      client.request({ method: 'tools/call', params }, CallToolResultSchema, { signal, timeout: NEVER_MS }),
    ).catch((cause: unknown) => {
      signal.throwIfAborted();
      const refused =
        cause instanceof McpError && [ErrorCode.InvalidParams, ErrorCode.MethodNotFound].includes(cause.code);
      // A read that never arrived is worth another try. A write that never arrived has a known outcome.
      const isAnswer = refused || (isWrite && wasNotDelivered(cause));
      throw new (isAnswer ? ToolError : Error)(this.#describe(cause), { cause });
    });
  }

  redact(text: string): string {
    return 'url' in this.target ? redact(text, this.target.headers) : text;
  }

  async close(): Promise<void> {
    clearTimeout(this.#idle);
    const client = this.#connection?.client;
    if (client?.transport instanceof StreamableHTTPClientTransport) {
      const giveUp = setTimeout(() => void client.close(), 1000);
      await client.transport.terminateSession().catch(() => {});
      clearTimeout(giveUp);
    }
    await client?.close();
  }

  async #request<Result>(send: (client: Client) => Promise<Result>): Promise<Result> {
    this.#requests++;
    try {
      const client = await this.#connect();
      return await send(client).catch(async (error: unknown) => {
        // A restarted server refuses the old session before acting, with 404 by the protocol and often 400 in practice.
        if (!(error instanceof StreamableHTTPError && (error.code === 404 || error.code === 400))) throw error;
        this.#forget(client);
        return send(await this.#connect());
      });
    } finally {
      this.#requests--;
      this.#idle.refresh();
    }
  }

  #connect(): Promise<Client> {
    if (this.#connection) return this.#connection.ready;
    const client = new Client({ name: 'perdure', version: '1' });
    const ready = client.connect(transportTo(this.target)).then(
      () => watch(client),
      (cause: unknown) => {
        this.#forget(client);
        throw new Undelivered(`no connection could be made (${reasonOf(cause)})`, { cause });
      },
    );
    client.onclose = () => this.#forget(client);
    client.setNotificationHandler(ToolListChangedNotificationSchema, () => {
      this.#listing = undefined;
    });
    this.#connection = { client, ready };
    return ready;
  }

  #forget(client: Client): void {
    if (this.#connection?.client !== client) return;
    this.#connection = undefined;
    this.#listing = undefined;
  }

  /** Names no address or argument, since they may hold secrets. */
  #describe(error: unknown): string {
    const status = error instanceof StreamableHTTPError ? ` (HTTP ${error.code})` : '';
    return `The MCP server failed${status}: ${this.redact(reasonOf(error)).slice(0, 2000)}`;
  }
}

function transportTo(target: Target): Transport {
  if ('url' in target) {
    return new StreamableHTTPClientTransport(new URL(target.url), { requestInit: { headers: target.headers } });
  }
  // The SDK adds these unless they are unset. PATH finds the command, and Windows programs do not start without theirs.
  const withheld = process.platform === 'win32' ? [] : DEFAULT_INHERITED_ENV_VARS.filter((name) => name !== 'PATH');
  const unset = Object.fromEntries(withheld.map((name) => [name, undefined as never]));
  return new StdioClientTransport({ ...target, env: { ...unset, ...target.env }, maxBufferSize: MAX_CONTENT_BYTES });
}

/** Over HTTP nothing else closes the connection to a server that has died, and its calls would wait in vain. */
function watch(client: Client): Client {
  let checking = false;
  client.onerror = async () => {
    if (checking) return;
    checking = true;
    // A protocol error or a slow answer still comes from a live server.
    await client.ping().catch((error: unknown) => (error instanceof McpError ? undefined : client.close()));
    checking = false;
  };
  return client;
}

async function listTools(client: Client): Promise<ServerTool[]> {
  const tools: ServerTool[] = [];
  let cursor: string | undefined;
  for (let pages = 0; pages < MAX_PAGES; pages++) {
    const page = await client.request({ method: 'tools/list', params: { cursor } }, ListToolsResultSchema);
    tools.push(...page.tools);
    cursor = page.nextCursor;
    if (!cursor) return tools;
  }
  throw new Error(`its list of tools has more than ${MAX_PAGES} pages`);
}

function wasNotDelivered(error: unknown): boolean {
  if (error instanceof StreamableHTTPError) return Math.floor((error.code ?? 0) / 100) === 4;
  const code = error instanceof TypeError && (error.cause as NodeJS.ErrnoException | undefined)?.code;
  return error instanceof Undelivered || code === 'ECONNREFUSED' || code === 'ENOTFOUND';
}
