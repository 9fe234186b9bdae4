import { startWorker } from '../../worker/worker.js';
import { loadAgents } from '../agents-file.js';
import { aborted, interruption } from '../exit.js';
import { stderr } from '../terminal.js';

/** Uses only the services that the environment names: production must not land on a development database. */
export async function worker(file: string): Promise<void> {
  const { agents } = await loadAgents(file);
  const interrupted = interruption();
  const running = await startWorker({ agents });
  stderr.line(
    `The worker is ready on the queue "${running.taskQueue}", with ${agents.map(({ name }) => name).join(', ')}.`,
  );
  await Promise.race([aborted(interrupted), running.stopped]);
  await running.stop();
}
