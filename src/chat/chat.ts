// One person's chats. `createChatHandler` and the HTTP API both route to this.

import { Client } from '../client/client.js';
import { followEvents } from '../client/follow.js';
import type { Link } from '../client/link.js';
import { KEEP_ALIVE_MS } from '../client/response/event-stream.js';
import type { UiMessage } from '../client/response/ui-message.js';
import type { UiOptions } from '../client/response/ui-run.js';
import { type UiStreamOptions, uiMessageStream } from '../client/response/ui-stream.js';
import { deleteSession, rewind, userContentOf } from '../client/session.js';
import { withoutRefusedAnswers } from '../client/verified-text.js';
import { digest } from '../journal/json.js';
import type { Part } from '../protocol/content.js';
import { PerdureError } from '../protocol/errors.js';
import type { RunEvent } from '../protocol/events.js';
import { keyOf } from '../protocol/ids.js';
import { holdsAll } from '../protocol/permissions.js';
import type { Priority, Scope } from '../protocol/run.js';
import { downloadResponse } from '../server/download.js';
import { lineageOfSession, readSessionPermissions } from '../store/permissions.js';
import { readRunControl } from '../store/run-control.js';
import { findMessage, listSessions, readSessionRuns, renameSession, type SessionRun } from '../store/sessions.js';
import { sendMessage } from '../temporal/deliver.js';
import { cancelRun } from '../temporal/workflows.js';
import { readWorkspaceFile } from '../workspace/read.js';
import { type Answerer, Waits } from './answers.js';
import { readUiMessages } from './history.js';
import { actionOf, type ChatAction, type ChatBody, type ClientReply, type UserMessage } from './request.js';

/** Who is in the chat. A tenant or user that is left out matches only chats that have none. */
export interface Participant extends Scope, Answerer, Omit<UiOptions, 'isChat'> {
  permissions: readonly string[];
  context?: unknown;
  priority?: Priority;
  /** False shows each reply only once it is whole, and `verify` has accepted it. */
  liveText: boolean;
}

export interface ChatSummary {
  id: string;
  title: string;
  /** ISO 8601. */
  updatedAt: string;
}

export type StreamSettings = Pick<UiStreamOptions, 'aiSdkVersion' | 'signal'>;

type RunId = Pick<SessionRun, 'key' | 'id'>;

export const DEFAULT_CHAT_PAGE = 100;

/** The most recently used first. `next` is set if there are more, and is the `before` of the next page. */
export async function listChats(
  client: Client,
  { tenant, user }: Scope,
  { limit = DEFAULT_CHAT_PAGE, before }: { limit?: number; before?: string },
): Promise<{ chats: ChatSummary[]; next?: string }> {
  const { database } = Client.linkOf(client);
  const sessions = await listSessions(database, { tenant, user, exactOwner: true, limit: limit + 1, before });
  const chats = sessions.slice(0, limit).map(({ id, title, updatedAt }) => ({ id, title, updatedAt }));
  return { chats, next: sessions.length > limit ? sessions[limit - 1]?.cursor : undefined };
}

/**
 * Every read and write is keyed by `lineage`, which includes the owner, so another person's chat with the same id
 * cannot be accessed.
 */
export class Chat {
  private readonly link: Link;
  private readonly lineage: string;

  constructor(
    private readonly client: Client,
    private readonly participant: Participant,
    private readonly id: string,
  ) {
    this.link = Client.linkOf(client);
    this.lineage = lineageOfSession({ ...participant, session: id });
  }

  async messages(): Promise<UiMessage[]> {
    const messages = await readUiMessages(this.link.database, this.lineage, { ...this.participant, isChat: true });
    if (!messages.length) await this.existingRuns();
    return messages;
  }

  /**
   * Sends the reply in progress from its start. One that waits for the browser is sent too, so that its tool runs
   * again.
   */
  async resume(settings: StreamSettings): Promise<Response> {
    const run = activeRunOf(await readSessionRuns(this.link.database, this.lineage));
    return run ? this.stream(run, settings) : new Response(null, { status: 204 });
  }

  /** A file as one of the chat's runs left it. */
  async download(runId: string, path: string): Promise<Response> {
    const run = (await this.existingRuns()).find(({ id }) => id === runId);
    if (!run) throw new PerdureError('not_found', `The chat "${this.id}" has no such run.`);
    return downloadResponse(path, await readWorkspaceFile(this.link.database, run.key, path));
  }

  async stop(): Promise<void> {
    const unfinished = (await this.existingRuns()).filter(({ isFinished }) => !isFinished);
    await Promise.all(unfinished.map(({ key }) => cancelRun(this.link, key)));
  }

  async rename(title: string): Promise<void> {
    if (!(await renameSession(this.link.database, this.lineage, title))) throw this.notFound();
  }

  async delete(): Promise<void> {
    await this.existingRuns();
    await deleteSession(this.link, this.lineage);
  }

  async post(body: ChatBody, { agent, ...settings }: StreamSettings & { agent: string }): Promise<Response> {
    const action = actionOf(body);
    await this.assertMayWrite();
    const runs = await readSessionRuns(this.link.database, this.lineage);
    if (action.kind === 'continue') return this.continueReply(action.reply, runs, settings);
    const run = await this.deliver(action, runs, agent);
    return this.stream(run, { ...settings, isWanted: ({ prompt }) => prompt.id === action.message.id });
  }

  /**
   * Without a user, several credentials may share the chat, and a message from one could use the permissions of
   * another.
   */
  private async assertMayWrite(): Promise<void> {
    const { tenant, user, permissions } = this.participant;
    if (user !== undefined) return;
    if (holdsAll(permissions, await readSessionPermissions(this.link.database, { tenant, session: this.id }))) return;
    throw new PerdureError('forbidden', `The chat "${this.id}" has permissions that this credential lacks.`);
  }

