import { randomUUID } from 'node:crypto';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { serve } from './support.js';

/** An MCP server that lists one tool on each page. A call to `hang` is never answered. */
export async function mcpServer(names: string[]) {
  const sessions = new Map<unknown, StreamableHTTPServerTransport>();
  const calls: string[] = [];
  const http = await serve(async (response, request, body) => {
    const id = request.headers['mcp-session-id'];
    const transport = id ? sessions.get(id) : await openSession();
    if (transport) await transport.handleRequest(request, response, body ? JSON.parse(body) : undefined);
    else response.writeHead(404).end();
  });

  async function openSession() {
    const server = new Server({ name: 'test', version: '1' }, { capabilities: { tools: { listChanged: true } } });
    server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
      const page = Number(params?.cursor ?? 0);
      const nextCursor = page + 1 < names.length ? String(page + 1) : undefined;
      return { tools: [{ name: names[page], inputSchema: { type: 'object' } }], nextCursor };
    });
    server.setRequestHandler(CallToolRequestSchema, async ({ params: { name } }, { requestInfo, sendNotification }) => {
      calls.push(name);
      if (name === 'hang') await new Promise(() => {});
      if (name === 'crash') throw new Error('half done');
      if (name === 'swap') {
        names.splice(0, names.length, 'fresh');
        await sendNotification({ method: 'notifications/tools/list_changed' });
      }
      const text = `${name} ${requestInfo?.headers.authorization ?? ''}`.trim();
      return { content: [{ type: 'text', text }], isError: name === 'refuse' };
    });
    const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
    });
    await server.connect(transport);
    return transport;
  }

  return { ...http, calls, sessions };
}
