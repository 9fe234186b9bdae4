import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { agentFile, makeProject } from '../support/cli.js';
import { startModelServer } from '../support/model-server.js';

const CASES = `task,expected\n${Array.from({ length: 10 }, (_, index) => `Case ${index},${index}`).join('\n')}\n`;

test('an eval killed halfway resumes, and no case runs twice', async (context) => {
  await using server = await startModelServer(({ raw }) => /Case (\d)/.exec(raw)[1]);
  const project = makeProject(context, {
    'cases.csv': CASES,
    // The scorer holds the eval still, so that the kill finds no model call in flight.
    'agents.ts': `import { agent, openai } from 'perdure';
      export const helper = agent({ name: 'helper', instructions: '', model: openai('test', { baseURL: '${server.url}', apiKey: 'key' }) });
      export const scorer = (answer, expected) =>
        process.env.STALL && answer >= 4 ? new Promise(() => console.log('stalled at', answer)) : answer === expected;`,
  });
  const command = ['eval', 'agents.ts', 'cases.csv', '--concurrency', '2'];
  const first = project.start(command, { env: { STALL: '1' } });
  await Promise.all([first.prints(/stalled at (4)/), first.prints(/stalled at (5)/)]);
  first.child.kill('SIGKILL');
  await first.ended;
  expect(server.requests).toHaveLength(6);

  expect(await project.json(command)).toMatchObject({ cases: 10, completionRate: 1, meanSteps: 1 });
  expect(server.requests).toHaveLength(10);
});

test('eval prints a table, compares, sets the exit code and names a bad row', async (context) => {
  const project = makeProject(context, {
    'cases.csv': 'task,expected\nFirst,1\nSecond,2\n',
    'bad.csv': 'task,expected\nFirst,1\nSecond,\n',
    'agents.ts': agentFile('[process.env.ANSWER]'),
  });
  const evaluate = (answer, ...flags) => project.run(['eval', 'agents.ts', ...flags], { env: { ANSWER: answer } });
  expect(await evaluate('1', 'bad.csv')).toMatchObject({ code: 1, stderr: expect.stringContaining('bad.csv, line 3') });

  const before = await evaluate('1', 'cases.csv', '--out', 'before.json', '--min-pass', '50%');
  expect(before).toMatchObject({ code: 0, stdout: expect.stringMatching(/Completion rate +50\.0%/) });
  const flags = ['--compare', 'before.json', '--min-pass', '0.6', '--report', 'out/report.html'];
  const after = await evaluate('2', 'cases.csv', ...flags);
  expect(after).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/regressed \w+ +First\n +improved +\w+ +Second/),
  });
  expect(readFileSync(join(project.folder, 'out/report.html'), 'utf8')).toContain('Regressed: 1');
});

test('replay saves a run, and shows the line of the prompt that has changed', async (context) => {
  const project = makeProject(context, { 'agents.ts': agentFile('["Hello."]') });
  const id = `replayed-${Date.now()}`;
  const { stderr } = await project.run(['run', 'agents.ts', id]);
  const [run] = (await project.json(['runs', '--agent', 'helper', '--limit', '100'])).filter(
    ({ title }) => title === id,
  );
  expect(run, stderr).toBeDefined();

  project.write('agents.ts', agentFile('[]').replace('Help.', 'Hinder.'));
  const replayed = await project.run(['replay', 'agents.ts', run.id, '--save', 'run.json']);
  expect(replayed).toMatchObject({ code: 1, stdout: expect.stringContaining('changed.\n- Help.\n+ Hinder.\n') });
  expect(JSON.parse(readFileSync(join(project.folder, 'run.json'), 'utf8')).format).toBe('perdure.recording.1');
});
