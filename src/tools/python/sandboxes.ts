import { ToolError } from '../../agent/tool.js';
import { messageOf } from '../../protocol/errors.js';
import { megabytes } from '../failures.js';
import { type Exit, runProcess, runProgram } from '../isolated/process.js';

export interface PythonResult {
  stdout: string;
  stderr: string;
  /** The `repr` of the last expression, unless that is `None`. */
  value?: string;
  /** Whether the code raised or was stopped. `stderr` says why. */
  failed?: boolean;
}

/** Runs code somewhere safe. It must stop when `signal` aborts. */
export type Sandbox = (code: string, limits: { signal: AbortSignal; maxMemory: number }) => Promise<PythonResult>;

const MAX_OUTPUT_BYTES = 2 ** 20;

export const monty: Sandbox = async (code, { signal, maxMemory }) => {
  const job = { input: code, signal, maxOutput: MAX_OUTPUT_BYTES };
  return resultOf(await runProgram('monty', [String(maxMemory)], job), maxMemory);
};

/** Written to descriptor 3 before the code runs, to tell a sandbox that never started from code that failed. */
const STARTED = '>';

const DRIVER = `
import ast, linecache, os, resource, sys, traceback
memory = int(sys.argv[1])
for name, limit in dict(AS=memory, FSIZE=memory, NPROC=0, NOFILE=64, CORE=0).items():
    resource.setrlimit(getattr(resource, 'RLIMIT_' + name), (limit, limit))
source = sys.stdin.read()
linecache.cache['main.py'] = (len(source), None, source.splitlines(True), 'main.py')
os.write(3, b'${STARTED}')
try:
    module, scope = ast.parse(source, 'main.py'), {'__name__': '__main__'}
    last = module.body.pop().value if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, 'main.py', 'exec'), scope)
    value = last and eval(compile(ast.Expression(last), 'main.py', 'eval'), scope)
    if value is not None:
        with open(3, 'w', errors='backslashreplace') as result:
            result.write(repr(value))
except Exception as error:
    traceback.print_exception(type(error), error, None if isinstance(error, SyntaxError) else error.__traceback__.tb_next)
    sys.exit(1)
`;

/** Not the whole of /usr: applications are often kept in /usr/src, with their secrets. */
const SYSTEM_FOLDERS = ['/usr', '/usr/local'].flatMap((prefix) => [
  `${prefix}/bin`,
  `${prefix}/lib`,
  `${prefix}/lib64`,
]);
const SUPPORT_PATHS = ['/lib', '/lib64', '/usr/share/zoneinfo', '/etc/alternatives', '/etc/ld.so.cache'];

const NOBODY = 65534;

export const bubblewrap: Sandbox = async (code, { signal, maxMemory }) => {
  const isolation = ['--unshare-all', '--die-with-parent', '--new-session', '--cap-drop', 'ALL', '--clearenv'];
  const variables = ['--setenv', 'PATH', '/usr/local/bin:/usr/bin', '--setenv', 'OPENBLAS_NUM_THREADS', '1'];
  const system = [...SYSTEM_FOLDERS, ...SUPPORT_PATHS].flatMap((path) => ['--ro-bind-try', path, path]);
  const scratch = ['--size', String(maxMemory), '--tmpfs', '/tmp', '--chdir', '/tmp'];
  const readOnly = ['--dev', '/dev', '--remount-ro', '/dev', '--remount-ro', '/'];
  const python = ['python3', '-I', '-u', '-X', 'utf8', '-c', DRIVER, String(maxMemory)];
  const args = [...isolation, ...variables, ...system, ...scratch, ...readOnly, ...python];
  // The limit on processes, without which the one on memory means little, does not bind root.
  const user = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  const job = { input: code, signal, maxOutput: MAX_OUTPUT_BYTES, env: { PATH: process.env.PATH }, ...user };
  const exit = await runProcess('bwrap', args, job).catch((error: unknown) => cannotStart(messageOf(error)));
  if (exit.ending === 'failed' && !exit.result) cannotStart(exit.stderr.trim());
  return resultOf({ ...exit, result: exit.result.slice(STARTED.length) }, maxMemory);
};

function cannotStart(reason: string): never {
  const needs = 'Linux with user namespaces, bubblewrap 0.7 or later, and python3 in /usr/bin or /usr/local/bin';
  throw new ToolError(`The Python sandbox did not start (${reason}). The worker needs ${needs}.`);
}

function resultOf({ stdout, stderr, result, ending }: Exit, maxMemory: number): PythonResult {
  if (ending === 'ok') return { stdout, stderr, ...(result && { value: result }) };
  const reasons: Partial<Record<Exit['ending'], string>> = {
    killed: `MemoryError: the code was stopped for nesting too deeply or using more than ${megabytes(maxMemory)}.`,
    too_much_output: `The code was stopped for giving more than ${megabytes(MAX_OUTPUT_BYTES)} of output.`,
  };
  return { stdout, stderr: [stderr, reasons[ending]].filter(Boolean).join('\n'), failed: true };
}
