import { access, constants } from 'node:fs/promises';
import { dirname, resolve, sep } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import cliProgress from 'cli-progress';
import { positionOfRun } from '../../client/batch.js';
import type { Batch, BatchSummary, Client } from '../../client/index.js';
import { digest } from '../../journal/json.js';
import { messageOf, PerdureError } from '../../protocol/errors.js';
import { formatUsageCost } from '../../protocol/usage.js';
import { loadAgents, pickAgent } from '../agents-file.js';
import { readItemSource } from '../batch-items.js';
import { resultFormatOf, resultLines, writeResults } from '../batch-results.js';
import { endReplaced, planResume, type ResumeFlags, type ResumePlan } from '../batch-resume.js';
import { FAILURE, interruptSignal } from '../exit.js';
import type { TaskOptions } from '../file-task.js';
import { type StartFlags, startOptionsOf, withPrivateWorker } from '../private-worker.js';
import { PROGRESS_BAR } from '../progress-bar.js';
import { reserveStdout, stderr, stdout } from '../terminal.js';

interface BatchFlags extends StartFlags, ResumeFlags, Pick<TaskOptions, 'charset' | 'pdf'> {
  out?: string;
  task?: string;
}

const POLL_MS = 500;

export async function batch(file: string, itemsPath: string, flags: BatchFlags): Promise<void> {
  reserveStdout();
  const { out } = flags;
  if (out !== undefined) await checkOutput(out, itemsPath);
  const agent = pickAgent(await loadAgents(file), flags.agent);
  const { version, ids, items } = await readItemSource(itemsPath, {
    instruction: flags.task,
    charset: flags.charset,
    pdf: flags.pdf,
    isGuarded: agent.guards.some(({ input }) => input),
    onNotice: (text) => stderr.line(text),
  });
  const { tenant, user, context, permissions, budget: runBudget } = startOptionsOf(flags);
  const runOptions = { tenant, user, context, permissions, runBudget };
  // Running the same command again finds the same series of batches, which has its own task queue.
  const series = `cli-${shortHash([resolve(file), agent.name, resolve(itemsPath), flags.task, runOptions])}`;
  const prepare = (client: Client): Promise<ResumePlan> =>
    planResume(client, { series, itemsHash: shortHash(version), agent }, flags);
  const nameOfRun = (key: string): string | undefined => {
    const position = positionOfRun(key);
    return position === undefined ? undefined : `Item ${ids[position - 1]}`;
  };

  await withPrivateWorker({ agents: [agent], taskQueue: series, nameOfRun, prepare }, async (client, plan) => {
    const signal = interruptSignal();
    await endReplaced(client, plan, signal);
    if (signal.aborted) {
      process.exitCode = signal.reason;
      return;
    }
    const started = await client.batch(agent.name, items, { ...runOptions, ...plan.options, onLimit: 'pause' });
    const summary = await showProgress(started, signal);

    if (out === undefined) for await (const line of resultLines(started, 'jsonl')) stdout.line(line.trimEnd());
    else await writeResults(started, out, Object.keys(agent.output?.json.properties ?? {}));
    printSummary(summary, out);
    if (summary.completed < summary.total) process.exitCode = signal.aborted ? signal.reason : FAILURE;
  });
}

/** Checked first, so that no money is spent on results that cannot be saved. */
async function checkOutput(out: string, itemsPath: string): Promise<void> {
  resultFormatOf(out);
  if (`${resolve(out)}${sep}`.startsWith(`${resolve(itemsPath)}${sep}`)) {
    throw new PerdureError('invalid', `--out ${out} would change the input files: write the results somewhere else.`);
  }
  await access(dirname(resolve(out)), constants.W_OK).catch((error: unknown) => {
    throw new PerdureError('invalid', `--out ${out} cannot be written: ${messageOf(error)}.`);
  });
}

function shortHash(value: unknown): string {
  return Buffer.from(digest(value), 'base64url').toString('hex', 0, 6);
}

/** Returns when the batch is done, has reached its cap, or the signal aborts. */
async function showProgress(started: Batch, signal: AbortSignal): Promise<BatchSummary> {
  const bar = new cliProgress.SingleBar({
    ...PROGRESS_BAR,
    format: '{bar} {value}/{total} | {failed} failed | {cost} | {eta_formatted} left',
  });
  try {
    for (let shown: number | undefined; ; await delay(POLL_MS)) {
      const summary = await started.describe();
      const { total, completed, failed, usage, paused } = summary;
      const payload = { failed, cost: formatUsageCost(usage) };
      if (shown === undefined) bar.start(total, completed + failed, payload);
      // The estimate is made from the updates that bring a new value.
      else if (completed + failed === shown) bar.update(payload);
      else bar.update(completed + failed, payload);
      shown = completed + failed;
      if (shown === total || paused || signal.aborted) return summary;
    }
  } finally {
    bar.stop();
  }
}

function printSummary({ total, completed, failed, usage, paused }: BatchSummary, out: string | undefined): void {
  const unfinished = total - completed - failed;
  stderr.line(
    `${completed} of ${total} completed, ${failed} failed, ${formatUsageCost(usage)}.${out ? ` Wrote ${out}.` : ''}`,
  );
  if (unfinished)
    stderr.line(`${unfinished} unfinished: run the same command again${paused ? ' with a higher --max-cost' : ''}.`);
  if (failed) stderr.line("Each failed item's message says why. To retry those that had a run, add --retry-failed.");
}
