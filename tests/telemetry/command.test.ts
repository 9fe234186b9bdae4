import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { devNull } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { connect } from 'perdure';
import { expect, onTestFinished, test } from 'vitest';
import { unique } from '../support/harness.js';

const main = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
const perdure = async (...words) => (await promisify(execFile)(process.execPath, [main, ...words])).stdout;

test('perdure worker serves its health, and perdure show --trace prints what it did', async () => {
  const taskQueue = unique('command');
  const file = fileURLToPath(new URL('agents.ts', import.meta.url));
  const env = { ...process.env, PERDURE_TASK_QUEUE: taskQueue, SPANS_FILE: devNull };
  const worker = spawn(process.execPath, [main, 'worker', file, '--monitor-port', '0'], { env });
  onTestFinished(async () => void (worker.kill('SIGKILL') && (await once(worker, 'exit'))));
  let printed = '';
  worker.stderr.on('data', (chunk) => {
    printed += chunk;
  });
  await expect.poll(() => printed).toContain('/metrics');
  const [url] = /http:\/\/127\.0\.0\.1:\d+/.exec(printed);
  expect((await fetch(`${url}/health`)).status).toBe(200);

  const client = await connect({ taskQueue });
  onTestFinished(() => client.close());
  const run = await client.start('lead', 'Find it.');
  await run.result();
  const [table, json] = await Promise.all([
    perdure('show', run.id, '--trace'),
    perdure('show', run.id, '--trace', '--json'),
  ]);
  expect(JSON.parse(json)).toEqual(await run.trace());
  expect(
    table
      .trim()
      .split('\n')
      .map((row) => row.split(/ +/, 4).join(' ')),
  ).toEqual([
    'TURN ACTION NAME STATUS',
    '1 model_call large ok',
    '1 tool_call clerk ok',
    '1.1~1 model_call small ok',
    '1.1~1 tool_call lookup ok',
    '1.1~2 model_call small ok',
    '2 model_call large ok',
  ]);
});
