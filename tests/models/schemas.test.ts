import { Validator } from '@cfworker/json-schema';
import { describe, expect, test } from 'vitest';
import { z } from 'zod';
import { compileSchema, type SchemaSource } from '../../src/agent/schema.js';
import { readTools } from '../support/model-server/read.js';
import { WIRES } from '../support/model-server.js';
import { setUp, toolSpec } from './support.js';

const Tree = z.object({
  name: z.string().optional(),
  get children() {
    return z.array(Tree).optional();
  },
});
const Shape = z.discriminatedUnion('kind', [
  z.object({ kind: z.literal('kept'), size: z.number().nullable() }),
  z.object({ kind: z.literal('dropped'), size: z.number().optional() }),
]);

interface Case {
  schema: SchemaSource;
  declared: object;
  /** What OpenAI's strict mode makes a model send. Absent when the schema cannot be strict there. */
  strict?: object;
}

const CASES: Record<string, Case> = {
  'optional fields and defaults': {
    schema: z.object({
      id: z.int(),
      unit: z.enum(['c', 'f']).default('c'),
      to: z.email().optional(),
      note: z.string().nullable(),
    }),
    declared: { id: 1, note: null },
    strict: { id: 1, unit: null, to: null, note: null },
  },
  unions: {
    schema: z.object({ shapes: z.array(Shape) }),
    declared: { shapes: [{ kind: 'kept', size: null }, { kind: 'dropped' }] },
    strict: { shapes: ['kept', 'dropped'].map((kind) => ({ kind, size: null })) },
  },
  recursion: {
    schema: z.object({ tree: Tree }),
    declared: { tree: { children: [{ name: 'null' }] } },
    strict: { tree: { name: null, children: [{ name: 'null', children: null }] } },
  },
  'a field that may be absent or null': { schema: z.object({ a: z.string().nullish() }), declared: { a: null } },
  records: { schema: z.object({ tags: z.record(z.string(), z.number().nullable()) }), declared: { tags: { a: null } } },
  'tuples and any value': {
    schema: z.object({ at: z.tuple([z.number()]), any: z.any() }),
    declared: { at: [1], any: {} },
  },
  'a union at the root': { schema: Shape, declared: { kind: 'kept', size: null } },
  'an open JSON Schema': { schema: { properties: { a: { type: 'array' } } }, declared: { a: [1], more: true } },
};

describe.each(WIRES)('on %s', (wire) => {
  test.each(Object.entries(CASES))(
    'a tool with %s gets what it declared',
    async (_name, { schema, declared, strict }) => {
      const args = (wire !== 'messages' && strict) || declared;
      const compiled = compileSchema('The input', schema);
      const { generate, lastBody } = await setUp(wire, [{ calls: [{ name: 'tool', args }] }]);
      const { calls } = await generate({ tools: [toolSpec('tool', compiled.json)] });
      const [sent] = readTools(lastBody());
      if (wire !== 'messages') expect(Boolean(sent?.strict)).toBe(Boolean(strict));
      expect(new Validator(sent?.parameters, '2020-12').validate(args).errors).toEqual([]);
      expect(JSON.parse(calls[0]?.arguments ?? '')).toEqual(declared);
      expect(await compiled.check(declared)).toMatchObject({ ok: true });
    },
  );

  test('a typed answer is enforced where it can be, and comes back as declared', async () => {
    const output = compileSchema('The output', z.object({ total: z.number(), note: z.string().optional() })).json;
    const { generate, server } = await setUp(wire, [wire === 'messages' ? '{"total":1}' : '{"total":1,"note":null}']);
    expect(await generate({ output, tools: [toolSpec('a')] })).toMatchObject({ text: '{"total":1}' });
    await generate({ output: { type: 'array', items: { type: 'string' } } });
    expect(server.requests.map(({ raw }) => raw.includes('json_schema'))).toEqual([true, false]);
  });
});

test("a local model is not held to the answer's schema while it has tools to call", async () => {
  const output = compileSchema('The output', z.object({ total: z.number() })).json;
  const { generate, server } = await setUp('chat', ['{}'], { id: 'qwen3' });
  await generate({ output, tools: [toolSpec('a')] });
  await generate({ output });
  expect(server.requests.map(({ body }) => 'response_format' in body)).toEqual([false, true]);
});

test("Claude's strict tools stay within its limits, and state what it does not enforce", async () => {
  const strictness = async (schema: z.ZodType, count: number) => {
    const { generate, lastBody } = await setUp('messages', ['Done']);
    const { json } = compileSchema('The input', schema);
    await generate({ tools: Array.from({ length: count }, (_, index) => toolSpec(`tool${index}`, json)) });
    return readTools(lastBody()).filter(({ strict }) => strict);
  };
  const bounded = await strictness(z.object({ n: z.int().min(3).describe('Count') }), 25);
  expect(bounded).toHaveLength(20);
  expect(bounded[0]?.parameters.properties.n).toEqual({ type: 'integer', description: 'Count (minimum: 3)' });
  expect(await strictness(z.object({ a: z.string(), b: z.string() }).partial(), 15)).toHaveLength(12);
  expect(await strictness(z.object({ a: Shape }), 15)).toHaveLength(8);
  expect(await strictness(Tree, 1)).toHaveLength(0);
});
