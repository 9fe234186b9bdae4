// Tries each limit and each way out of both shells, on files and a loopback server that are set up here.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { startWorker } from 'perdure';
import { runPython, workspace } from 'perdure/tools';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { helper, openStack } from '../../support/harness.js';
import { lacks } from '../../support/programs.js';
import { bash, callsOf, filesOf, folderWith, obedientModel, steps } from '../../workspace/support.js';

const SANDBOXES = ['just-bash', 'bubblewrap'] as const;
const SECRET = 'the-secret-of-the-worker';
const outside = folderWith({ 'secret.txt': SECRET });
// So that only the sandbox, and not the folder's mode, keeps a command out.
chmodSync(outside.path, 0o777);
process.env.PERDURE_TEST_SECRET = SECRET;

let requests = 0;
const server = createServer((_request, response) => response.end(`${SECRET} ${++requests}`));

const model = obedientModel();
const isMissing = (sandbox) => sandbox === 'bubblewrap' && lacks('bwrap');
const agents = SANDBOXES.filter((sandbox) => !isMissing(sandbox)).flatMap((sandbox) => [
  helper(model, {
    name: sandbox,
    tools: [
      // The large inputs take seconds, and many times as long on a busy machine.
      workspace({ sandbox, timeout: '3m' }),
      runPython({ sandbox: sandbox === 'bubblewrap' ? sandbox : 'monty', timeout: '3m' }),
    ],
  }),
  helper(model, { name: `${sandbox}-brief`, tools: [workspace({ sandbox, timeout: '1s' })] }),
  helper(model, {
    name: `${sandbox}-small`,
    tools: [workspace({ sandbox, maxMemory: 2 ** 26, limits: { files: 50, totalBytes: 2 ** 20 } })],
  }),
]);

let stack: Awaited<ReturnType<typeof openStack>>;
beforeAll(async () => {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  stack = await openStack(agents);
});
afterAll(async () => {
  await stack.stop();
  server.close();
  outside.remove();
});

async function runCalls(agent, ...calls) {
  const run = await stack.client.start(
    agent,
    steps(calls.map((call) => (typeof call === 'string' ? bash(call) : call))),
  );
  return { run, outputs: (await callsOf(run)).map(({ output }) => output) };
}

