import { webSearch } from 'perdure/tools';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { fault, invoke, refusal, serve } from './support.js';

const KEY = 'key-0123456789';
const result = { title: "Rust's Vec<T>", url: 'https://example.com/vec', snippet: 'Push & pop' };

const providers = [
  {
    provider: 'brave',
    request: {
      method: 'GET',
      url: '/res/v1/web/search?q=a+%26+b&count=5&text_decorations=false',
      headers: { 'x-subscription-token': KEY, accept: 'application/json' },
    },
    found: { web: { results: [{ title: 'Rust&#x27;s Vec<T>', url: result.url, description: 'Push &amp; pop' }] } },
    empty: [{ type: 'search' }, { type: 'search', web: null }],
    errors: [[422, { error: { code: 'SUBSCRIPTION_TOKEN_INVALID' } }, /422.*TOKEN_INVALID/]],
  },
  {
    provider: 'serper',
    request: { method: 'POST', url: '/search', headers: { 'x-api-key': KEY }, body: '{"q":"a & b","num":5}' },
    found: { organic: [{ title: result.title, link: result.url, snippet: result.snippet, position: 1 }] },
    empty: [{ organic: [] }, { searchParameters: {} }],
    errors: [
      [403, { message: 'Unauthorized.', statusCode: 403 }, /403.*Unauthorized/],
      [400, { message: 'Not enough credits', statusCode: 400 }, /Not enough credits/],
    ],
  },
  {
    provider: 'tavily',
    request: {
      method: 'POST',
      url: '/search',
      headers: { authorization: `Bearer ${KEY}`, 'content-type': 'application/json' },
      body: '{"query":"a & b","max_results":5}',
    },
    found: { results: [{ title: result.title, url: result.url, content: result.snippet, score: 0.9 }] },
    empty: [{ results: [] }],
    errors: [[432, { detail: { error: 'Over the usage limit' } }, /432.*usage limit/]],
  },
] as const;

afterEach(() => vi.unstubAllEnvs());

describe.each(providers)('$provider', ({ provider, request, found, empty, errors }) => {
  async function search(status: number, reply: unknown) {
    const server = await serve((response) => response.writeHead(status).end(JSON.stringify(reply)));
    const output = await invoke(webSearch({ provider, apiKey: KEY, baseURL: server.url }), 'search_web', {
      query: 'a & b',
    });
    return { output, sent: server.requests[0] };
  }

  test('is asked in its own way, and gives the common shape', async () => {
    const { output, sent } = await search(200, found);
    expect(sent).toMatchObject(request);
    expect(output).toEqual({ results: [result] });
    for (const reply of empty) expect((await search(200, reply)).output).toEqual({ results: [] });
  });

  test('a bad key or a spent quota is an answer, and an outage is a fault', async () => {
    for (const [status, reply, message] of errors) {
      await expect(search(status, reply)).rejects.toMatchObject(refusal(message));
    }
    await expect(search(429, {})).rejects.toMatchObject(fault(/429/));
    await expect(search(200, '<html>')).rejects.toMatchObject(fault(/other than results/));
    await expect(search(401, `bad key ${KEY}`)).rejects.toMatchObject(refusal(/bad key \[redacted\]/));
  });
});

test('num_results is from 1 to 10, and holds even if the provider gives more', async () => {
  const organic = Array(10).fill({ title: 'No snippet', link: result.url });
  const server = await serve((response) => response.end(JSON.stringify({ organic })));
  vi.stubEnv('SERPER_API_KEY', KEY);
  const tool = webSearch({ provider: 'serper', baseURL: server.url });
  expect((await invoke(tool, 'search_web', { query: 'q', num_results: 2 })).results).toHaveLength(2);
  await expect(invoke(tool, 'search_web', { query: 'q', num_results: 11 })).rejects.toThrow(/invalid input/);

  vi.stubEnv('SERPER_API_KEY', '');
  await expect(invoke(tool, 'search_web', { query: 'q' })).rejects.toMatchObject(refusal(/set SERPER_API_KEY/));
});

test('the key does not follow a redirect', async () => {
  const other = await serve((response) => response.end('{}'));
  const server = await serve((response) => response.writeHead(302, { location: other.url }).end());
  const tool = webSearch({ provider: 'brave', apiKey: KEY, baseURL: server.url });
  await expect(invoke(tool, 'search_web', { query: 'q' })).rejects.toThrow(/302/);
  expect(other.requests).toEqual([]);
});
