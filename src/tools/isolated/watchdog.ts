import { Worker } from 'node:worker_threads';

const WATCH = `
  const { maxMemory, parent } = require('node:worker_threads').workerData;
  setInterval(() => {
    if (process.memoryUsage.rss() > maxMemory || process.ppid !== parent) process.kill(process.pid, 'SIGKILL');
  }, 10);
`;

/** Kills this process if it outgrows `maxMemory` bytes or outlives its parent, however busy its main thread is. */
export function startWatchdog(maxMemory: number): void {
  const workerData = { maxMemory, parent: Number(process.env.PARENT_PID) };
  // Sharing this process's output streams would make them non-blocking, and `writeSync` would then fail when they fill.
  new Worker(WATCH, { eval: true, workerData, stdout: true, stderr: true }).unref();
}
