import { chmodSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { runPython } from 'perdure/tools';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { MAX_PROCESSES } from '../../src/tools/isolated/process.js';
import { lacks } from '../support/programs.js';
import { folderOf, invoke, refusal, serve } from './support.js';

afterEach(() => vi.unstubAllEnvs());

const python = (code: string, options = {}, call = {}) => invoke(runPython(options), 'run_python', { code }, call);

for (const sandbox of ['monty', 'bubblewrap'] as const) {
  describe.skipIf(sandbox === 'bubblewrap' && lacks('bwrap'))(sandbox, () => {
    const run = (code: string, options = {}) => python(code, { sandbox, ...options });

    test('gives what was printed and the last value, exactly', async () => {
      expect(await run('print("é", 2)\n2 ** 32')).toEqual({ stdout: 'é 2\n', stderr: '', value: '4294967296' });
      expect((await run('[2 ** 70, (1, "a"), {0.5: None}]')).value).toBe(
        "[1180591620717411303424, (1, 'a'), {0.5: None}]",
      );
      expect((await run('-1e308 * 10')).value).toBe('-inf');
      expect((await run('type(1)')).value).toContain("'int'");
      expect(await run('for _ in range(900): print("x" * 999)')).toEqual({
        stdout: `${'x'.repeat(999)}\n`.repeat(900),
        stderr: '',
      });
    });

    test.each([
      ['import math; math.sqrt(4)  # the root; exactly', '2.0'],
      ['x = \\\n1\n[\n4 / 2,\n(x, "None"),\n]\n# done\n', "[2.0, (1, 'None')]"],
      ["'''a\nb; c'''", "'a\\nb; c'"],
      ['2.0 ** 64', '1.8446744073709552e+19'],
      ['1 / 10 ** 7', '1e-07'],
      ['for x in [1]:\n    x += 1; x', undefined],
      ['x = max(\n1,\n2)', undefined],
    ])('the value of %j is written as Python writes it', async (code, value) => {
      expect((await run(code)).value).toBe(value);
    });

    test('an exception comes with its line and what was printed', async () => {
      await expect(run('print("so far")\n1 / 0')).rejects.toMatchObject(
        refusal(/line 2.*\n +1 \/ 0\n.*ZeroDivisionError.*so far/s),
      );
      await expect(run('1 +')).rejects.toMatchObject(refusal(/SyntaxError/));
    });

    test.each([
      ['an endless loop', 'while True: pass', { timeout: 700 }, /time limit of 0.7 s/],
      ['a huge power', '7 ** 40_000_000', { timeout: 700 }, /time limit of 0.7 s/],
      ['a memory bomb', 'x = []\nwhile True: x.append("a" * 10**6 + str(len(x)))', {}, /MemoryError/],
      [
        'a value that is huge once written',
        'a = ["x" * 10**4] * 1000\n[[a] * 1000] * 1000',
        { maxMemory: 2 ** 26 },
        /MemoryError/,
      ],
      ['endless recursion', 'def f(): f()\nf()', {}, /RecursionError/],
      ['endless printing', 'while True: print("x" * 1000)', {}, /more than 1 MB of output/],
    ])('%s ends with a clear error', async (_name, code, options, message) => {
      await expect(run(code, options)).rejects.toMatchObject(refusal(message));
    });

    test("the worker's files, network and environment are out of reach", async () => {
      const folder = folderOf({ 'secret.txt': 'hush' });
      chmodSync(folder, 0o755);
      const server = await serve((response) => response.end());
      vi.stubEnv('WORKER_SECRET', 'hush');
      await expect(run(`open("${folder}/secret.txt").read()`)).rejects.toMatchObject(
        refusal(/NotImplemented|FileNotFound/),
      );
      await expect(run('import os\nos.environ["WORKER_SECRET"]')).rejects.toMatchObject(
        refusal(/NotImplemented|KeyError/),
      );
      await expect(run(`import socket\nsocket.create_connection(("127.0.0.1", ${server.port}))`)).rejects.toMatchObject(
        refusal(/ModuleNotFound|ConnectionRefused|unreachable/),
      );
    });

    test('a cancelled call stops its code', async () => {
      const running = python('while True: pass', { sandbox, timeout: '1h' }, { signal: AbortSignal.timeout(200) });
      await expect(running).rejects.toMatchObject({ name: 'TimeoutError' });
    });
  });
}

describe.skipIf(lacks('bwrap'))('CPython', () => {
  const run = (code: string) => python(code, { sandbox: 'bubblewrap', maxMemory: 2 ** 26 });

  test('has the whole language and library', async () => {
    const code =
      'import sys, decimal\nclass A: x = decimal.Decimal("0.1")\nprint("careful", file=sys.stderr)\nstr(A.x * 3)';
    expect(await run(code)).toEqual({ stdout: '', stderr: 'careful\n', value: "'0.3'" });
  });

  test('cannot get round the memory cap with processes, files or a new limit', async () => {
    await expect(run('import os\nos.fork()')).rejects.toThrow(/BlockingIOError/);
    await expect(run('for n in range(99): open(str(n), "wb").write(bytes(2**20))')).rejects.toThrow(/No space left/);
    await expect(run('import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))')).rejects.toThrow(
      /not allowed/,
    );
  });
});

test('calls past the cap on processes wait their turn', async () => {
  const busy = new AbortController();
  const loops = Array.from({ length: MAX_PROCESSES }, () =>
    python('while True: pass', { timeout: '1h' }, { signal: busy.signal }).catch(() => 'cancelled'),
  );
  const waiting = python('1', { timeout: 1 }).catch(() => 'timed out');
  expect(await Promise.race([waiting, setTimeout(500, 'waiting')])).toBe('waiting');
  busy.abort();
  await Promise.all(loops);
  expect(await waiting).toBe('timed out');
});

test('without bubblewrap the code does not run', async () => {
  vi.stubEnv('PATH', folderOf({}));
  await expect(python('1', { sandbox: 'bubblewrap' })).rejects.toMatchObject(refusal(/sandbox did not start/));
});

test("a user's own sandbox gets the code and the limits", async () => {
  const sandbox = async (code: string, { maxMemory }: { maxMemory: number }) => ({
    stdout: code,
    stderr: `${maxMemory}`,
  });
  expect(await python('1', { sandbox })).toEqual({ stdout: '1', stderr: '268435456' });
});
