import { type ExecFileOptions, execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { medianTime } from './measure.js';
import { inBench } from './programs.js';

export const PERDURE = inBench('../dist/src/cli/main.js');

/** The median of five runs of a Node process, from its start to its exit. */
export function timeProcess(node: string, flags: string[], options: ExecFileOptions = {}): Promise<number> {
  return medianTime(() => promisify(execFile)(node, flags, { cwd: inBench(), maxBuffer: Infinity, ...options }));
}
