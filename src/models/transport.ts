import { messageOf } from '../protocol/errors.js';
import { isModelError, type ModelRequest } from '../protocol/model.js';
import type { Endpoint } from './endpoint.js';
import { type Attempt, ProviderFault, sortFault, unavailable } from './errors.js';
import { loadLeanFetch } from './lean-fetch.js';
import type { Settings } from './options.js';
import { receive } from './receive.js';
import { type Client, loadAnthropic, loadOpenAI, rootCause } from './sdk.js';
import type { Reading, Wire } from './wire.js';

const STREAM_IDLE_MS = 5 * 60_000;
const WHOLE_IDLE_MS = 15 * 60_000;
const HEADERS = { 'content-type': 'application/json' };

interface Exchange extends Pick<ModelRequest, 'signal' | 'onText'> {
  body: Uint8Array;
  key: string | undefined;
}

/** Sends one request and reads its reply. It fails with a `ModelError`, or with the reason of an aborted signal. */
export class Transport {
  readonly #idleMs: number;
  #connect: Promise<(key: string | undefined) => Client> | undefined;
  #latest: { key: string | undefined; client: Client } | undefined;

  constructor(
    private readonly wire: Wire,
    private readonly endpoint: Endpoint,
    private readonly settings: Settings,
  ) {
    this.#idleMs = settings.idleTimeout ?? (settings.stream ? STREAM_IDLE_MS : WHOLE_IDLE_MS);
  }

  async send({ body, key, signal, onText }: Exchange): Promise<Reading> {
    const { wire, endpoint, settings } = this;
    const client = await this.#clientFor(key);
    signal.throwIfAborted();
    const attempt: Attempt = { endpoint, key, begun: false };
    const connection = new AbortController();
    const hangUp = (): void => connection.abort();
    const idle = setTimeout(hangUp, this.#idleMs);
    signal.addEventListener('abort', hangUp);
    try {
      const options = { body, headers: HEADERS, signal: connection.signal };
      const response = await client.post(wire.path, options).asResponse();
      idle.refresh();
      const onChunk = (): void => void idle.refresh();
      return await receive(response, { wire, attempt, askedForStream: settings.stream, onText, onChunk, hangUp });
    } catch (error) {
      const stalled = connection.signal.aborted;
      hangUp();
      signal.throwIfAborted();
      if (isModelError(error)) throw error;
      if (error instanceof ProviderFault) throw sortFault(error, attempt);
      const cause = rootCause(error);
      // Without a stream, a provider that has the request may be writing its reply, and shows nothing until the end.
      if (!settings.stream && (stalled || wasDropped(cause))) attempt.begun = true;
      const silence = `it sent nothing for ${this.#idleMs / 1000} s; raise idleTimeout if the model needs longer`;
      throw unavailable(stalled ? silence : messageOf(cause), attempt);
    } finally {
      clearTimeout(idle);
      signal.removeEventListener('abort', hangUp);
    }
  }

  /** Loads the SDK ahead of the first call, which is the one to report a failure. */
  warmUp(): void {
    this.#connect ??= this.#load();
    this.#connect.catch(() => {});
  }

  async #clientFor(key: string | undefined): Promise<Client> {
    this.#connect ??= this.#load();
    const connect = await this.#connect;
    if (!this.#latest || this.#latest.key !== key) this.#latest = { key, client: connect(key) };
    return this.#latest.client;
  }

  async #load(): Promise<(key: string | undefined) => Client> {
    const { endpoint, settings } = this;
    const [create, fetch] = await Promise.all([
      endpoint.vendor === 'openai' ? loadOpenAI() : loadAnthropic(),
      settings.fetch ?? loadLeanFetch(),
    ]);
    // Ours is the earlier of two timers of one length, so it is the one that fires.
    return (key) => create({ endpoint, key, fetch, maxRetries: 0, timeout: this.#idleMs });
  }
}

/** The connection was closed or reset while we waited on it, as opposed to never being made. */
function wasDropped(cause: unknown): boolean {
  const { code, syscall }: Partial<NodeJS.ErrnoException> = cause instanceof Error ? cause : {};
  return code === 'UND_ERR_SOCKET' || syscall === 'read';
}
