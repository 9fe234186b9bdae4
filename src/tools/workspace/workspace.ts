import { once } from 'node:events';
import pLimit from 'p-limit';
import { z } from 'zod';
import { type Call, type Tool, ToolError } from '../../agent/tool.js';
import { megabytes } from '../../protocol/content.js';
import type { Duration } from '../../protocol/duration.js';
import { durationOption, functionOption, parseOptions } from '../../protocol/options.js';
import { DEFAULT_WORKSPACE_LIMITS, type WorkspaceLimits, type WorkspaceSettings } from '../../protocol/workspace.js';
import { workspaceOf } from '../../workspace/call-files.js';
import { LimitError } from '../../workspace/errors.js';
import { MOUNT_POINT } from '../../workspace/paths.js';
import { FILE_TOOL_NAMES, fileTools } from '../files/files.js';
import { MAX_PROCESSES, QUEUE_MS } from '../isolated/process.js';
import {
  builtInTool,
  type GroupSettings,
  groupShape,
  overridesOption,
  type PerRun,
  perRunOption,
  settingsFor,
} from '../settings.js';
import { assertBubblewrapWorks, bubblewrapShell } from './bubblewrap-shell.js';
import { withCheckout } from './checkout.js';
import { assertJustBashInstalled, justBash } from './just-bash.js';
import type { CommandResult, Shell, ShellSandbox } from './shell.js';
import { workspaceTree } from './tree.js';

const NAMES = ['bash', ...FILE_TOOL_NAMES] as const;

/** Options for `workspace()`. */
export interface WorkspaceOptions<Context = unknown> extends GroupSettings<(typeof NAMES)[number], Context> {
  /**
   * With `'session'`, each run starts from the files that the session's previous run left. With `'run'`, each gets a
   * new workspace. Default: `'session'`.
   */
  scope?: 'run' | 'session';
  /** A folder on the worker whose files the workspace starts with. It is never changed. */
  from?: PerRun<string, Context>;
  /** Also copies the dotfiles in `from`, such as `.env` and `.git`. Default: false. */
  hidden?: boolean;
  /**
   * Where commands run. `'just-bash'` is a simulated shell, and `'bubblewrap'` runs the system's programs, on Linux.
   * Default: `'just-bash'`.
   */
  sandbox?: 'just-bash' | 'bubblewrap' | ShellSandbox;
  /** The time limit for one command. Default: `'30s'`. */
  timeout?: Duration;
  /** The memory limit for one command, in bytes. Default: 1 GB. */
  maxMemory?: number;
  /** The limits on the workspace's size. Default: 32 MB for a file, 1 GB in total, and 20,000 files. */
  limits?: Partial<WorkspaceLimits>;
}

const SHELLS = {
  'just-bash': {
    run: justBash,
    check: assertJustBashInstalled,
    description:
      'The shell is simulated: it has coreutils, grep, rg, sed, jq, sqlite3 and tar, but no awk, Python, other programs, ' +
      'network or links. To query a CSV file of up to about 100,000 rows, first load it: ' +
      'csv2sql FILE TABLE | sqlite3 data.db. Numbers keep 15 digits, so treat longer ids as text. ' +
      'Only write_file can write a byte order mark.',
  },
  bubblewrap: {
    run: inDirectory(bubblewrapShell),
    check: assertBubblewrapWorks,
    description: "It has the system's programs, and no network. Links are not kept.",
  },
};

const limitProcesses = pLimit(MAX_PROCESSES);

const size = z.int().positive();

const workspaceOptions = z.strictObject({
  ...groupShape,
  overrides: overridesOption(NAMES),
  scope: z.enum(['run', 'session']).default('session'),
  from: perRunOption('workspace(), from', z.string().min(1)).optional(),
  hidden: z.boolean().default(false),
  sandbox: z
    .union([z.enum(['just-bash', 'bubblewrap']), functionOption<ShellSandbox>()], {
      error: 'expected "just-bash", "bubblewrap" or a function',
    })
    .default('just-bash'),
  timeout: durationOption.optional(),
  maxMemory: size.min(2 ** 26, 'expected a number of bytes, at least 64 MB').default(2 ** 30),
  limits: z
    .strictObject({
      // A file goes to Postgres and back in one piece, as hexadecimal text.
      fileBytes: size.max(2 ** 27, 'the most is 128 MB').default(DEFAULT_WORKSPACE_LIMITS.fileBytes),
      totalBytes: size.default(DEFAULT_WORKSPACE_LIMITS.totalBytes),
      files: size.default(DEFAULT_WORKSPACE_LIMITS.files),
    })
    .prefault({}),
});

