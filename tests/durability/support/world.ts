// What a worker reaches outside itself: a model provider, and a ledger that its tools write to. Both live in this
// process, so they outlast every worker and count what really happened.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { type Reply, startModelServer, type Turn } from '../../support/model-server.js';

/** A model reply or a tool call that is expected, with each time that it was asked for. */
class Point<Visit> {
  readonly visits: (Visit & { at: number })[] = [];
  private holds = 0;
  private latencyMs = 0;
  release: () => void;
  private readonly released = new Promise<void>((resolve) => {
    this.release = resolve;
  });

  /** Leaves the first visits unanswered until `release()`. */
  held(visits = 1) {
    this.holds = visits;
    return this;
  }

  taking(latencyMs: number) {
    this.latencyMs = latencyMs;
    return this;
  }

  async visit(visit: Visit) {
    if (this.visits.push(Object.assign(visit, { at: Date.now() })) <= this.holds) await this.released;
    if (this.latencyMs) await delay(this.latencyMs);
  }
}

export class Saying extends Point<Turn> {
  /** `replies` has one for each visit, and its last serves any more. */
  constructor(
    readonly replies: Reply[],
    readonly calls: Calling[] = [],
  ) {
    super();
  }
}

/** What the ledger tells a tool to do. */
export interface Order {
  output?: unknown;
  /** Throw an `Error`. */
  fault?: string;
  /** Throw a `ToolError`. */
  refusal?: string;
  defer?: true;
  blockMs?: number;
  /** USD to charge to the run. */
  charge?: number;
  /** End the worker's process. */
  exit?: true;
  /** Return a text this long. */
  length?: number;
}

export class Calling extends Point<{ idempotencyKey: string; release: string }> {
  readonly key = randomUUID();
  /** The idempotency keys of the writes that the ledger has said did not happen, and so refuses. */
  readonly voided = new Set<string>();
  wasReconciled = false;

  constructor(
    readonly tool: string,
    readonly order: Order,
  ) {
    super();
  }
}

export const call = (tool: string, order: Order = { output: 'ok' }) => new Calling(tool, order);

export const says = (...replies: Reply[]) => new Saying(replies);

export const makes = (...calls: Calling[]) =>
  new Saying([{ calls: calls.map(({ tool, key }) => ({ name: tool, args: { key } })) }], calls);

/** A call of a tool that does not go to the ledger. */
export const uses = (name: string, args = {}) => says({ calls: [{ name, args }] });

const AGAIN = 'I will try again.';

/** A reply outside the script, which repeats each call of the last step that failed or whose outcome is unknown. */
export function repeatFailures({ items }: Turn): Reply | undefined {
  const latest = items.slice(items.findLastIndex(({ kind }) => kind === 'call'));
  const hasFailed = (id: string) =>
    latest.some(
      (item) => item.kind === 'result' && item.id === id && /tool_error|outcome_unknown|timeout/.test(item.text),
    );
  const calls = items.flatMap((item) =>
    item.kind === 'call' && hasFailed(item.id) ? { name: item.name, args: JSON.parse(item.args) } : [],
  );
  return calls.length ? { text: AGAIN, calls } : undefined;
}

const TASK = /task-[0-9a-f-]{36}/;

/** `interfere` may answer a model request in the script's place. */
export async function startWorld(interfere: (turn: Turn) => Reply | undefined = () => undefined) {
  const scripts = new Map<string, { steps: Saying[]; critic: Record<string, Saying> }>();
  const calls = new Map<string, Calling>();

  function sayingFor({ items, tools }: Turn) {
    const start = items.findLastIndex((item) => item.kind === 'user' && TASK.test(item.text));
    const { text } = items[start];
    const { steps, critic } = scripts.get(TASK.exec(text)[0]);
    if (!tools.length) return critic[JSON.parse(text).answer];
    const isModels = items.slice(start).map(({ kind }) => kind === 'assistant' || kind === 'call');
    const repeats = items.slice(start).filter((item) => item.kind === 'assistant' && item.text === AGAIN).length;
    return steps[isModels.filter((is, index) => is && !isModels[index - 1]).length - repeats];
  }

  const provider = await startModelServer(async (turn) => {
    const interference = interfere(turn);
    if (interference) return interference;
    const saying = sayingFor(turn);
    const reply = saying.replies[saying.visits.length] ?? saying.replies.at(-1);
    await saying.visit(turn);
    return reply;
  });

  const ledger = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    const visit = await json(request).catch(() => undefined);
    // Its worker was killed while sending it.
    if (!visit) return;
    const calling = calls.get(visit.key);
    if (request.url === '/reconcile') {
      const happened = calling.visits.some(({ idempotencyKey }) => idempotencyKey === visit.idempotencyKey);
      calling.wasReconciled = true;
      if (!happened) calling.voided.add(visit.idempotencyKey);
      return response.end(JSON.stringify({ happened, output: calling.order.output }));
    }
    if (calling.voided.has(visit.idempotencyKey)) return response.end(JSON.stringify({ refusal: 'It was voided.' }));
    await calling.visit(visit);
    response.end(JSON.stringify(calling.order));
  });
  await once(ledger.listen(0, '127.0.0.1'), 'listening');

  return {
    provider,
    /** For a worker that runs `agents.ts`. */
    env: { PROVIDER_URL: provider.url, LEDGER_URL: `http://127.0.0.1:${ledger.address().port}` },
    /** A task, to which the model gives these replies in order. `critic` has the verdict on each answer. */
    task(steps: Saying[], critic: Record<string, Saying> = {}) {
      const task = `task-${randomUUID()}`;
      scripts.set(task, { steps, critic });
      for (const calling of steps.flatMap((step) => step.calls)) calls.set(calling.key, calling);
      return task;
    },
    /** A page of the ledger for a run's `onFinish`. Give its `key` as the run's context. */
    hook(order: Order = {}) {
      const calling = call('onFinish', order);
      calls.set(calling.key, calling);
      return calling;
    },
    async close() {
      ledger.close().closeAllConnections();
      await provider.close();
    },
  };
}
