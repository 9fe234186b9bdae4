import { spawnSync } from 'node:child_process';

/** For `test.skipIf(lacks('bwrap'))`. CI installs every program, so there a missing one fails its tests. */
export function lacks(program: string): boolean {
  return process.env.CI !== 'true' && spawnSync('sh', ['-c', 'command -v "$0"', program]).status !== 0;
}
