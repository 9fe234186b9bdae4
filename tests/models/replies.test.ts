import { describe, expect, test } from 'vitest';
import type { Message } from '../../src/protocol/model.js';
import { type Reply, WIRES } from '../support/model-server.js';
import { after, jsonOf, modelOn, requestWith, serve, setUp, streamOf, toolSpec } from './support.js';

const tools = [toolSpec('a'), toolSpec('b')];

describe.each(WIRES.flatMap((wire) => [true, false].map((stream) => ({ wire, stream }))))(
  'on $wire with stream $stream',
  ({ wire, stream }) => {
    test('text, parallel calls and usage are read', async () => {
      const calls = [
        { id: 'x', name: 'a', args: { city: 'São Paulo 🌆' } },
        { id: 'y', name: 'b', args: {} },
      ];
      const usage = { input: 100, cached: 60, output: 7 };
      const { generate } = await setUp(wire, [{ text: 'One 二 three', calls, usage, delayMs: 0 }], { stream });
      const deltas: string[] = [];
      expect(await generate({ tools, onText: (text) => deltas.push(text) })).toEqual({
        text: 'One 二 three',
        calls: calls.map(({ args, ...call }) => ({ ...call, arguments: JSON.stringify(args) })),
        finish: 'stop',
        usage: { inputTokens: 100, cachedTokens: 60, cacheWriteTokens: 0, outputTokens: 7 },
      });
      expect(deltas).toEqual(stream ? ['One ', '二 ', 'three'] : ['One 二 three']);
    });

    test('a cut-off, a refusal and missing usage are told apart', async () => {
      const script: Reply[] = [
        { calls: [{ name: 'a', args: '{"x": 1' }], finish: 'length' },
        { text: 'No.', finish: 'refusal' },
        { text: 'Hi', usage: false },
      ];
      const { generate } = await setUp(wire, script, { stream });
      expect(await generate({ tools })).toMatchObject({ finish: 'length' });
      expect(await generate()).toMatchObject({ finish: 'refusal', text: 'No.' });
      expect(await generate()).toEqual({ finish: 'stop', text: 'Hi', calls: [] });
    });
  },
);

test('a thousand calls at once, on all wires, each get their own reply', async () => {
  let release = () => {};
  const allArrived = new Promise<void>((resolve) => {
    release = resolve;
  });
  const server = await serve(async ({ number, instructions }) => {
    if (number === 1000) release();
    await allArrived;
    return instructions;
  });
  const marks = Array.from({ length: 1000 }, (_, index) => `call ${index}`);
  const models = WIRES.map((wire) => modelOn(wire, { baseURL: server.url }));
  const replies = await Promise.all(
    marks.map((instructions, index) => models[index % models.length]?.generate(requestWith({ instructions }))),
  );
  expect(replies.map((reply) => reply?.text)).toEqual(marks);
});

test.for(['text/event-stream', 'application/json'])('a reply of %s that never ends is given up', async (type) => {
  const chunk = Buffer.alloc(2 ** 20, type.includes('json') ? ' ' : ': keep going\n');
  const body = new ReadableStream({ pull: (controller) => controller.enqueue(chunk) });
  const fetch = async () => new Response(body, { headers: { 'content-type': type } });
  await expect(modelOn('chat', { fetch }).generate(requestWith())).rejects.toMatchObject({
    code: 'malformed_reply',
    message: expect.stringContaining('more than 128 MB'),
  });
});

