import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { agentFile, makeProject, ROOT } from '../support/cli.js';
import { startModelServer } from '../support/model-server.js';
import { lacks } from '../support/programs.js';

const SUPPORT = join(ROOT, 'examples/support.ts');
const RUN_ID = /run (cli-\w+)/;

// Two tests mostly wait, for 30 s and for a dead worker's lease, so the others take turns beside them.
vi.setConfig({ maxConcurrency: 3 });

describe.concurrent('perdure run', () => {
  test('it says at once why it is held up, and gives up on a provider that has never answered', async (context) => {
    await using server = await startModelServer(() => ({ status: 503 }));
    const env = { OPENAI_API_KEY: 'key', OPENAI_BASE_URL: server.url };
    const command = makeProject(context).start(['run', SUPPORT, 'Hello', '--json'], { env });
    await command.prints(/Held up: .*503/);
    expect(command.child.exitCode).toBeNull();
    const { code, stdout } = await command.ended;
    expect(code).toBe(1);
    expect(JSON.parse(stdout)).toMatchObject({
      reason: 'provider_unavailable',
      message: expect.stringMatching(/30 s/),
    });
  }, 120_000);

  test('the support example refuses an unknown tool and a bad id, and finds ORD-1001', async (context) => {
    const calls = [
      { name: 'issue_refund', args: { order_id: 'ORD-1001' } },
      { name: 'get_order_status', args: { order_id: '1001' } },
      { name: 'get_order_status', args: { order_id: 'ORD-1001' } },
    ];
    await using server = await startModelServer(({ results }) => (results.length ? 'Done.' : { calls }));
    const dotenv = `\ufeffOPENAI_API_KEY=key\r\n  # a comment\r\nOPENAI_BASE_URL="${server.url}"\r\nOPENAI_MODEL=unused`;
    const project = makeProject(context, { '.env': dotenv });

    const { code, stdout, stderr } = await project.run(['run', SUPPORT, 'Hi'], { env: { OPENAI_MODEL: 'gpt-5' } });
    expect({ code, stdout }).toEqual({ code: 0, stdout: 'Done.\n' });
    expect(stderr).toMatch(/Using the model gpt-5\..*step 1 {2}gpt-5, \d+ tokens in/s);
    const { steps } = await project.json(['show', RUN_ID.exec(stderr)[1]]);
    expect(steps[0].calls).toMatchObject([
      { status: 'unauthorized_tool' },
      { status: 'validation_failed' },
      { status: 'ok', output: { carrier: 'DHL Express' } },
    ]);
  });

  test('the finance example compares two stocks', async (context) => {
    const result = await makeProject(context).json(['run', join(ROOT, 'examples/finance.ts'), 'NVDA or AAPL?']);
    expect(result.answer).toMatch(/125\.50 \(\+3\.4%.*220\.10 \(-0\.8%.*0\.5702.*-42\.98%/);
  });

  test('a run that Ctrl-C leaves waiting is approved elsewhere, and resumed', async (context) => {
    const project = makeProject(context);
    const first = project.start(['run', SUPPORT, 'Refund ORD-1001']);
    const id = await first.prints(/perdure approve (\S+) 2\.1/);
    first.interrupt();
    expect(await first.ended).toMatchObject({ code: 130, stdout: '' });

    const input = { order_id: 'ORD-1001', amount: 20 };
    await project.run(['approve', id, '--input', JSON.stringify(input), '--by', 'manager']);
    expect(await project.json(['resume', SUPPORT, id])).toMatchObject({
      answer: 'I have refunded $20 for ORD-1001.',
    });
    expect((await project.json(['show', id])).steps[1].calls).toMatchObject([{ input, by: 'manager' }]);
  });

  test('a run that is killed in a call is resumed, without repeating the call before', async (context) => {
    const mark = `tool({ name: 'mark', description: '', input: { type: 'object' }, effect: 'write', execute: () => console.log('marked') })`;
    const stall = `() => process.env.STALL ? new Promise(() => console.log('stalled')) : 'Done'`;
    const project = makeProject(context, {
      'agents.ts': agentFile(`[{ calls: [{ tool: 'mark' }] }, ${stall}]`, `tools: [${mark}]`),
    });
    const first = project.start(['run', 'agents.ts', 'Go'], { env: { STALL: 'yes' } });
    await first.prints(/marked.*stalled/s);
    const id = await first.prints(RUN_ID);
    first.child.kill('SIGKILL');
    const { stdout, stderr } = await project.run(['resume', 'agents.ts', id]);
    expect(stdout).toBe('Done\n');
    expect(stderr).not.toContain('marked');
  });

  test('an exhausted run exits 1, and its fork finishes', async (context) => {
    const project = makeProject(context);
    const { code, stdout } = await project.run(['run', SUPPORT, 'Is ORD-1001 late?', '--steps', '1', '--json']);
    const { id, status } = JSON.parse(stdout);
    expect({ code, status }).toEqual({ code: 1, status: 'exhausted' });
    const fork = await project.json(['fork', id, '--step', '1', '--steps', '5']);
    expect((await project.json(['resume', SUPPORT, fork.id])).answer).toMatch(/15% voucher/);
  });

  test('escape sequences print as text, and what a tool prints stays out of the result', async (context) => {
    const text = 'a\x1b]0;title\x07\x9b2J\u202eb';
    const literal = JSON.stringify(text);
    const noisy = `tool({ name: 'noisy', description: '', input: { type: 'object' }, effect: 'read', retries: 0,
        execute() { console.log('noise'); throw new Error(${literal}); } })`;
    const script = `[{ text: ${literal}, calls: [{ tool: 'noisy', input: { text: ${literal} } }] }, ${literal}]`;
    const project = makeProject(context, { 'agents.ts': agentFile(script, `tools: [${noisy}]`) });
    const user = randomUUID();

    const ran = await project.run(['run', 'agents.ts', text, '--json', '--user', user]);
    const { id, answer } = JSON.parse(ran.stdout);
    expect(answer).toBe(text);
    const views = await Promise.all(
      [
        ['show', id],
        ['show', id, '--follow'],
        ['runs', '--user', user],
      ].map((args) => project.run(args)),
    );
    for (const { stdout, stderr } of [ran, ...views]) {
      expect(stdout).toContain('\\u202eb');
      expect(stdout + stderr).not.toMatch(/[^\P{Cc}\n]|\u202e/u);
    }
  });

  test('chat carries the conversation from line to line', async (context) => {
    const script = `({ messages }) => 'Message ' + messages.length`;
    const command = makeProject(context, { 'agents.ts': agentFile(script) }).start(['chat', 'agents.ts']);
    command.child.stdin.end('one\n\ntwo\n');
    expect(await command.ended).toMatchObject({ code: 0, stdout: 'Message 1\nMessage 3\n' });
  });

  test.skipIf(lacks('python3'))('on a terminal it asks, and only a clear yes approves', async (context) => {
    const command = makeProject(context).start(['run', SUPPORT, 'Refund ORD-1001'], { terminal: true });
    await command.prints(/Approve\?/);
    command.child.stdin.write('yes but only half\r');
    await command.prints(/Approve\?.*half.*Approve\?/s);
    command.child.stdin.write('no, it arrived\r');
    const { code, stdout } = await command.ended;
    expect(code).toBe(0);
    expect(stdout.match(/I could not refund ORD-1001.*it arrived/g)).toHaveLength(1);
  });
});
