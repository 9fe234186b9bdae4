import type { Fetch } from './options.js';

const bodies = new WeakMap<Response, AsyncIterable<Uint8Array>>();

/**
 * As much of `fetch` as the SDKs use, on undici's `request`. The standard one copies the request's body and wraps both
 * bodies in web streams, which costs more than all the rest of a call. Read a success with `chunksOf`.
 */
export async function loadLeanFetch(): Promise<Fetch> {
  const { request } = await import('undici');
  return async (url, init = {}) => {
    const { statusCode, headers, body } = await request(String(url), {
      method: 'POST',
      headers: init.headers as Headers,
      body: init.body as Uint8Array,
      signal: init.signal,
      // The caller has its own timer.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
    const head = { status: statusCode, headers: headers as Record<string, string> };
    if (statusCode >= 300) return new Response((await body.text()) || null, head);
    const response = new Response(null, head);
    bodies.set(response, body);
    // This keeps the response alive while its body is: Anthropic's SDK stops passing on an abort once it is collected.
    body.once('close', () => bodies.delete(response));
    return response;
  };
}

export function chunksOf(response: Response): AsyncIterable<Uint8Array> | Iterable<Uint8Array> {
  return bodies.get(response) ?? response.body ?? [];
}
