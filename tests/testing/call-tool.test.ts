import { agent, ToolError, tool } from 'perdure';
import { callTool, scriptedModel } from 'perdure/testing';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { anyTool } from '../support/harness.js';

const double = tool({
  name: 'double',
  description: '',
  input: z.object({ n: z.number() }),
  effect: 'read',
  execute: ({ n }) => n * 2,
});
const tools = [
  double,
  anyTool('guarded', (_input, call) => call.context, { permissions: ['admin'] }),
  anyTool('declines', () => Promise.reject(new ToolError('No such order.'))),
  anyTool('breaks', () => Promise.reject(new Error('Boom.'))),
  anyTool('breaks_writing', () => Promise.reject(new Error('Boom.')), { effect: 'write' }),
  anyTool('hangs', () => new Promise(() => {}), { timeout: 10 }),
  anyTool('defers', (_input, call) => call.defer()),
  anyTool('long', () => 'x'.repeat(100_000)),
  { list: async () => [anyTool('listed')] },
];
const subject = agent({ name: 'subject', instructions: '', model: scriptedModel([]), tools });

test.each([
  ['double', '{"n":', 'malformed_json_arguments'],
  ['double', '{"n":"2"}', 'validation_failed'],
  ['double', '{"n":2,"more":1}', 'validation_failed'],
  ['missing', '{}', 'unauthorized_tool'],
  ['guarded', '{}', 'unauthorized_tool'],
  ['declines', '{}', 'tool_error'],
  ['breaks', '{}', 'tool_execution_exception'],
  ['breaks_writing', '{}', 'outcome_unknown'],
  ['hangs', '{}', 'timeout'],
])('%s with %s is %s', async (name, json, status) => {
  expect(await callTool(subject, name, json)).toEqual({
    status,
    output: { error: status, message: expect.any(String) },
  });
});

test('gives the whole output of a call that is let through', async () => {
  expect(await callTool(subject, 'double', '{"n":2}')).toEqual({ status: 'ok', output: 4 });
  expect(await callTool(subject, 'double', { n: 3 })).toEqual({ status: 'ok', output: 6 });
  expect((await callTool(subject, 'guarded', {}, { permissions: ['admin'], context: 'mine' })).output).toBe('mine');
  expect((await callTool(subject, 'long')).output).toHaveLength(100_000);
  expect((await callTool(subject, 'listed')).status).toBe('ok');
  expect((await callTool(subject, 'defers')).status).toBe('deferred');
});
