import { existsSync } from 'node:fs';
import { access, constants } from 'node:fs/promises';
import { dirname, resolve, sep } from 'node:path';
import { positionOfRun, startBatch } from '../../client/batch.js';
import { Client } from '../../client/client.js';
import type { ItemState } from '../../client/index.js';
import { digest } from '../../journal/json.js';
import { DATA_FOLDER } from '../../protocol/data-folder.js';
import { messageOf, PerdureError } from '../../protocol/errors.js';
import { formatUsageCost } from '../../protocol/usage.js';
import { loadAgents, pickAgent } from '../agents-file.js';
import { readItemSource } from '../batch-items.js';
import { type BatchOutcome, showProgress } from '../batch-progress.js';
import { itemsOf, resultFormatOf, resultLines, writeResults } from '../batch-results.js';
import { endReplaced, planResume, type ResumeFlags, type ResumePlan } from '../batch-resume.js';
import { FAILURE, interruptSignal } from '../exit.js';
import type { TaskOptions } from '../file-task.js';
import { formatCount } from '../format.js';
import { type StartFlags, startOptionsOf, withPrivateWorker } from '../private-worker.js';
import { reserveStdout, stderr, stdout, styled } from '../terminal.js';

interface BatchFlags extends StartFlags, ResumeFlags, Pick<TaskOptions, 'charset' | 'pdf'> {
  out?: string;
  task?: string;
}

export async function batch(file: string, itemsPath: string, flags: BatchFlags): Promise<void> {
  reserveStdout();
  const { out } = flags;
  if (out !== undefined) await checkOutput(out, itemsPath);
  const agent = pickAgent(await loadAgents(file), flags.agent);
  const { version, ids, contentDigests, items } = await readItemSource(itemsPath, {
    instruction: flags.task,
    charset: flags.charset,
    pdf: flags.pdf,
    isGuarded: agent.guards.some(({ input }) => input),
    onNotice: (text) => stderr.line(text),
  });
  const { tenant, user, context, permissions, budget: runBudget } = startOptionsOf(flags);
  const runOptions = { tenant, user, context, permissions, runBudget };
  // Running the command again on the same path finds the same series of batches, which has its own task queue.
  const series = `cli-${shortHash([resolve(file), agent.name, resolve(itemsPath), tenant, user])}`;
  const itemsHash = shortHash([version, flags.task, runOptions]);
  const prepare = (client: Client): Promise<ResumePlan> => planResume(client, { series, itemsHash, agent }, flags);
  const nameOfRun = (key: string): string | undefined => {
    const position = positionOfRun(key);
    return position === undefined ? undefined : `Item ${ids[position - 1]}`;
  };

  if (!process.env.DATABASE_URL && !existsSync(DATA_FOLDER)) {
    stderr.line(`Creating a database in ${resolve(DATA_FOLDER)}. To resume, run the command from this same directory.`);
  }
  await withPrivateWorker({ agents: [agent], taskQueue: series, nameOfRun, prepare }, async (client, plan) => {
    const signal = interruptSignal();
    await endReplaced(client, plan, signal);
    if (signal.aborted) {
      process.exitCode = signal.reason;
      return;
    }
    const options = { ...runOptions, ...plan.options, onLimit: 'pause' } as const;
    const { beforeStart } = plan;
    const started = await startBatch(
      Client.linkOf(client),
      {},
      { agent: agent.name, items, options, contentDigests, beforeStart },
    );
    const summary = await showProgress(client, started, signal);

    const unknown: string[] = [];
    async function* results(): AsyncGenerator<ItemState> {
      for await (const item of itemsOf(started)) {
        if (item.result?.unknownOutcomes) unknown.push(item.id);
        yield item;
      }
    }
    if (out === undefined) for await (const line of resultLines(results(), 'jsonl')) stdout.line(line.trimEnd());
    else await writeResults(results(), out, Object.keys(agent.output?.json.properties ?? {}));
    printSummary(summary, out);
    if (unknown.length) {
      const where = `In ${formatCount(unknown.length, 'item')}, such as "${unknown[0]}"`;
      stderr.line(
        styled('yellow', `${where}, a write may or may not have happened: check the calls that the results list.`),
      );
    }
    if (summary.completed < summary.total || unknown.length)
      process.exitCode = signal.aborted ? signal.reason : FAILURE;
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

function printSummary({ total, completed, failed, usage, shortfall }: BatchOutcome, out: string | undefined): void {
  const unfinished = total - completed - failed;
  stderr.line(
    `${completed} of ${total} completed, ${failed} failed, ${formatUsageCost(usage)}.${out ? ` Wrote ${out}.` : ''}`,
  );
  if (shortfall) stderr.line(shortfall);
  if (unfinished)
    stderr.line(`${unfinished} unfinished: run the same command again${shortfall ? ' with a higher --max-cost' : ''}.`);
  if (failed)
    stderr.line(
      "Each failed item's message says why. Repair an unreadable file, or retry a failed run with --retry-failed.",
    );
}