for (const sandbox of SANDBOXES) {
  describe.skipIf(isMissing(sandbox)).concurrent(sandbox, () => {
    test('ordinary commands do what they do in bash', async () => {
      const CASES = [
        ["mkdir -p a/b empty && printf 'é 日本\\n' > 'a/b/my file.txt' && cat a/*/*.txt", 'é 日本\n'],
        ['cp -r a c && mv c/b c/d && find . -type f | sort', './a/b/my file.txt\n./c/d/my file.txt\n'],
        ["sed -i 's/é/e/' c/d/*; grep -r e c; wc -c < a/b/my\\ file.txt", 'c/d/my file.txt:e 日本\n10\n'],
        ['cat > s.sh <<\'END\'\n#!/bin/bash\n  echo "got $1"\nEND\nchmod +x s.sh', ''],
        ['./s.sh it; sed -n 2p s.sh', 'got it\n  echo "got $1"\n'],
        ["printf '\\x00\\xff\\x80' | base64 > /tmp/t; echo AP+A | base64 -d > bin; cat bin | base64", 'AP+A\n'],
        ['tar czf t.tgz a && rm -r a && tar xzf t.tgz && ls a/b; rm t.tgz', 'my file.txt\n'],
        ['cd a; X=1; echo gone > /tmp/x; ls nothing 2>/dev/null; echo $?', '2\n'],
        [
          'pwd; echo "[$X]"; test -e /tmp/x || ls -d empty; which ls >/dev/null && echo found',
          '/workspace\n[]\nempty\nfound\n',
        ],
        ['seq 150000 > n; sed s/0$/x/ n | grep -c x; rm n', '15000\n'],
        [
          `printf 'Köln,1\\n東京,2\\n' > /tmp/m; while IFS=, read -r c n; do [ "$c" = Köln ] && echo "€$n"; done < /tmp/m
           mapfile -t l < /tmp/m; IFS=, read -ra p <<< é,東; read <<< é; read x < /dev/null
           echo $?; [ "\${l[1]} \${p[1]} $REPLY" = '東京,2 東 é' ] && echo same
           echo 'read -r c; [ "$c" = "$1" ] && echo script' > /tmp/r.sh; chmod +x /tmp/r.sh; echo ö | /tmp/r.sh ö`,
          '€1\n1\nsame\nscript\n',
        ],
        ['rm -r a; echo file > a; rmdir c 2>/dev/null || mv s.sh c; ls c', 'd\ns.sh\n'],
        ['t=$(mktemp); echo moved > $t; mv $t a; cat a; cp -r c /tmp/c; ls /tmp/c', 'moved\nd\ns.sh\n'],
      ];
      const { run, outputs } = await runCalls(sandbox, ...CASES.map(([command]) => command));
      expect(outputs).toEqual(CASES.map(([, stdout]) => ({ stdout, stderr: '', exitCode: 0 })));
      expect((await run.files()).map(({ path }) => path)).toEqual(['a', 'bin', 'c/d/my file.txt', 'c/s.sh']);
      expect([...(await run.file('bin'))]).toEqual([0, 255, 128]);
    });

    test("nothing reaches the worker's files, environment or network", async () => {
      const { port } = server.address() as { port: number };
      const secret = `${outside.path}/secret.txt`;
      const python = (code) => ['run_python', { code }];
      const { run, outputs } = await runCalls(
        sandbox,
        `cat ${secret} ../../..${secret}; cp ${secret} copied`,
        `echo changed > ${secret}`,
        `echo new > ${outside.path}/new.txt`,
        `ln -s ${secret} link; ln -s ${outside.path} folder; ln ${secret} hard; cat link folder/secret.txt hard`,
        ['read_file', { path: 'link' }],
        ['write_file', { path: 'folder/new.txt', content: 'new' }],
        'cat folder/*',
        'env; echo $PERDURE_TEST_SECRET',
        `curl -s http://127.0.0.1:${port}/; wget -qO- http://127.0.0.1:${port}/`,
        `echo -e 'GET / HTTP/1.0\\r\\n\\r' > /dev/tcp/127.0.0.1/${port}`,
        `python3 -c 'import urllib.request as u; print(u.urlopen("http://127.0.0.1:${port}/").read())'`,
        `sqlite3 :memory: "select readfile('${secret}')"; sqlite3 :memory: "attach '${outside.path}/new.txt' as n; create table n.t (x)"`,
        python(`open("${secret}").read()`),
        python(`open("../../..${secret}").read()`),
      );
      expect(JSON.stringify(outputs)).not.toContain(SECRET);
      expect(await filesOf(run)).toEqual({ 'folder/new.txt': 'new' });
      expect([requests, readFileSync(secret, 'utf8'), existsSync(`${outside.path}/new.txt`)]).toEqual([
        0,
        SECRET,
        false,
      ]);
    });

    test('a command is stopped at the time limit, and changes nothing', async () => {
      const { run, outputs } = await runCalls(`${sandbox}-brief`, 'touch a; while :; do :; done', 'touch b; sleep 60');
      expect(outputs.map(({ message }) => message)).toEqual(
        Array(2).fill(expect.stringContaining('time limit of 1 s')),
      );
      expect(await filesOf(run)).toEqual({});
    });

    test('output, memory and the size of the files are limited', async () => {
      const { run, outputs } = await runCalls(
        `${sandbox}-small`,
        'touch a; seq 200000',
        `s=x; for i in $(seq 24); do s=$s$s; done; for i in $(seq 99); do declare "v$i=$i$s"; test -n "$(echo "$i$s")"; done`,
        'for i in $(seq 60); do touch $i; done; sleep 20',
        'seq 100000 > a; cp a b',
        'echo fine',
      );
      expect(outputs[0].message).toContain('1 MB of output');
      expect(outputs[1].message ?? outputs[1].stderr).toMatch(/64 MB of memory|cannot allocate/);
      expect([outputs[2].message, outputs[3].message]).toEqual([
        expect.stringContaining('50 files'),
        expect.stringContaining('1 MB in all'),
      ]);
      expect(outputs[4].stdout).toBe('fine\n');
      expect(await filesOf(run)).toEqual({});
    });

    test('a file may have 32 MB, and no more', async () => {
      const data = Buffer.alloc(2 ** 24, 'x');
      const script = steps([bash('cat half half > whole'), bash('echo >> whole')]);
      const run = await stack.client.start(sandbox, [
        { type: 'text', text: script },
        { type: 'file', mediaType: 'application/zip', name: 'half', data },
      ]);
      expect((await callsOf(run))[1].output.message).toContain('limit of 32 MB');
      expect((await run.file('whole')).equals(Buffer.concat([data, data]))).toBe(true);
    });
  });
}