const commandTimeout = durationOption.pipe(z.number().positive()).prefault('30s');
const sandboxResult = z.object({ stdout: z.string(), stderr: z.string(), exitCode: z.int() });

/**
 * Creates `bash` and the file tools, for files that are stored with the run. Each call's changes are committed
 * atomically with its result.
 */
export function workspace<Context = unknown>(options: WorkspaceOptions<Context> = {}): Tool[] {
  const parsed = parseOptions('workspace()', workspaceOptions, options);
  const { scope, from, hidden, sandbox, maxMemory, limits, timeout: _timeout, ...group } = parsed;
  const { timeout: givenTimeout = options.timeout, ...bashSettings } = settingsFor('bash', group);
  const timeout = parseOptions('workspace(), timeout', commandTimeout, givenTimeout);
  const isLocal = typeof sandbox === 'string';
  const shell = isLocal ? SHELLS[sandbox] : { run: inDirectory(sandbox), check: undefined, description: '' };

  async function runCommand(command: string, call: Call): Promise<CommandResult> {
    let timer: AbortSignal | undefined;
    function startTimer(): AbortSignal {
      timer = AbortSignal.timeout(timeout);
      return AbortSignal.any([call.signal, timer]);
    }
    try {
      call.signal.throwIfAborted();
      return await shell.run(command, { call, maxMemory, startTimer });
    } catch (error) {
      call.signal.throwIfAborted();
      if (error instanceof LimitError) throw new ToolError(`${error.message} No file was changed.`);
      if (!timer?.aborted) throw error;
      throw new ToolError(`The command was stopped at the time limit of ${timeout / 1000} s. No file was changed.`);
    }
  }

  const bash = builtInTool(
    {
      name: 'bash',
      description: (
        `Run a bash command in your workspace, ${MOUNT_POINT}. The user's attachments are there, with text as UTF-8, and the user can ` +
        'download the files that you leave there. Nothing else is kept between commands, not even the working directory. ' +
        `The limits are ${timeout / 1000} s, and ${megabytes(limits.fileBytes)} a file. ${shell.description}`
      ).trim(),
      input: z.object({ command: z.string().min(1) }),
      effect: 'idempotent',
      // There is also the wait for a process, and the copying of files in and out.
      timeout: timeout + 3 * QUEUE_MS,
      execute: ({ command }, call) => (isLocal ? limitProcesses(runCommand, command, call) : runCommand(command, call)),
    },
    bashSettings,
  );
  const open = async (call: Call) => workspaceTree(workspaceOf(call).copy);
  const settings: WorkspaceSettings = { scope, from, hidden, limits, permissions: group.permissions ?? [] };
  return [{ ...bash, check: shell.check }, ...fileTools({ open, changes: 'idempotent', group })].map((tool) => ({
    ...tool,
    workspace: settings,
  }));
}

/** A shell that runs on a copy of the workspace on the worker's disk. */
function inDirectory(sandbox: ShellSandbox): Shell {
  return async (command, { call, maxMemory, startTimer }) => {
    const asNobody = sandbox === bubblewrapShell;
    const { result, note } = await withCheckout(call, { asNobody }, async (directory, overLimit) => {
      const signal = AbortSignal.any([startTimer(), overLimit]);
      // A user's sandbox may ignore the signal.
      const returned = await Promise.race([sandbox(command, { directory, signal, maxMemory }), once(signal, 'abort')]);
      signal.throwIfAborted();
      return parseOptions("workspace(), the sandbox's result", sandboxResult, returned);
    });
    return { ...result, stderr: result.stderr + note };
  };
}
