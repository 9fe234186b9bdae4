import { expect, test, vi } from 'vitest';
import { runToEnd } from '../support/harness.js';

test('the assistant example verifies a power in Python', async () => {
  vi.stubEnv('OPENAI_API_KEY', '');
  const { assistant } = await import('../../examples/assistant.js');
  const { result, calls } = await runToEnd(assistant, 'What is 2 to the power of 32? Verify it in Python.');
  expect(calls).toMatchObject([{ tool: 'run_python', status: 'ok', output: { value: '4294967296' } }]);
  expect(result.answer).toContain('4294967296');
});
