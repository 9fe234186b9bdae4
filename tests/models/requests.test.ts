import { describe, expect, test } from 'vitest';
import type { Message } from '../../src/protocol/model.js';
import { type Reply, WIRES } from '../support/model-server.js';
import { after, jsonOf, setUp, toolSpec, transcriptOf, user } from './support.js';

const tools = [toolSpec('orders.get')];
const thoughtfulCall: Reply = { reasoning: 'plan', text: 'Looking.', calls: [{ name: 'orders_get', args: { id: 1 } }] };
const refusal = (message: string): Reply => ({ status: 400, error: { type: 'invalid_request_error', message } });

/** The request up to the end of its transcript. */
const prefixOf = (raw = '') => raw.slice(0, raw.lastIndexOf('],"tool_choice"'));

describe.each(WIRES)('on %s', (wire) => {
  test('each request extends the last byte for byte, whichever model object writes it', async () => {
    const script = () => thoughtfulCall;
    const [first, second] = [await setUp(wire, script), await setUp(wire, script)];
    let messages: Message[] = [user('Hello')];
    let previous = '';
    for (const [step, toolChoice] of (['required', 'auto', 'auto', 'none'] as const).entries()) {
      const { generate, server } = step % 2 ? first : second;
      const reply = await generate({ tools, messages, toolChoice, maxOutputTokens: 900 - step });
      const raw = server.requests.at(-1)?.raw;
      expect(raw?.slice(0, previous.length)).toBe(previous);
      expect(raw?.split('signed:plan')).toHaveLength(step + 1);
      previous = prefixOf(raw);
      expect(previous).toContain('Hello');
      messages = [...after(reply, messages), user('And'), user('also')];
    }
  });

  test('an old message is not read again, and one that is replaced is', async () => {
    const { generate, server } = await setUp(wire, [{ calls: [{ name: 'a' }, { name: 'b' }] }]);
    const messages = after(await generate({ tools }));
    let reads = 0;
    const { content } = messages[2] as Message & { role: 'tool' };
    Object.defineProperty(messages[2], 'content', { enumerable: true, get: () => ++reads && content });
    await generate({ tools, messages });
    const firstReads = reads;
    await generate({ tools, messages: [...messages] });
    expect(reads).toBe(firstReads);

    const clipped = { ...messages[3], content: [{ type: 'text', text: 'clipped' }] } as Message;
    await generate({ tools, messages: messages.with(3, clipped) });
    expect(server.requests.at(-1)?.results.map(({ text }) => text)).toEqual(['ok', 'clipped']);
  });

  test('an echo repeats neither text nor arguments, and goes to no other model or wire', async () => {
    const reply = await (await setUp(wire, [thoughtfulCall])).generate({ tools });
    expect(reply.reasoning).toContain('plan');
    expect(JSON.stringify(reply.echo)).not.toMatch(/Looking|orders/);
    const others = [...WIRES.filter((other) => other !== wire).map((other) => [other, {}] as const)];
    for (const [other, options] of [
      ...others,
      [wire, { id: 'another' }],
      [wire, { as: 'https://other.test' }],
    ] as const) {
      const { generate, server } = await setUp(other, ['Done'], options);
      await generate({ tools, messages: after(reply) });
      expect(server.requests[0]?.raw).not.toContain('signed:');
      expect(server.requests[0]?.items.map(({ kind }) => kind)).toEqual(['user', 'assistant', 'call', 'result']);
    }
  });

  test('a signature that the provider no longer takes is left out, and later ones are kept', async () => {
    const { generate, server } = await setUp(wire, ({ number, raw }) => {
      if (raw.includes('signed:plan')) return refusal('This block is bound to a different conversation.');
      return { ...thoughtfulCall, reasoning: number === 1 ? 'plan' : 'fresh' };
    });
    const messages = after(await generate({ tools }));
    const reply = await generate({ tools, messages });
    await generate({ tools, messages: [...messages, ...after(reply, messages).slice(messages.length)] });
    expect(server.requests).toHaveLength(4);
    expect(server.requests[3]?.raw).toContain('signed:fresh');
  });

  test.each(['{"id": ', '[1]', 'two words'])(
    'the arguments %s come back raw and spoil no later request',
    async (args) => {
      const { generate } = await setUp(wire, [{ calls: [{ name: 'orders_get', args }] }, 'Done']);
      const reply = await generate({ tools });
      expect(reply.calls).toMatchObject([{ name: 'orders.get', arguments: args }]);
      expect(await generate({ tools, messages: after(reply) })).toMatchObject({ text: 'Done' });
    },
  );

  test('names with dots, long names and names that collide are translated both ways', async () => {
    const names = ['a.b', 'a_b', 'a b', `${'long.'.repeat(20)}x`, `${'long.'.repeat(20)}y`, '天気', '天候'];
    const { generate, lastBody } = await setUp(wire, ({ tools }) => ({ calls: tools.map((name) => ({ name })) }));
    const declared = names.map((name) => toolSpec(name));
    const reply = await generate({ tools: declared, toolChoice: { tool: 'a.b' } });
    expect(reply.calls.map(({ name }) => name)).toEqual(names);
    expect(JSON.stringify(lastBody().tool_choice)).toMatch(/"a_b_\w{8}"/);
    await generate({ tools: declared, messages: after(reply) });
  });

  test('calls to tools that the agent lacks stay well formed, even with no tools at all', async () => {
    const { generate, server } = await setUp(wire, [{ calls: [{ name: 'made.up' }, { name: '' }] }, 'Done']);
    const messages = after(await generate({ tools }));
    expect(await generate({ messages })).toMatchObject({ text: 'Done' });
    expect(server.requests[1]?.toolsOff).toBe(true);
  });

  test('toolChoice none keeps the tools', async () => {
    const { generate, server } = await setUp(wire, ['Done']);
    await generate({ tools, toolChoice: 'none' });
    expect(server.requests[0]).toMatchObject({ tools: ['orders_get'], toolsOff: true });
  });

  test('a provider that cannot force a tool is asked in words, which stay in the transcript', async () => {
    const { generate, server } = await setUp(wire, ({ body }) =>
      /auto/.test(JSON.stringify(body.tool_choice)) ? thoughtfulCall : refusal('tool_choice is not supported.'),
    );
    await generate({ tools, messages: after(await generate({ tools, toolChoice: { tool: 'orders.get' } })) });
    const [, asked, next] = server.requests;
    expect(asked?.items.at(-1)).toEqual({ kind: 'user', text: 'Call the tool orders_get before you answer.' });
    expect(next?.raw.startsWith(prefixOf(asked?.raw))).toBe(true);
  });

  test('a refusal that names nothing of ours is one request', async () => {
    const refusals: Reply[] = [
      refusal('Your prompt breaks our strict content policy.'),
      refusal('tools.0.input_schema: JSON schema is invalid.'),
      refusal('Invalid signature on the request.'),
      jsonOf({ detail: [{ msg: 'Field required', input: { tool_choice: 'required', strict: true } }] }, 422),
      { status: 401, error: { message: 'This key may not use tool_choice or cache_control.' } },
    ];
    const id = 'gpt-5-claude.strict';
    const { generate, failure, server } = await setUp(wire, [thoughtfulCall, ...refusals], { id });
    const closed = { type: 'object', properties: {}, additionalProperties: false };
    const request = { tools: [toolSpec('orders.get', closed)], output: closed, toolChoice: 'required' as const };
    const messages = after(await generate(request));
    for (const _refusal of refusals) await failure({ ...request, messages });
    expect(server.requests).toHaveLength(1 + refusals.length);
  });

  test.each(['tools.0.custom.strict: Extra inputs are not permitted', 'Unknown field: strict', 'Strict mode is off'])(
    'strict tools are given up for "%s"',
    async (wording) => {
      const { generate, server } = await setUp(wire, [refusal(wording), 'Done']);
      await generate({ tools: [toolSpec('get', { type: 'object', properties: {}, additionalProperties: false })] });
      expect(server.requests.map(({ raw }) => raw.includes('"strict":true'))).toEqual([true, false]);
    },
  );

  test('a refused extra is dropped once, and a refusal that dropping cannot cure is final', async () => {
    const caching = /prompt_cache_key|cache_control/;
    const { generate, server } = await setUp(wire, ({ raw }) => {
      const field = caching.exec(raw)?.[0];
      return field ? refusal(`Unknown field ${field}`) : 'Done';
    });
    await generate({ tools });
    await generate({ tools });
    expect(server.requests.map(({ raw }) => caching.test(raw))).toEqual([true, false, false]);

    const hopeless = await setUp(wire, [refusal('Bad tool_choice, strict or prompt_cache_key or cache_control')]);
    expect(await hopeless.failure({ tools })).toMatchObject({ code: 'invalid_request' });
    expect(hopeless.server.requests).toHaveLength(2);
  });

  test('the lowest cap holds', async () => {
    const { generate, server } = await setUp(wire, ['word '.repeat(500)], { maxOutputTokens: 200 });
    expect(await generate({ maxOutputTokens: 50 })).toMatchObject({ finish: 'length', usage: { outputTokens: 50 } });
    await generate({ maxOutputTokens: 5000 });
    await generate();
    expect(server.requests.map(({ maxOutputTokens }) => maxOutputTokens)).toEqual([50, 200, 200]);
    expect((await generate({ maxOutputTokens: 3 })).usage?.outputTokens).toBeLessThanOrEqual(3);
  });

  test('images and files reach the model from a task and from a tool, and odd parts fail nothing', async () => {
    const base64 = (text: string, encoding: BufferEncoding = 'utf8') => Buffer.from(text, encoding).toString('base64');
    const parts = (mark: string) => [
      { type: 'text' as const, text: 'half \ud83d' },
      { type: 'text' as const, text: ' ' },
      { type: 'image' as const, mediaType: 'image/PNG', data: base64(`${mark} image`) },
      { type: 'file' as const, mediaType: 'application/pdf', data: base64(`${mark} file`) },
      { type: 'file' as const, mediaType: 'text/csv', data: base64(`\ufeff${mark} café`, 'utf16le'), name: 'a.csv' },
      { type: 'file' as const, mediaType: 'application/zip', data: base64('zip') },
    ];
    const { generate, server } = await setUp(wire, ['Done']);
    const calls = ['one', 'two'].map((id) => ({ id, name: 'orders.get', arguments: '{}' }));
    const messages: Message[] = [
      { role: 'user', content: parts('task') },
      { role: 'assistant', text: '\n', calls },
      { role: 'tool', callId: 'one', name: 'orders.get', content: parts('tool'), isError: false },
      { role: 'tool', callId: 'two', name: 'orders.get', content: [{ type: 'text', text: '' }], isError: true },
    ];
    await generate({ tools, messages });
    const { raw } = server.requests[0] ?? {};
    for (const mark of ['task', 'tool']) {
      for (const sent of [base64(`${mark} image`), base64(`${mark} file`), `${mark} café`]) expect(raw).toContain(sent);
    }
    expect(raw).toContain('cannot open: application/zip');
    expect(raw).not.toMatch(/\\ud83d|PNG/);
  });
});