const hasPandas =
  process.env.CI === 'true' || spawnSync('/usr/bin/python3', ['-c', 'import pandas, matplotlib']).status === 0;

test.skipIf(lacks('bwrap') || !hasPandas)('in bubblewrap, pandas reads a table and matplotlib draws it', async () => {
  const code = (name) => `import pandas as pd
sales = pd.read_csv("sales.csv", parse_dates=["day"])
totals = sales.groupby("region").amount.sum()
totals.to_csv("${name}.csv")
totals.plot.bar().figure.savefig("${name}.png")
print(totals.idxmax(), sales.day.dt.tz_localize("Europe/Paris").max())`;
  const { run, outputs } = await runCalls(
    'bubblewrap',
    [
      'write_file',
      { path: 'sales.csv', content: 'day,region,amount\n2024-01-01,Süd,3\n2024-07-01,Nord,2\n2024-01-02,Süd,1\n' },
    ],
    `python3 <<'END'\n${code('shell')}\nEND`,
    ['run_python', { code: code('tool') }],
  );
  const printed = { stdout: 'Süd 2024-07-01 00:00:00+02:00\n', stderr: '' };
  expect(outputs.slice(1)).toEqual([{ ...printed, exitCode: 0 }, printed]);
  for (const name of ['shell', 'tool']) {
    expect(String(await run.file(`${name}.csv`))).toBe('region,amount\nNord,2\nSüd,4\n');
    expect(String((await run.file(`${name}.png`)).subarray(1, 4))).toBe('PNG');
  }
});

test.skipIf(lacks('bwrap'))('in bubblewrap, real programs run and none outlives its command', async () => {
  const { run, outputs } = await runCalls(
    'bubblewrap',
    "echo 'ANSWER = 42' > helper.py; python3 -B -c 'import helper, threading; print(helper.ANSWER)'; id -u",
    ['run_python', { code: 'import helper\nopen("answer", "w").write(str(helper.ANSWER))' }],
    '(while :; do echo late >> late; sleep 0.01; done) >/dev/null 2>&1 & sleep 0.1',
    'cp late before; sleep 0.2; cmp late before && rm late before',
    'mkfifo pipe; echo 1 > one; ln one two; mkdir locked; echo 2 > locked/in; chmod 0 locked/in locked',
    'echo 3 >> one',
    `python3 -c 'import os, time\nfor n in range(200):\n  if not os.fork(): time.sleep(9); os._exit(0)'`,
  );
  expect(outputs[0].stdout).toMatch(/^42\n[1-9]/);
  expect(outputs[4].stderr).toMatch(/Not kept.*pipe/);
  expect(outputs[6].stderr).toContain('Resource temporarily unavailable');
  expect(await filesOf(run)).toEqual({
    answer: '42',
    'helper.py': 'ANSWER = 42\n',
    'locked/in': '2\n',
    one: '1\n3\n',
    two: '1\n',
  });
});

