import { messageOf, PerdureError } from '../../protocol/errors.js';
import { runInBubblewrap, STARTED } from '../isolated/bubblewrap.js';
import { type ShellSandbox, tooMuchOutput } from './shell.js';

const MAX_SANDBOX_PROCESSES = 64;

const CHECK_TIMEOUT_MS = 30_000;

/** Starts a sandbox, since bubblewrap can be installed and still not work, as in a container with no user namespaces. */
export async function assertBubblewrapWorks(): Promise<void> {
  const job = { input: '', signal: AbortSignal.timeout(CHECK_TIMEOUT_MS), maxMemory: 2 ** 20 };
  const problem = await runInBubblewrap(['bash', '-c', ''], job).then(
    ({ ending }) => ending !== 'ok' && `Its process was ${ending}.`,
    messageOf,
  );
  if (problem) throw new PerdureError('invalid', `workspace() cannot use bubblewrap. ${problem}`);
}

export const bubblewrapShell: ShellSandbox = async (command, { directory, signal, maxMemory }) => {
  const kilobytes = Math.floor(maxMemory / 1024);
  // The command comes on standard input, since an argument may have only 128 KB and other users can list it.
  const driver = `
    ulimit -v ${kilobytes} -f ${kilobytes} -u ${MAX_SANDBOX_PROCESSES} -c 0 || exit
    cat >/tmp/command && printf '${STARTED}' >&3 && bash /tmp/command 3>&- </dev/null
    exit`;
  const exit = await runInBubblewrap(['bash', '-c', driver], { input: command, signal, maxMemory, directory });
  signal.throwIfAborted();
  if (exit.ending === 'too_much_output') throw tooMuchOutput();
  return { stdout: exit.stdout, stderr: exit.stderr, exitCode: exit.code ?? 137 };
};