test('nothing is sent that the user did not set, but for caching and usage', async () => {
  const fields = {
    responses: 'model stream store include prompt_cache_key instructions input',
    chat: 'model stream stream_options prompt_cache_key messages',
    messages: 'model stream cache_control system messages max_tokens',
  };
  for (const wire of WIRES) {
    const { generate, lastBody } = await setUp(wire, ['Done']);
    await generate({ cacheKey: 'k'.repeat(200) });
    expect(Object.keys(lastBody()).join(' ')).toBe(fields[wire]);
  }
});

test('settings reach each wire in its own words, and body is merged in', async () => {
  const wanted = {
    responses: { reasoning: { effort: 'high', extra: 1 } },
    chat: { reasoning_effort: 'high' },
    messages: { thinking: { type: 'adaptive' }, output_config: { effort: 'high' } },
  };
  const hosted = { name: 'search', parameters: { type: 'object' } };
  const body = { reasoning: { extra: 1 }, tools: [hosted], prompt_cache_key: undefined };
  for (const wire of WIRES) {
    const options = { temperature: 0, reasoning: 'high', headers: { 'x-team': 'a' }, body } as const;
    const { generate, server, lastBody } = await setUp(wire, ['Done'], options);
    await generate({ tools });
    expect(lastBody()).toMatchObject({ temperature: 0, ...wanted[wire] });
    expect(lastBody()).not.toHaveProperty('prompt_cache_key');
    expect(server.requests[0]).toMatchObject({ headers: { 'x-team': 'a' }, tools: ['orders_get', 'search'] });
  }
});

