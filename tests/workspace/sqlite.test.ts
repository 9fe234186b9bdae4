// The sqlite3 command of the simulated shell.
import { Bash } from 'just-bash';
import { expect, test } from 'vitest';
import { sqlite3 } from '../../src/tools/isolated/sqlite/command.js';

function shell() {
  const bash = new Bash({ cwd: '/work', customCommands: [sqlite3] });
  return { fs: bash.fs, run: (command) => bash.exec(command, { rawScript: true }) };
}

const printed = async (command) => (await shell().run(command)).stdout;

const ROWS = `"select 'Köln, a|b' as city, 19.99 as total union all select null, 9007199254740993"`;

test.each([
  ['', ['Köln, a|b|19.99', '|9007199254740993']],
  ['-csv -header', ['city,total', '"Köln, a|b",19.99', ',9007199254740993']],
  ["--separator ';' -nullvalue NA", ['Köln, a|b;19.99', 'NA;9007199254740993']],
  ['-tabs', ['Köln, a|b\t19.99', '\t9007199254740993']],
  ['-json', ['[{"city":"Köln, a|b","total":19.99},', '{"city":null,"total":9007199254740993}]']],
  ['-line', [' city = Köln, a|b', 'total = 19.99', '', ' city = ', 'total = 9007199254740993']],
  [
    "-cmd '.mode column'",
    [
      'city       total           ',
      '---------  ----------------',
      'Köln, a|b  19.99           ',
      '           9007199254740993',
    ],
  ],
  [
    '-markdown',
    [
      '| city       | total            |',
      '|------------|------------------|',
      '| Köln, a\\|b | 19.99            |',
      '|            | 9007199254740993 |',
    ],
  ],
])('prints rows with the options "%s"', async (options, lines) => {
  expect(await printed(`sqlite3 ${options} :memory: ${ROWS}`)).toBe(`${lines.join('\n')}\n`);
});

test('prints floats with 15 digits, and text as it is', async () => {
  const values = "0.1 + 0.2, 1e-100, '19.989999999999998', log(100), floor(2.5), 'ab' regexp '^a', null regexp 'a'";
  expect(await printed(`sqlite3 :memory: "select ${values}"`)).toBe('0.3|1.0e-100|19.989999999999998|2.0|2.0|1|\n');
});

test('statistics are for each group, skip NULL and refuse text', async () => {
  const rows = 'with t(g, x) as (values (1, 9), (1, 1), (1, 5), (2, 1), (2, 2), (2, null), (3, null))';
  const query = `${rows} select median(x), median(x) / 2, variance(x), round(stdev(x), 3) from t group by g`;
  expect(await shell().run(`sqlite3 :memory: "${query}" "select median('N/A')"`)).toMatchObject({
    stdout: '5.0|2.5|16.0|4.0\n1.5|0.75|0.5|0.707\n|||\n',
    stderr: expect.stringContaining('median() needs numbers'),
  });
});

test('a script mixes SQL and dot-commands, and quoted text is never a command', async () => {
  const script = `create table t (a); -- é;
insert into t values ('x;\n.quit');
.headers on
.mode csv
.once "my rows.csv"
pragma query_only = on; select *, '' as b, null as c from t;
.output /dev/stdout
.tables
.schema t
.quit
select 'unread';`;
  expect(await printed(`cat > s.sql <<'END'\n${script}\nEND\nsqlite3 d.db '.read s.sql'; cat 'my rows.csv'`)).toBe(
    't\nCREATE TABLE t (a);\na,b,c\n"x;\n.quit","",\n',
  );
});

test('what was committed before an error is kept, and nothing after it runs', async () => {
  const { run } = shell();
  const script =
    'create table t (a); insert into t values (1); pragma journal_mode = off; begin; insert into t values (2); select nope; commit';
  expect(await run(`echo '${script}' | sqlite3 d.db`)).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining('nope'),
  });
  expect((await run("sqlite3 d.db vacuum 'select a from t'")).stdout).toBe('1\n');
});

test.each([
  [`"attach 'other.db' as other"`, 'ATTACH'],
  [`"vacuum into 'copy.db'"`, 'VACUUM INTO'],
  ["'.import a.csv t'", 'csv2sql'],
  ["-readonly 'create table t (a)'", 'readonly'],
  [`"select x'ff'"`, 'hex()'],
  ["'.output |cat'", 'not a file'],
  [`"select 'a' regexp '('"`, 'Invalid regular expression'],
  [`"select 5.0 regexp '[.]0'"`, 'AS TEXT'],
  ['-html', 'usage'],
])('refuses %s, and says why', async (args, advice) => {
  expect(await shell().run(`sqlite3 d.db ${args}`)).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining(advice),
  });
});

test('a file that is not a database is left as it is', async () => {
  const { stdout, stderr } = await shell().run("seq 200 > a.csv; sqlite3 a.csv 'create table t (a)'; tail -1 a.csv");
  expect([stdout, stderr]).toEqual(['200\n', 'sqlite3: file is not a database\n']);
});

test('a database that was saved in WAL mode opens, and reading does not change it', async () => {
  const { fs, run } = shell();
  await run("sqlite3 d.db 'create table t as select 1'");
  const bytes = new Uint8Array(await fs.readFileBuffer('/work/d.db')).fill(2, 18, 20);
  await fs.writeFile('/work/d.db', bytes.slice());
  expect((await run("sqlite3 d.db 'select * from t'")).stdout).toBe('1\n');
  expect(await fs.readFileBuffer('/work/d.db')).toEqual(bytes);
});

test('a database whose write-ahead log has changes is refused', async () => {
  const { run } = shell();
  await run("sqlite3 d.db 'create table t as select 1'; touch d.db-wal");
  expect((await run("sqlite3 d.db 'select * from t'")).stdout).toBe('1\n');
  expect((await run("echo 7 > d.db-wal; sqlite3 d.db 'select * from t'")).stderr).toContain('d.db-wal has changes');
});

test('a heap limit does not reach later commands', async () => {
  expect(await printed("sqlite3 :memory: 'pragma hard_heap_limit = 1000'; sqlite3 :memory: 'select 2'")).toBe('2\n');
});
