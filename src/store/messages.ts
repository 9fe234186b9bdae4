import type { Part } from '../protocol/content.js';
import { type Draft, names } from '../protocol/journal.js';
import { append } from './journal.js';
import type { Services } from './services.js';
import { wakeWorkflow } from './workflow-control.js';

/** Stores a message once for each id. Gives false if the run can no longer take one. */
export async function sendMessage(
  services: Services,
  key: string,
  { id, content }: { id: string; content: Part[] },
): Promise<boolean> {
  const drafts: Draft[] = [{ type: 'message.received', name: names.message(id), body: { content } }];
  const { outcome, written, lastSeq } = await append(services.database, key, {
    drafts,
    unlessHalted: true,
    wake: true,
  });
  if (written) await wakeWorkflow(services, key, { message: lastSeq });
  return outcome === 'ok';
}
