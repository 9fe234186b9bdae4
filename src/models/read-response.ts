import { StringDecoder } from 'node:string_decoder';
import { createParser } from 'eventsource-parser';
import { ModelError } from '../protocol/model.js';
import type { ApiFormat, DeltaListeners, ParsedReply } from './api-format.js';
import { ProviderError } from './errors.js';
import { type Fields, parseFields } from './json.js';

/** How long a server may take to close a stream that is complete, before its connection is dropped. */
const LINGER_MS = 1000;
/** A reply of 128,000 tokens, streamed a token at a time, is about 40 MB. One that never ends would fill the worker's memory. */
const MAX_RESPONSE_MB = 128;

interface ReaderOptions extends DeltaListeners {
  format: ApiFormat;
  host: string;
  askedForStream: boolean;
  signal: AbortSignal;
  onChunk(): void;
}

/** Reads a successful response. It goes by the content type, since some servers stream, or do not, whatever was asked. */
export class ResponseReader {
  /** Whether the provider may bill for what it has done so far. */
  billed = false;
  readonly #body: ReadableStreamDefaultReader<Uint8Array> | undefined;
  readonly #decoder = new StringDecoder();
  #bytes = 0;

  constructor(
    private readonly response: Response,
    private readonly options: ReaderOptions,
  ) {
    this.#body = response.body?.getReader();
    options.signal.addEventListener('abort', () => this.#cancel());
  }

  read(): Promise<ParsedReply> {
    const { host, askedForStream } = this.options;
    const type = this.response.headers.get('content-type') ?? '';
    if (type.includes('html')) {
      throw new ModelError('invalid_request', `${host} answered with a web page, not a model's reply. Check baseURL.`);
    }
    const isStream = type.includes('event-stream') || (askedForStream && !type.includes('json'));
    return isStream ? this.#readStream() : this.#readWhole();
  }

  async #readWhole(): Promise<ParsedReply> {
    const { format, onText } = this.options;
    this.billed = true;
    let json = '';
    for (let text = await this.#nextText(); text !== undefined; text = await this.#nextText()) json += text;
    const body = parseObject(json);
    if (isError(body)) {
      this.billed = Boolean(body.usage);
      throw new ProviderError({ body });
    }
    const reply = format.parseReply(body);
    for (const part of reply.parts) if (part.kind === 'text' && part.text) onText(part.text);
    return reply;
  }

  async #readStream(): Promise<ParsedReply> {
    const { format } = this.options;
    const accumulator = format.createAccumulator(this.options);
    let ended = false;
    const parser = createParser({
      onEvent: ({ event: name, data }) => {
        if (ended || !data || name === 'ping') return;
        if (name === 'error') throw new ProviderError({ body: parseFields(data) ?? data });
        const event = data.startsWith('[DONE]') ? undefined : parseObject(data);
        if (event && isError(event)) throw new ProviderError({ body: event });
        this.billed = true;
        ended = !event || accumulator.add(event);
      },
    });
    try {
      while (!ended) {
        const text = await this.#nextText();
        // Some servers leave out the blank line after their last event.
        parser.feed(text ?? '\n\n');
        if (text === undefined) break;
      }
      const body = accumulator.result(ended);
      if (!body) throw new Error('the stream ended before the reply did');
      void this.#drain();
      return format.parseReply(body);
    } catch (error) {
      // A server may acknowledge a request and then turn it down, as Azure does at a rate limit. That costs nothing.
      if (error instanceof ProviderError) this.billed = accumulator.hasOutput();
      throw error;
    }
  }

  /** Returns undefined at the end of the body. */
  async #nextText(): Promise<string | undefined> {
    const chunk = (await this.#body?.read())?.value;
    this.options.signal.throwIfAborted();
    if (!chunk) return undefined;
    this.#bytes += chunk.byteLength;
    if (this.#bytes > MAX_RESPONSE_MB * 2 ** 20) {
      const message = `${this.options.host} sent a reply of more than ${MAX_RESPONSE_MB} MB.`;
      throw new ModelError('malformed_reply', message, { billed: true });
    }
    this.options.onChunk();
    return this.#decoder.write(chunk);
  }

  /** A connection can be reused only once its response has been read to the end. */
  async #drain(): Promise<void> {
    const linger = setTimeout(() => this.#cancel(), LINGER_MS);
    try {
      while ((await this.#nextText()) !== undefined);
    } catch {
      // The reply is already complete.
    } finally {
      clearTimeout(linger);
    }
  }

  #cancel(): void {
    // It rejects only if the body has already failed.
    this.#body?.cancel().catch(() => {});
  }
}

function parseObject(json: string): Fields {
  const fields = parseFields(json);
  if (!fields) throw new Error('the reply was not a whole JSON object');
  return fields;
}

function isError(fields: Fields): boolean {
  return Boolean(fields.error) || fields.type === 'error' || fields.object === 'error';
}