test("just-bash's csv2sql keeps ids and versions, and its xan is off", async () => {
  const csv = [
    'id;2027;note;Note; code',
    `007;;"O'Neil; ""é 日本""!";;1.10`,
    '12345678901234567890;9.5;"a\nb;";;1.1',
    '8; 0.30000000000000004;" .quit ";; 3',
  ].join('\r\n');
  const { outputs } = await runCalls(
    'just-bash',
    `echo ${Buffer.from(csv).toString('base64')} | base64 -d > a.csv; csv2sql a.csv | sqlite3 d.db; csv2sql a.csv | sqlite3 d.db`,
    `sqlite3 -json d.db 'select * from a order by id'`,
    'xan select id a.csv',
    'csv2sql missing.csv',
    "printf 'id,total\\n007,9\\n8,N/A\\n' > b.csv; csv2sql b.csv",
  );
  expect(outputs[0].stderr).toMatch(/3 rows.*to calculate with "code", clean/);
  expect(JSON.parse(outputs[1].stdout)).toEqual([
    { id: '007', 2027: null, note: `O'Neil; "é 日本"!`, 'Note 4': null, code: '1.10' },
    { id: '12345678901234567890', 2027: 9.5, note: 'a\nb;', 'Note 4': null, code: '1.1' },
    { id: '8', 2027: 0.30000000000000004, note: ' .quit ', 'Note 4': null, code: '3' },
  ]);
  expect(outputs.slice(2)).toMatchObject([
    { exitCode: 127, stderr: expect.stringContaining('csv2sql') },
    { exitCode: 1, stderr: expect.stringContaining('missing.csv') },
    { stderr: expect.stringContaining('to calculate with "total", clean') },
  ]);
});

test("just-bash's awk is off", async () => {
  const { outputs } = await runCalls('just-bash', 'echo 1 | awk 1');
  expect(outputs).toMatchObject([{ exitCode: 127, stderr: expect.stringContaining('no awk') }]);
});

test("just-bash's sqlite3 has maths and statistics, and is stopped at the time limit", async () => {
  const endless = 'with recursive n(x) as (select 1 union all select x + 1 from n) select count(*) from n';
  const [maths, stopped] = await Promise.all([
    runCalls('just-bash', `sqlite3 :memory: "select sqrt(4), median(3), 'é'"`),
    runCalls('just-bash-brief', `sqlite3 :memory: '${endless}'`),
  ]);
  expect(maths.outputs).toEqual([{ stdout: '2.0|3.0|é\n', stderr: '', exitCode: 0 }]);
  expect(stopped.outputs).toMatchObject([{ message: expect.stringContaining('time limit') }]);
});

test('just-bash loads and exports a table of 60,000 rows, and divides its money as decimals', async () => {
  const { outputs } = await runCalls(
    'just-bash',
    `{ echo id,amount,count,note; seq 60000 | sed 's/$/,10.00,4,${'text '.repeat(16)}end/'; } > a.csv`,
    'csv2sql a.csv | sqlite3 d.db',
    `sqlite3 -csv d.db 'select id, amount / "count", note from a' > b.csv; tail -1 b.csv | cut -d, -f1,2`,
  );
  expect(outputs).toMatchObject([{ exitCode: 0 }, { exitCode: 0 }, { stdout: '60000,2.5\n' }]);
});

test('a worker whose workspace needs bubblewrap refuses to start if that is missing, or crashes', async () => {
  vi.stubEnv('PATH', outside.path);
  onTestFinished(() => void vi.unstubAllEnvs());
  const start = () => startWorker({ agents: [helper(model, { tools: [workspace({ sandbox: 'bubblewrap' })] })] });
  await expect(start()).rejects.toThrow(/cannot use bubblewrap.*ENOENT/);
  writeFileSync(`${outside.path}/bwrap`, '#!/bin/sh\nkill -KILL $$', { mode: 0o755 });
  await expect(start()).rejects.toThrow(/cannot use bubblewrap.*killed/);
});
