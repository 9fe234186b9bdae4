import type { Run } from '../../client/index.js';
import { textOf } from '../../protocol/content.js';
import { type Episode, isFinal, type RunDescription } from '../../protocol/run.js';
import { FAILURE } from '../exit.js';
import {
  callLine,
  formatBriefly,
  formatPlan,
  formatStatus,
  formatUsage,
  formatValue,
  pendingLine,
  remedyFor,
  resultLine,
  stepLine,
} from '../format.js';
import { Progress, printStop } from '../progress.js';
import { withClient } from '../services.js';
import { printJson, stdout, styled } from '../terminal.js';

export function show(id: string, { follow, json }: { follow?: boolean; json?: boolean }): Promise<void> {
  return withClient(async (client) => {
    const run = client.run(id);
    if (follow && !json) await printLive(run);
    if (follow && (await run.result()).status !== 'completed') process.exitCode = FAILURE;
    if (follow && !json) return;

    const [description, episode] = await Promise.all([run.describe(), run.episode()]);
    const result = isFinal(description.status) ? await run.result() : undefined;
    if (json) return printJson({ ...description, ...episode, ...result });

    printHeading(description);
    printSteps(episode);
    printObstacles(description);
    if (result?.status === 'completed') stdout.line(formatValue(result.answer));
    else if (result) printStop(stdout, result);
    stdout.line(formatStatus(description.status), styled('dim', `  ${formatUsage(description.usage)}`));
  });
}

async function printLive(run: Run): Promise<void> {
  printHeading(await run.describe());
  const progress = new Progress(stdout);
  for await (const event of run.events()) {
    progress.print(event);
    if (event.type !== 'run.finished') continue;
    progress.printAnswer(event.result);
    progress.printEnding(event.result);
  }
}

function printHeading({ workflowId, agent, createdAt }: RunDescription): void {
  stdout.line(styled('bold', `run ${workflowId}`), styled('dim', `  ${agent}, started ${createdAt}`));
}

function printSteps({ task, steps, plan }: Episode): void {
  stdout.line(styled('bold', 'task  '), typeof task === 'string' ? task : textOf(task));
  for (const step of steps) {
    for (const message of step.messages ?? []) stdout.line(styled('bold', 'message  '), formatBriefly(message));
    stdout.line(...stepLine(step));
    if (step.text && (step.calls.length > 0 || step !== steps.at(-1))) stdout.line(`  ${formatBriefly(step.text)}`);
    for (const call of step.calls) {
      stdout.line(...callLine(call));
      if (call.status) stdout.line(...resultLine({ ...call, status: call.status }));
      if (call.by) stdout.line(styled('dim', `    settled by ${call.by}`));
      if (call.child) stdout.line(styled('dim', `    run ${call.child}`));
    }
  }
  if (plan) stdout.line(styled('bold', 'plan\n'), formatPlan(plan));
}

function printObstacles({ workflowId, pending, heldUp }: RunDescription): void {
  if (heldUp) stdout.line(styled('yellow', 'Held up: '), heldUp.message);
  for (const item of pending) {
    stdout.line(...pendingLine(item));
    const remedy = remedyFor(workflowId, item);
    if (remedy) stdout.line(styled('dim', `  ${remedy}`));
  }
}