describe('on chat', () => {
  const delta = (fields: object, more = {}) => ({ choices: [{ delta: fields, ...more }] });
  const fragment = (where: object, name: string | undefined, json: unknown) =>
    delta({ tool_calls: [{ ...where, function: { name, arguments: json } }] });
  const read = async (...events: object[]) =>
    (await setUp('chat', [streamOf(...events, '[DONE]')])).generate({ tools });

  test.each<[string, [object, string | undefined, unknown][]]>([
    [
      'no index',
      [
        [{ id: 'p' }, 'a', '{"n":'],
        [{}, undefined, '1}'],
        [{ id: 'q' }, 'a', '{"n":2}'],
      ],
    ],
    [
      'one index',
      [
        [{ index: 0, id: 'p' }, 'a', '{"n":1}'],
        [{ index: 0, id: 'q' }, 'a', '{"n":2}'],
      ],
    ],
    [
      'one index and blank ids',
      [
        [{ index: 0, id: '' }, 'a', '{"n":1}'],
        [{ index: 0, id: '' }, 'a', '{"n":2}'],
      ],
    ],
    [
      'one id',
      [
        [{ index: 1, id: 'p' }, 'a', '{"n":1}'],
        [{ index: 2, id: 'p' }, 'a', { n: 2 }],
      ],
    ],
    [
      'repeated names',
      [
        [{ index: 0, id: 'p' }, 'a', '{"n":'],
        [{ index: 0, id: 'p' }, 'a', '1}'],
        [{ index: 1 }, 'a', '{"n":2}'],
      ],
    ],
    [
      'interleaving',
      [
        [{ index: 0 }, 'a', '{"n":'],
        [{ index: 1 }, 'a', '{"n":'],
        [{ index: 0, id: 'r' }, '', '1}'],
        [{ index: 1 }, '', '2}'],
      ],
    ],
  ])('calls streamed with %s are kept apart', async (_kind, fragments) => {
    const { calls } = await read(...fragments.map((parts) => fragment(...parts)));
    expect(calls.map((call) => call.name + call.arguments)).toEqual(['a{"n":1}', 'a{"n":2}']);
  });

  test('empty arguments are an empty object', async () => {
    const { calls } = await read(...['', 'null', null].map((json, index) => fragment({ index }, 'a', json)));
    expect(calls.map((call) => call.arguments)).toEqual(['{}', '{}', '{}']);
  });

  test('the upstream label of a cut-off wins, and a filter is a refusal', async () => {
    const cutOff = delta({}, { finish_reason: 'tool_calls', native_finish_reason: 'MAX_TOKENS' });
    expect(await read(fragment({}, 'a', '{"n'), cutOff)).toMatchObject({ finish: 'length' });
    expect(await read(delta({}, { finish_reason: 'content_filter' }))).toMatchObject({ finish: 'refusal' });
  });

  test('thinking in a list of parts is not text, and repeated usage counts once with its reasoning', async () => {
    const usage = { prompt_tokens: 10, completion_tokens: 2, total_tokens: 50, prompt_cache_hit_tokens: 4 };
    const thinking = { type: 'thinking', thinking: [{ type: 'text', text: 'Hmm' }] };
    const events = [delta({ content: [thinking] }), { ...delta({ content: '4' }), usage }, { choices: [], usage }];
    expect(await read(...events)).toMatchObject({
      text: '4',
      reasoning: 'Hmm',
      finish: 'stop',
      usage: { inputTokens: 10, outputTokens: 40, cachedTokens: 4 },
    });
  });

  test('signatures go back in place, and those that cover the past only while it holds', async () => {
    const detail = { type: 'reasoning.text', index: 0, format: 'anthropic-claude-v1' };
    const extra_content = { google: { thought_signature: 'gemini' } };
    const events = [{ text: 'Let ' }, { text: 'me' }, { signature: 'claude' }].map((part) =>
      delta({ reasoning_details: [{ ...detail, ...part }] }),
    );
    const script = [streamOf(...events, fragment({ extra_content }, 'a', '{}'), '[DONE]')];
    const { generate, lastBody } = await setUp('chat', script);
    const messages = after(await generate({ tools }));
    await generate({ tools, messages });
    expect(lastBody().messages[2]).toMatchObject({
      reasoning_details: [{ ...detail, text: 'Let me', signature: 'claude' }],
      tool_calls: [{ extra_content }],
    });
    await generate({ tools, messages: messages.with(1, { ...messages[1], detached: true } as Message) });
    expect(lastBody().messages[2]).not.toHaveProperty('reasoning_details');
  });

  test('a whole reply is read whatever its content type', async () => {
    const raw = {
      status: 200,
      headers: { 'content-type': 'text/plain' },
      body: '{"choices":[{"message":{"content":"Hi"}}]}',
    };
    expect(await (await setUp('chat', [{ raw }], { stream: false })).generate()).toMatchObject({ text: 'Hi' });
  });

  test('a stream with comments, CRLF, no content type and no last blank line is read', async () => {
    const body = `: wait\r\n\r\ndata:${JSON.stringify(delta({ content: 'Hi' }, { finish_reason: 'stop' }))}`;
    const { generate } = await setUp('chat', [{ raw: { status: 200, headers: {}, body } }]);
    expect(await generate()).toMatchObject({ text: 'Hi', finish: 'stop' });
  });
});

