import { StringDecoder } from 'node:string_decoder';
import { createParser } from 'eventsource-parser';
import { ModelError } from '../protocol/model.js';
import { type Attempt, ProviderFault } from './errors.js';
import { type Fields, parseFields } from './json.js';
import { chunksOf } from './lean-fetch.js';
import type { Reading, Wire } from './wire.js';

/** How long a server may take to close a stream that is complete, before its connection is given up. */
const LINGER_MS = 1000;

interface Receiver {
  wire: Wire;
  attempt: Attempt;
  askedForStream: boolean;
  onText(text: string): void;
  onChunk(): void;
  hangUp(): void;
}

/** Reads a 200 as what it is, since some servers stream, or do not, whatever they were asked. */
export function receive(response: Response, receiver: Receiver): Promise<Reading> {
  const type = response.headers.get('content-type') ?? '';
  if (type.includes('html')) {
    const { host } = receiver.attempt.endpoint;
    throw new ModelError('invalid_request', `${host} answered with a web page, not a model's reply. Check baseURL.`);
  }
  const texts = decode(chunksOf(response), receiver);
  const isStream = type.includes('event-stream') || (receiver.askedForStream && !type.includes('json'));
  return isStream ? receiveStream(texts, receiver) : receiveWhole(texts, receiver);
}

async function* decode(chunks: ReturnType<typeof chunksOf>, { onChunk }: Receiver): AsyncGenerator<string> {
  const decoder = new StringDecoder();
  for await (const chunk of chunks) {
    onChunk();
    yield decoder.write(chunk);
  }
}

async function receiveWhole(texts: AsyncIterable<string>, { wire, attempt, onText }: Receiver): Promise<Reading> {
  let json = '';
  attempt.begun = true;
  for await (const text of texts) json += text;
  const whole = parseReply(json);
  if (isFault(whole)) {
    attempt.begun = Boolean(whole.usage);
    throw new ProviderFault(whole);
  }
  const reading = wire.read(whole);
  for (const piece of reading.pieces) if (piece.kind === 'text' && piece.text) onText(piece.text);
  return reading;
}

async function receiveStream(texts: AsyncGenerator<string>, receiver: Receiver): Promise<Reading> {
  const { wire, attempt } = receiver;
  const gatherer = wire.gather(receiver.onText);
  let ended = false;
  const parser = createParser({
    onEvent({ event: name, data }) {
      if (ended || !data || name === 'ping') return;
      if (name === 'error') throw new ProviderFault(parseFields(data) ?? data);
      const event = data.startsWith('[DONE]') ? undefined : parseReply(data);
      if (event && isFault(event)) throw new ProviderFault(event);
      attempt.begun = true;
      ended = !event || gatherer.add(event);
    },
  });
  while (!ended) {
    const { done, value } = await texts.next();
    // Some servers leave out the blank line after their last event.
    parser.feed(done ? '\n\n' : value);
    if (done) break;
  }
  const whole = gatherer.whole(ended);
  if (!whole) throw new Error('the stream ended before the reply did');
  void drain(texts, receiver);
  return wire.read(whole);
}

/** A connection can be used again only once its response has been read to the end. */
async function drain(texts: AsyncIterable<string>, { hangUp }: Receiver): Promise<void> {
  const linger = setTimeout(hangUp, LINGER_MS);
  try {
    for await (const _rest of texts);
  } catch {
    // The reply is already complete.
  } finally {
    clearTimeout(linger);
  }
}

function parseReply(json: string): Fields {
  const fields = parseFields(json);
  if (!fields) throw new Error('the reply was not a whole JSON object');
  return fields;
}

function isFault(fields: Fields): boolean {
  return Boolean(fields.error) || fields.type === 'error' || fields.object === 'error';
}
