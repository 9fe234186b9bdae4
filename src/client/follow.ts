// Waiting on a run. Postgres is the source of truth, so none of this needs a worker.

import { EventCursor } from '../journal/event-cursor.js';
import type { RunEvent } from '../protocol/events.js';
import { childOf } from '../protocol/ids.js';
import type { RunResult } from '../protocol/run.js';
import { readEnding, readPage } from '../store/journal.js';
import type { Link } from './link.js';
import { SubagentProgress } from './subagent-progress.js';
import type { Wakeup } from './subscription.js';
import { Subscription } from './subscription.js';

const FIRST_CHECK_MS = 2000;
const LAST_CHECK_MS = 60_000;

export async function awaitResult(link: Link, key: string, signal?: AbortSignal): Promise<RunResult> {
  const { subscription, close } = subscribe(link, key, signal);
  try {
    for (;;) {
      signal?.throwIfAborted();
      const ending = await readEnding(link.retryingDatabase, key);
      if (ending) return ending.body.result;
      await awaitNews(link, subscription, signal);
    }
  } finally {
    close();
  }
}

export interface FollowOptions {
  after: number;
  signal?: AbortSignal;
  /** If false, a reply's text comes only once it is recorded, and there is no progress or reasoning. Default: true. */
  live?: boolean;
}

export async function* followEvents(link: Link, key: string, options: FollowOptions): AsyncGenerator<RunEvent> {
  const { after, signal, live = true } = options;
  const cursor = new EventCursor(after);
  const { subscription, close } = subscribe(link, key, signal);
  subscription.seq = cursor.entrySeq;
  const subagents = new SubagentProgress(
    (call, stop) =>
      followEvents(link, childOf(key, call), {
        after: 0,
        live: false,
        signal: signal ? AbortSignal.any([signal, stop]) : stop,
      }),
    (part) => subscription.replaceParts([part]),
  );
  try {
    for (let mayHaveEnded = after > 0; ; ) {
      signal?.throwIfAborted();
      // A reader that resumes after the last event must still be told that there are no more.
      if (mayHaveEnded && ((await readEnding(link.retryingDatabase, key))?.seq ?? Infinity) <= cursor.entrySeq) return;
      const { entries, lastSeq, isFull, awaitsGuardAt } = await readPage(link.retryingDatabase, key, cursor.entrySeq);
      subscription.seq = awaitsGuardAt ?? lastSeq;
      for (const event of entries.flatMap((entry) => cursor.fromEntry(entry))) {
        subagents.observe(event);
        yield event;
        if (event.type === 'run.finished') return;
        signal?.throwIfAborted();
      }
      cursor.skipTo(lastSeq);
      mayHaveEnded = !entries.length;
      if (isFull) continue;

      if (live) subagents.followOpenCalls();
      if (live && !subscription.live) cursor.ignoreRepliesBefore(await link.watcher.askForLiveOutput(subscription));
      for (let hasEntries = false; !hasEntries; ) {
        const news = await awaitNews(link, subscription, signal);
        hasEntries = news.hasEntries;
        for (const part of news.parts) {
          const event = cursor.fromPart(part);
          if (event) yield event;
        }
      }
    }
  } finally {
    subagents.close();
    close();
  }
}

function subscribe(
  { watcher }: Link,
  key: string,
  signal?: AbortSignal,
): { subscription: Subscription; close(): void } {
  const subscription = new Subscription(key);
  const close = (): void => {
    signal?.removeEventListener('abort', close);
    watcher.unsubscribe(subscription);
  };
  watcher.subscribe(subscription);
  signal?.addEventListener('abort', close);
  return { subscription, close };
}

/**
 * A terminated workflow runs no cleanup, so a reader that gets no updates checks with Temporal, at growing intervals.
 */
async function awaitNews(link: Link, subscription: Subscription, signal?: AbortSignal): Promise<Wakeup> {
  for (let timeoutMs = FIRST_CHECK_MS; ; timeoutMs = Math.min(timeoutMs * 1.5, LAST_CHECK_MS)) {
    signal?.throwIfAborted();
    const news = await link.watcher.wait(subscription, timeoutMs);
    signal?.throwIfAborted();
    if (news.hasEntries || news.parts.length) {
      link.repairs.withdraw(subscription.key);
      return news;
    }
    link.repairs.request(subscription.key);
  }
}