describe('on responses', () => {
  const done = (item: object) => ({ type: 'response.output_item.done', item });
  const message = (id: string, text: string) => ({ type: 'message', id, content: [{ type: 'output_text', text }] });
  const call = { type: 'function_call', id: 'fc', call_id: 'c', name: 'a', arguments: '{}' };
  const thought = (encrypted_content?: string) => ({ type: 'reasoning', id: 'rs', summary: [], encrypted_content });
  const replayed = async (items: object[], output: object[]) => {
    const script = [streamOf(...items.map(done), { type: 'response.completed', response: { output } })];
    const { generate, lastBody } = await setUp('responses', script);
    await generate({ tools, messages: after(await generate({ tools })) });
    return lastBody().input.slice(1, -1);
  };

  test('items go back in order with their phase and their own ciphertext, but for reasoning that nothing follows', async () => {
    const items = [thought('right'), { ...message('m', 'First.'), phase: 'commentary' }, call, message('n', 'Then.')];
    expect(await replayed([...items, thought('last')], [thought('wrong')])).toMatchObject([
      { encrypted_content: 'right' },
      { id: 'm', phase: 'commentary', content: [{ text: 'First.' }] },
      { id: 'fc', call_id: 'id_1_0' },
      { id: 'n', content: [{ text: 'Then.' }] },
    ]);
  });

  test('without ciphertext, no item names an id', async () => {
    expect(await replayed([thought(), { type: 'file_search_call', id: 'fs' }, call], [])).toEqual([
      { type: 'function_call', call_id: 'id_1_0', name: 'a', arguments: '{}' },
    ]);
  });
});

describe('on messages', () => {
  const content = [
    { type: 'redacted_thinking', data: 'secret' },
    { type: 'text', text: 'Fetching. ' },
    { type: 'server_tool_use', id: 's', name: 'web_fetch', input: { url: 'u' } },
    { type: 'web_fetch_tool_result', tool_use_id: 's', content: {} },
    { type: 'thinking', thinking: '', signature: 'sig' },
    { type: 'text', text: 'Done.' },
  ];

  test("blocks go back unchanged and in order, and the provider's own calls are not ours to run", async () => {
    const usage = { input_tokens: 1, cache_read_input_tokens: 20, cache_creation_input_tokens: 300, output_tokens: 4 };
    const { generate, lastBody } = await setUp('messages', [jsonOf({ content, stop_reason: 'end_turn', usage })]);
    const reply = await generate();
    expect(reply).toMatchObject({
      text: 'Fetching. Done.',
      calls: [],
      usage: { inputTokens: 321, cacheWriteTokens: 300 },
    });
    await generate({ messages: after(reply) });
    expect(lastBody().messages[1].content).toEqual(content);
  });

  test('a reply that broke its schema is malformed, and a full window is an overflow', async () => {
    const stops = ['schema_enforcement_failed', 'model_context_window_exceeded'];
    const { failure } = await setUp(
      'messages',
      stops.map((stop_reason) => jsonOf({ content, stop_reason })),
    );
    expect(await failure()).toMatchObject({ code: 'malformed_reply', billed: true });
    expect(await failure()).toMatchObject({ code: 'context_overflow', billed: true });
  });
});