describe('Claude', () => {
  test('gets a cap that fits the window and the model', async () => {
    const capOf = async (id: string, room: number) => {
      const { generate, lastBody } = await setUp('messages', ['Done'], { id });
      await generate({ room });
      return lastBody().max_tokens;
    };
    expect(await capOf('claude-opus-5', 900_000)).toBe(16_000);
    expect(await capOf('claude-opus-5', 700)).toBe(700);
    expect(await capOf('claude-3-haiku-20240307', 900_000)).toBe(4096);
  });

  test('thinks within a budget that fits the cap, and is then not forced', async () => {
    const options = { id: 'claude-haiku-4-5', reasoning: 'high' } as const;
    const { generate, server } = await setUp('messages', ['Done'], options);
    for (const maxOutputTokens of [undefined, 4000, 1000]) {
      await generate({ tools, toolChoice: 'required', maxOutputTokens });
    }
    expect(server.requests.map(({ body }) => body.thinking?.budget_tokens)).toEqual([12_000, 3000, undefined]);
    expect(server.rejected).toEqual([]);
  });

  test('is not sent thinking whose past has changed', async () => {
    const { generate, lastBody } = await setUp('messages', [thoughtfulCall]);
    const messages = after(await generate({ tools }));
    await generate({ tools, messages: messages.with(1, { ...messages[1], detached: true } as Message) });
    expect(lastBody().messages[1].content).toMatchObject([{ type: 'text' }, { type: 'tool_use' }]);
  });
});

