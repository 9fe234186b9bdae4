import { type Model, ModelError, type ModelReply, type ModelRequest, type ToolSpec } from '../protocol/model.js';
import { toEcho } from './echo.js';
import { checkKey, defaultKey, type Endpoint, usableKey } from './endpoint.js';
import { Refusal } from './errors.js';
import type { Settings } from './options.js';
import { costAt, lookUp } from './price-list.js';
import { outputLimitOf, RequestWriter, type WrittenRequest } from './request-writer.js';
import { Transport } from './transport.js';
import type { Extra, Reading, Wire } from './wire.js';

/** How a server words its refusal of each extra. No table of models could keep up with which ones do. */
const REFUSALS: [Extra, RegExp][] = [
  ['forcedTools', /tool_choice/],
  ['answerSchema', /response_format|text\.format|output_config\.format|json_schema|json mode|response mime type/i],
  ['strictTools', /([.'"`]|(field|parameter|property|support):? )strict\b|\bstrict(:| (mode|tool|function|is not))/i],
  ['strictTools', /invalid schema for function|compiled grammar|too complex for compilation/i],
  ['answerSchema', /compiled grammar|too complex for compilation/i],
  ['cacheKey', /prompt_cache_key/],
  ['cacheMark', /cache_control/],
  ['streamUsage', /stream_options/],
  ['encryptedReasoning', /encrypted content is not supported|['"`]include['"`[]/i],
  ['maxTokensField', /use .?max_completion_tokens/i],
];

/** As when the key now belongs to another account, or a gateway changed what a signature covered. */
const STALE_SIGNATURE =
  /encrypted.content.*(verified|decrypted)|invalid .?signature.? in .?thinking|bound to a different conversation/i;

export function wireModel(wire: Wire, endpoint: Endpoint, settings: Settings): Model {
  const { id, apiKey, price } = settings;
  const listed = lookUp(id, endpoint.provider);
  const source = `${wire.name} ${endpoint.provider ?? new URL(endpoint.baseURL).hostname} ${id}`;
  const transport = new Transport(wire, endpoint, settings);
  const writers = new WeakMap<readonly ToolSpec[], RequestWriter>();

  function writerFor({ tools, output }: ModelRequest): RequestWriter {
    const known = writers.get(tools);
    if (known && known.setup.output === output) return known;
    const extras = new Set(wire.extras(tools.length > 0));
    const writer = new RequestWriter({ wire, settings, source, tools, output, extras });
    writers.set(tools, writer);
    return writer;
  }

  async function keyFor({ run }: ModelRequest): Promise<string | undefined> {
    if (typeof apiKey !== 'function') return usableKey(endpoint, apiKey ?? defaultKey(endpoint));
    // Never the default key: one tenant's missing key must not spend the operator's.
    const key = await apiKey(run);
    if (typeof key === 'string' && key.trim()) return usableKey(endpoint, key);
    throw new ModelError('authentication_failed', `The apiKey function of model "${id}" gave no key for this run.`);
  }

  async function generate(request: ModelRequest): Promise<ModelReply> {
    const cap = capOf(request, settings);
    if (cap !== undefined && cap < wire.minOutputTokens) {
      return { text: '', calls: [], finish: 'length', usage: { inputTokens: 0, outputTokens: 0 } };
    }
    const key = await keyFor(request);
    const writer = writerFor(request);
    let draft: Draft = { writer, ...writer.write(request, cap) };
    for (;;) {
      try {
        const reading = await transport.send({ body: draft.body, key, signal: request.signal, onText: request.onText });
        writers.set(request.tools, draft.writer);
        return toReply(reading, draft);
      } catch (error) {
        const plainer = error instanceof Refusal && redraft(draft, { request, cap, refusal: error.wording });
        if (!plainer) throw error;
        draft = plainer;
      }
    }
  }

  return {
    id,
    provider: endpoint.provider ?? new URL(endpoint.baseURL).hostname,
    contextWindow: settings.contextWindow ?? listed.contextWindow,
    maxOutputTokens: settings.maxOutputTokens,
    cost: price ? costAt(price) : listed.cost,
    check() {
      if (typeof apiKey !== 'function') checkKey(endpoint, apiKey ?? defaultKey(endpoint));
      transport.warmUp();
    },
    generate,
  };
}

interface Draft extends WrittenRequest {
  writer: RequestWriter;
}

function capOf(request: ModelRequest, { id, maxOutputTokens }: Settings): number | undefined {
  if (request.maxOutputTokens === undefined) return maxOutputTokens;
  return Math.min(request.maxOutputTokens, maxOutputTokens ?? outputLimitOf(id));
}

/** The request without what the refusal names. Undefined if that changes nothing, so redrafting always ends. */
function redraft(
  draft: Draft,
  { request, cap, refusal }: { request: ModelRequest; cap: number | undefined; refusal: string },
): Draft | undefined {
  const named = REFUSALS.filter(([extra, wording]) => draft.writer.setup.extras.has(extra) && wording.test(refusal));
  const writers = named.map(([extra]) => draft.writer.without(extra));
  if (STALE_SIGNATURE.test(refusal)) {
    draft.writer.dropSignatures(request.messages);
    writers.unshift(draft.writer);
  }
  return writers
    .map((writer) => ({ writer, ...writer.write(request, cap) }))
    .find(({ body }) => !body.equals(draft.body));
}

function toReply({ pieces, finish, usage, reasoning, refusal }: Reading, { writer, nudge }: Draft): ModelReply {
  const { toolbox, setup } = writer;
  const text = pieces.map((piece) => (piece.kind === 'text' ? piece.text : '')).join('');
  const calls = pieces.flatMap((piece) => (piece.kind === 'call' ? [toolbox.toDeclared(piece.call)] : []));
  const reply: ModelReply = { text: refusal || text, calls, finish, usage, reasoning: reasoning || undefined };
  if (finish !== 'stop') return reply;
  const echo = toEcho(pieces, { source: setup.source, nudge });
  return { ...reply, text: calls.length ? text : toolbox.toDeclaredAnswer(text), echo };
}
