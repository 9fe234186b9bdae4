import { type McpOptions, mcp } from 'perdure/tools';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import type { Toolset } from '../../src/agent/tool.js';
import { mcpServer } from './mcp-server.js';
import { fault, invoke, referenceServer, refusal, runOf, serve } from './support.js';

afterEach(() => vi.unstubAllEnvs());

function connect(options: McpOptions): Toolset {
  const toolset = mcp(options);
  onTestFinished(() => toolset.close?.());
  return toolset;
}

const namesIn = async (toolset: Toolset) => (await toolset.list(runOf())).map(({ name }) => name);

test('every page of tools is listed once, filtered, named, and taken to write', async () => {
  const { url, requests } = await mcpServer(['a', 'b.c', 'd']);
  const toolset = connect({
    url,
    allow: ['b.c', 'd'],
    prefix: 'x',
    approval: true,
    overrides: { d: { effect: 'read', approval: false } },
  });
  expect(await toolset.list(runOf())).toMatchObject([
    { name: 'x_b_c', effect: 'write', approval: true },
    { name: 'x_d', effect: 'read', approval: false },
  ]);
  expect(await invoke(toolset, 'x_b_c', {})).toBe('b.c');
  expect(requests.filter(({ body }) => body.includes('tools/list'))).toHaveLength(3);
});

test('isError is an answer, and a crash in the server is a fault', async () => {
  const toolset = connect({ url: (await mcpServer(['refuse', 'crash'])).url });
  await expect(invoke(toolset, 'refuse', {})).rejects.toMatchObject(refusal(/^refuse$/));
  await expect(invoke(toolset, 'crash', {})).rejects.toMatchObject(fault(/half done/));
});

test('the list follows the server', async () => {
  const toolset = connect({ url: (await mcpServer(['swap'])).url });
  await invoke(toolset, 'swap', {});
  expect(await namesIn(toolset)).toEqual(['fresh']);
});

test('a server that restarts gets a new session, and each call once', async () => {
  const server = await mcpServer(['pay']);
  const toolset = connect({ url: server.url });
  await invoke(toolset, 'pay', {});
  server.sessions.clear();
  expect(await invoke(toolset, 'pay', {})).toBe('pay');
  expect(server.calls).toEqual(['pay', 'pay']);
});

test('a write that was cut off is a fault, and one that was never sent is refused', async () => {
  const server = await mcpServer(['hang']);
  const tools = [...(await connect({ url: server.url }).list(runOf()))];
  const running = invoke(tools, 'hang', {});
  await expect.poll(() => server.calls).toEqual(['hang']);
  server.close();
  await expect(running).rejects.toMatchObject(fault(/MCP server failed/));
  await expect(invoke(tools, 'hang', {})).rejects.toMatchObject(refusal(/no connection could be made/));
});

test('tenants have their own sessions, and their headers stay out of outputs', async () => {
  const server = await mcpServer(['who']);
  const toolset = connect({
    url: server.url,
    headers: ({ tenant }) => ({ authorization: `Bearer token-of-${tenant}` }),
  });
  for (const tenant of ['acme', 'zeta', 'acme']) {
    expect(await invoke(toolset, 'who', {}, { tenant })).toBe('who [redacted]');
  }
  const sent = server.requests
    .filter(({ body }) => body.includes('tools/call'))
    .map(({ headers }) => headers.authorization);
  expect(sent).toEqual(['Bearer token-of-acme', 'Bearer token-of-zeta', 'Bearer token-of-acme']);
  expect(server.sessions.size).toBe(2);
});

test('a child server gets only its own environment, gives images, and is started again if it dies', async () => {
  vi.stubEnv('WORKER_SECRET', 'hush');
  const { command, args } = referenceServer('everything');
  const announce = ['--import', 'data:text/javascript,process.env.PID=process.pid'];
  const toolset = connect({ command, args: [...announce, ...args], env: { GIVEN: 'yes' } });
  const environment = async () => JSON.parse(await invoke(toolset, 'get-env', {}));

  const first = await environment();
  expect(Object.keys(first).sort()).toEqual(['GIVEN', 'PATH', 'PID']);
  expect(await invoke(toolset, 'get-tiny-image', {})).toContainEqual(
    expect.objectContaining({ type: 'image', mediaType: 'image/png' }),
  );
  await expect(invoke(toolset, 'get-sum', { a: 'one', b: 2 })).rejects.toThrow(/invalid input/);

  process.kill(Number(first.PID), 'SIGKILL');
  await vi.waitFor(() => expect(() => process.kill(Number(first.PID), 0)).toThrow(), 30_000);
  const second = await environment();
  expect(second.PID).not.toBe(first.PID);
  await toolset.close?.();
  expect(() => process.kill(Number(second.PID), 0)).toThrow(/ESRCH/);
});

test('a command that does not exist is named', async () => {
  await expect(namesIn(connect({ command: 'no-such-server' }))).rejects.toMatchObject(fault(/no-such-server ENOENT/));
});

test('closing does not wait for a server that never answers', async () => {
  const server = await serve(() => {});
  const toolset = mcp({ url: server.url });
  const listing = expect(namesIn(toolset)).rejects.toMatchObject(fault(/no connection could be made/));
  await expect.poll(() => server.requests).toHaveLength(1);
  await toolset.close?.();
  await listing;
}, 30_000);
