// On a machine with much memory, V8 lets a heap grow to many times what is live. `perdure worker` owns its process, so it may
// change that; `startWorker()` leaves an application's process alone.
import { setFlagsFromString } from 'node:v8';
import { inheritedEnvironment } from './dotenv.js';

const SEMI_SPACE = '--max-semi-space-size';

/** Call it before anything is loaded or opened, since it may start the program again in the same process. */
export function limitHeapGrowth(): void {
  const { execve, execPath, execArgv, argv, channel } = process as NodeJS.Process & {
    execve?(file: string, args: string[], env: NodeJS.ProcessEnv): never;
  };
  // Node 24 lets each thread's young generation reach 128 MB, and only a flag at start-up lowers that for the main thread.
  const isSized = [...execArgv, inheritedEnvironment.NODE_OPTIONS ?? ''].some((flags) => flags.includes(SEMI_SPACE));
  const flags = isSized ? execArgv : [...execArgv, `${SEMI_SPACE}=16`];
  // By default glibc gives each thread an arena, which keeps what that thread frees: about 45 MB in all.
  const environment = { MALLOC_ARENA_MAX: '2', ...inheritedEnvironment };
  const isSetUp = isSized && 'MALLOC_ARENA_MAX' in inheritedEnvironment;
  // Starting again would close the channel to a parent that forked this process.
  if (execve && !isSetUp && !channel && process.platform !== 'win32') {
    execve(execPath, [execPath, ...flags, ...argv.slice(1)], environment);
  }
  setFlagsFromString('--heap-growing-percent=30');
}
