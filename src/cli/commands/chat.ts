import type { Interface } from 'node:readline/promises';
import type { Run } from '../../client/index.js';
import { loadAgents, pickAgent } from '../agents-file.js';
import { attend } from '../attend.js';
import { FAILURE, interruption } from '../exit.js';
import { anotherIdOn, newPrivateQueue } from '../private-queue.js';
import { type StartFlags, startOptionsOf, withPrivateWorker } from '../private-worker.js';
import { Progress } from '../progress.js';
import { openKeyboard } from '../prompt.js';
import { reserveStdout, stderr, styled } from '../terminal.js';

/** Each line is a run in one session. */
export async function chat(file: string, flags: StartFlags): Promise<void> {
  reserveStdout();
  const agent = pickAgent(await loadAgents(file), flags.agent);
  const taskQueue = newPrivateQueue();
  const session = flags.session ?? taskQueue;
  await withPrivateWorker({ agents: [agent], taskQueue }, async (client) => {
    stderr.line(styled('dim', `Talking to ${agent.name}. Ctrl-D ends; --session ${session} continues later.`));
    const signal = interruption();
    const keyboard = openKeyboard();
    let isOpen = true;
    const prompt = (): void => void (isOpen && keyboard.terminal && keyboard.prompt());
    keyboard.once('close', () => {
      isOpen = false;
    });
    signal.addEventListener('abort', () => keyboard.close());

    prompt();
    for await (const line of keyboard) {
      if (signal.aborted) break;
      const options = { ...startOptionsOf(flags), session, id: anotherIdOn(taskQueue) };
      if (line.trim()) await takeTurn(await client.start(agent.name, line, options), { keyboard, signal });
      prompt();
    }
    if (keyboard.terminal) stderr.write('\n');
    if (signal.aborted) process.exitCode = signal.reason;
  });
}

async function takeTurn(run: Run, { keyboard, signal }: { keyboard: Interface; signal: AbortSignal }): Promise<void> {
  const progress = new Progress(stderr);
  const result = await attend(run, { progress, keyboard, signal });
  if (!result) {
    await run.cancel();
    await run.result();
    return;
  }
  progress.printAnswer(result);
  if (result.status === 'completed') return;
  progress.printEnding(result);
  process.exitCode = FAILURE;
}
