import { accessSync, constants, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import cliProgress from 'cli-progress';
import { type Comparison, compare, loadResult } from '../../evals/compare.js';
import { evaluate } from '../../evals/evaluate.js';
import { caveatsOf, coverageOf, figuresOf, formatField, outcomeOf, percent } from '../../evals/figures.js';
import type { EvalOptions } from '../../evals/options.js';
import { renderReport } from '../../evals/report/report.js';
import type { EvalResult } from '../../evals/result.js';
import { excerpt } from '../../protocol/content.js';
import { DATA_FOLDER } from '../../protocol/data-folder.js';
import { messageOf, PerdureError } from '../../protocol/errors.js';
import { formatCost } from '../../protocol/usage.js';
import { importFile, loadAgents, pickAgent } from '../agents-file.js';
import { FAILURE, interruptSignal } from '../exit.js';
import { formatCount } from '../format.js';
import { terminalLogger } from '../logger.js';
import { type StartFlags, startOptionsOf } from '../private-worker.js';
import { PROGRESS_BAR } from '../progress-bar.js';
import { printJson, printTable, reserveStdout, stderr, stdout, styled } from '../terminal.js';

type ForwardedOption =
  'charset' | 'scorer' | 'rubric' | 'threshold' | 'trials' | 'limit' | 'concurrency' | 'maxCost' | 'live' | 'fresh';

interface EvalFlags extends StartFlags, Pick<EvalOptions, ForwardedOption> {
  json?: boolean;
  out?: string;
  report?: string;
  compare?: string;
  minPass?: number;
}

const FOLDER = join(DATA_FOLDER, 'evals');
const MAX_LISTED = 10;

export async function runEval(file: string, cases: string, flags: EvalFlags): Promise<void> {
  reserveStdout();
  // Every file is checked before any money is spent.
  const earlier = flags.compare === undefined ? undefined : await loadResult(flags.compare);
  for (const path of [flags.out, flags.report]) if (path !== undefined) assertWritable(path, [file, cases]);
  const signal = interruptSignal();
  const result = await evaluateWithProgress({ ...(await optionsOf(file, flags)), cases, signal });

  const comparison = earlier && compare(earlier, result);
  const { out = join(FOLDER, `${result.id}.json`), report = join(FOLDER, `${result.id}.html`) } = flags;
  if (flags.json) printJson({ ...result, comparison });
  else printResult(result, comparison);
  writeFileSync(out, `${JSON.stringify(result)}\n`);
  writeFileSync(report, renderReport(result, comparison));
  for (const caveat of caveatsOf(result)) stderr.line(styled('yellow', caveat));
  stderr.line(styled('dim', `Result: ${out}\nReport: ${report}`));

  const isBelowMinimum = result.completionRate < (flags.minPass ?? 0);
  if (isBelowMinimum) stderr.line(styled('red', `The completion rate is below ${percent(flags.minPass ?? 0)}.`));
  if (result.stopped === 'interrupted') process.exitCode = signal.reason;
  else if (result.stopped || isBelowMinimum) process.exitCode = FAILURE;
}

async function optionsOf(file: string, flags: EvalFlags): Promise<Omit<EvalOptions, 'cases'>> {
  const agent = pickAgent(await loadAgents(file), flags.agent);
  const exported: Partial<EvalOptions> = await importFile(file);
  const { tenant, user, permissions, context, budget } = startOptionsOf(flags);
  const { charset, rubric, threshold, trials, limit, concurrency, maxCost, live, fresh } = flags;
  const hasJudge = flags.scorer === 'judge' && typeof exported.scorer === 'object';
  return {
    agent,
    tenant,
    user,
    permissions,
    context,
    budget,
    charset,
    rubric,
    threshold,
    trials,
    limit,
    concurrency,
    maxCost,
    live,
    fresh,
    scorer: hasJudge ? exported.scorer : (flags.scorer ?? exported.scorer),
    stubs: exported.stubs,
    onPending: exported.onPending,
    logger: terminalLogger({ modelFailures: false }),
  };
}

function assertWritable(path: string, inputs: string[]): void {
  try {
    if (inputs.some((input) => resolve(input) === resolve(path))) throw new Error('the eval reads it');
    const existing = statSync(path, { throwIfNoEntry: false });
    if (existing?.isDirectory()) throw new Error('it is a folder');
    mkdirSync(dirname(path), { recursive: true });
    accessSync(existing ? path : dirname(path), constants.W_OK);
  } catch (cause) {
    throw new PerdureError('invalid', `Cannot write ${path} (${messageOf(cause)}): choose another path.`, { cause });
  }
}

async function evaluateWithProgress(options: EvalOptions): Promise<EvalResult> {
  const bar = new cliProgress.SingleBar({
    format: '{bar} {value}/{total} | {passed} passed | {cost} | {eta_formatted} left',
    ...PROGRESS_BAR,
  });
  let passed = 0;
  let cost = 0;
  const onProgress: EvalOptions['onProgress'] = ({ done, total, trial }) => {
    passed += Number(trial?.passed ?? 0);
    cost += (trial?.usage.cost ?? 0) + (trial?.judgeCost ?? 0);
    const payload = { passed, cost: formatCost(cost) };
    if (trial) bar.update(done, payload);
    else bar.start(total, done, payload);
  };
  const onNotice = (text: string): void => stderr.line(bar.isActive && stderr.isTerminal ? '\n' : '', text);
  return evaluate({ ...options, onProgress, onNotice }).finally(() => bar.stop());
}

function printResult(result: EvalResult, comparison: Comparison | undefined): void {
  const failures = result.results.filter(({ passed, status }) => !passed && status !== 'unfinished');
  if (failures.length) {
    const rows = failures.slice(0, MAX_LISTED).map((trial) => {
      const calls = trial.steps.flatMap((step) => step.calls.map(({ tool }) => tool));
      const isAboutCalls = trial.expected === undefined && trial.expectedCalls && trial.status === 'completed';
      const [wanted, got] = isAboutCalls
        ? [trial.expectedCalls?.map(({ tool }) => tool).join(', '), calls.join(', ') || 'no call']
        : [trial.expected, trial.answer ?? trial.note];
      const texts = [trial.task, wanted, got].map((value) => excerpt(formatField(value), 32));
      return [trial.runId ?? '', styled('red', outcomeOf(trial)), ...texts];
    });
    printTable(['RUN', 'OUTCOME', 'TASK', 'EXPECTED', 'GOT'], rows);
    stdout.line(
      failures.length > MAX_LISTED ? styled('dim', `and ${failures.length - MAX_LISTED} more in the report\n`) : '',
    );
  }

  const figures = figuresOf(result, comparison).map(({ label, value, before = '', detail }) => [
    label,
    ...(comparison ? [before] : []),
    styled('bold', value),
    ...(detail ? [styled('dim', detail)] : []),
  ]);
  const title = `${result.agent}, ${formatCount(result.cases, 'case')}`;
  printTable([title, ...(comparison ? ['BEFORE', 'NOW'] : ['']), ''], figures);
  const coverage = comparison && coverageOf(result, comparison);
  if (coverage) stdout.line(coverage);
  if (comparison) printChanges(comparison);
}

function printChanges({ regressed, improved, added, removed }: Comparison): void {
  const counts = Object.entries({ regressed, improved, added, removed }).map(([kind, all]) => `${all.length} ${kind}`);
  stdout.line(`\nCases: ${counts.join(', ')}.`);
  for (const [changes, mark] of [
    [regressed, styled('red', '  regressed ')],
    [improved, styled('green', '  improved  ')],
  ] as const) {
    for (const { id, task } of changes.slice(0, MAX_LISTED))
      stdout.line(mark, excerpt(id, 40), '  ', excerpt(task, 80));
  }
}