describe('a compatible server', () => {
  const foreign = after({ text: '', calls: [{ id: '', name: 'orders.get', arguments: '{}' }], finish: 'stop' });
  const bodyAt = async (as: string, id: string) => {
    const { generate, lastBody } = await setUp('chat', ['Done'], { as, id });
    await generate({ tools, messages: [...foreign, user('And?')], maxOutputTokens: 99 });
    return lastBody();
  };

  test('gets the cap under the name that it obeys', async () => {
    expect(await bodyAt('http://localhost:11434/v1', 'qwen3')).toHaveProperty('max_tokens', 99);
    expect(await bodyAt('https://api.openai.com/v1', 'o3')).toHaveProperty('max_completion_tokens', 99);
    const script = [refusal("'max_tokens' is not supported. Use 'max_completion_tokens' instead."), 'Done'];
    const { generate, lastBody } = await setUp('chat', script, { id: 'alias' });
    await generate({ maxOutputTokens: 99 });
    expect(lastBody()).toHaveProperty('max_completion_tokens', 99);
  });

  test('gets a cache mark where it passes one on to Claude', async () => {
    expect(await bodyAt('https://openrouter.ai/api/v1', 'anthropic/claude-sonnet-5')).toHaveProperty('cache_control');
    expect(await bodyAt('https://openrouter.ai/api/v1', 'qwen/qwen3')).not.toHaveProperty('cache_control');
  });

  test("gets another model's calls in the form that it demands", async () => {
    const mistral = await bodyAt('https://api.mistral.ai/v1', 'mistral-large-latest');
    expect(mistral.messages.map(({ role }: Message) => role).join()).toBe('system,user,assistant,tool,assistant,user');
    expect(mistral.messages[3].tool_call_id).toMatch(/^[a-z0-9]{9}$/i);
    expect(mistral).not.toHaveProperty('prompt_cache_key');
    const deepseek = await bodyAt('https://api.deepseek.com', 'deepseek-reasoner');
    expect(transcriptOf(deepseek)[2]).toHaveProperty('reasoning_content', '');
    const gemini = await bodyAt('https://generativelanguage.googleapis.com/v1beta/openai/', 'gemini-3-pro-preview');
    expect(gemini.messages[2].tool_calls[0].extra_content.google).toHaveProperty('thought_signature');
  });
});
