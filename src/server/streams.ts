import type { Authenticate } from './authenticate.js';
import type { Caller } from './caller.js';
import { Refusal } from './errors.js';
import type { Settings } from './options.js';

/** Counts each tenant's open streams, and ends one whose credential has expired or been revoked since it opened. */
export class Streams {
  private readonly counts = new Map<string | undefined, number>();

  constructor(
    private readonly settings: Settings,
    private readonly authenticate: Authenticate,
  ) {}

  admit({ tenant }: Caller, request: Request, response: Response): Response {
    // Nobody would read or cancel the body of a reply to HEAD.
    if (response.status !== 200 || !response.body || request.method === 'HEAD') return response;
    const { limits, recheckEvery } = this.settings;
    if ((this.counts.get(tenant) ?? 0) >= limits.openStreams) {
      throw new Refusal('too_many', `The limit of ${limits.openStreams} open streams has been reached: close one.`);
    }

    const ended = new AbortController();
    const end = (): void => ended.abort();
    const recheck = setInterval(() => {
      this.authenticate(request).catch((error: unknown) => error instanceof Refusal && end());
    }, recheckEvery).unref();
    request.signal.addEventListener('abort', end);
    this.count(tenant, 1);

    const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>();
    response.body
      .pipeTo(writable, { signal: ended.signal, preventAbort: true })
      // A stream that ends before `run.finished` tells its reader to reconnect, and the reply to that says why.
      .catch(() => void writable.close().catch(() => {}))
      .finally(() => {
        clearInterval(recheck);
        this.count(tenant, -1);
      });
    return new Response(readable, response);
  }

  private count(tenant: string | undefined, change: number): void {
    const count = (this.counts.get(tenant) ?? 0) + change;
    if (count) this.counts.set(tenant, count);
    else this.counts.delete(tenant);
  }
}