  private async continueReply(reply: ClientReply, runs: SessionRun[], settings: StreamSettings): Promise<Response> {
    const run = runs.find(({ id, rewoundSeq }) => rewoundSeq === null && reply.id.startsWith(`${id}~reply`));
    if (!run) throw new PerdureError('not_found', `The chat "${this.id}" has no such reply to continue: reload it.`);
    await (await Waits.of(this.link, run, this.participant)).answerFrom(reply);
    return this.stream(run, { ...settings, known: reply.parts, isWanted: ({ id }) => id === reply.id });
  }

  /** Returns the run that replies to the message. */
  private async deliver(
    action: Exclude<ChatAction, { kind: 'continue' }>,
    runs: SessionRun[],
    agent: string,
  ): Promise<RunId> {
    const { kind, message, previous } = action;
    const through = runs.at(-1)?.ordinal ?? 0;
    const found = runs.length ? await findMessage(this.link.database, this.lineage, message.id) : undefined;
    const holder = runs.find(({ key }) => key === found?.key);
    if (found && holder) {
      const stored = userContentOf(found.entry) as Part[];
      const isAsStored = digest(stored) === digest(message.content);
      // A guard may have rewritten what is stored, but the run's id was made from the original.
      const isAsFirstSent = holder.id === this.runIdOf(message, runs[runs.indexOf(holder) - 1]?.ordinal ?? 0);
      // The same request again, as after a lost connection.
      if (kind === 'send' && (isAsStored || isAsFirstSent)) return holder;
      // All that is stored of an erased task is a note, so only a page that still has the original can send it again.
      const isErased = found.entry.type === 'run.started' && found.entry.body.request.erased;
      if (kind === 'regenerate' && isErased && isAsStored)
        throw new PerdureError(
          'conflict',
          'The message was not stored, so its reply cannot be regenerated: edit the message instead.',
        );
      await rewind(this.link, {
        lineage: this.lineage,
        from: { ordinal: holder.ordinal, seq: found.entry.seq },
        through,
      });
      const content = kind === 'regenerate' && !isErased ? stored : message.content;
      return this.start({ ...message, content }, { agent, through, ifBusy: 'queue' });
    }

    const active = activeRunOf(runs);
    if (active && !active.isHalted && (await this.sendTo(active, message, previous))) return active;
    return this.start(message, { agent, through, ifBusy: active ? 'interrupt' : 'queue' });
  }

  /**
   * Sends the message to the unfinished run if that run is waiting for something worth keeping. Otherwise the message
   * replaces the run.
   */
  private async sendTo(run: SessionRun, message: UserMessage, previous: ClientReply | undefined): Promise<boolean> {
    const waits = await Waits.of(this.link, run, this.participant);
    // A browser that does not send approvals at once sends them with the next message.
    const hasAnswered = previous !== undefined && (await waits.answerFrom(previous));
    if (!hasAnswered && !waits.hasQuestion && !waits.includeOthers) return false;
    await waits.declineTheRest();
    return (
      (await waits.answerQuestions(message)) || sendMessage(this.link, run.key, { ...message, messageId: message.id })
    );
  }

  private async start(
    message: UserMessage,
    { agent, through, ifBusy }: { agent: string; through: number; ifBusy: 'queue' | 'interrupt' },
  ): Promise<RunId> {
    const { tenant, user, permissions, context, priority } = this.participant;
    const { id: messageId, content } = message;
    const id = this.runIdOf(message, through);
    const options = { id, tenant, user, session: this.id, messageId, ifBusy, permissions: [...permissions], context };
    await this.client.start(agent, content, { ...options, priority });
    return { id, key: keyOf({ tenant, id }) };
  }

  /**
   * Derived from the message and the chat, so a repeated request starts only one run, and no browser can choose another
   * person's run id.
   */
  private runIdOf({ id, content }: UserMessage, through: number): string {
    return Buffer.from(digest([this.lineage, through, id, content]), 'base64url').toString('hex', 0, 16);
  }

  private async stream(
    { key, id }: RunId,
    options: StreamSettings & Pick<UiStreamOptions, 'known' | 'isWanted'>,
  ): Promise<Response> {
    const run = await readRunControl(this.link.database, key);
    if (!run) throw this.notFound();
    const { toolData, reasoning, liveText } = this.participant;
    const settings = { isChat: true, toolData, reasoning, runId: id, caughtUpAt: run.seq, keepAlive: KEEP_ALIVE_MS };
    const follow = (signal: AbortSignal): AsyncIterable<RunEvent> => {
      const events = followEvents(this.link, key, { after: 0, signal, live: liveText });
      return liveText ? events : withoutRefusedAnswers(events);
    };
    return uiMessageStream(follow, { ...options, ...settings });
  }

  private async existingRuns(): Promise<SessionRun[]> {
    const runs = await readSessionRuns(this.link.database, this.lineage);
    if (!runs.length) throw this.notFound();
    return runs;
  }

  private notFound(): PerdureError {
    return new PerdureError('not_found', `There is no chat "${this.id}".`);
  }
}

/** The run whose reply is in progress. One that is being stopped counts only if no other follows it. */
function activeRunOf(runs: SessionRun[]): SessionRun | undefined {
  const unfinished = runs.filter(({ isFinished, rewoundSeq }) => !isFinished && rewoundSeq === null);
  return unfinished.find(({ isHalted }) => !isHalted) ?? unfinished.at(-1);
}
