import { textParts } from '../protocol/content.js';
import {
  type AssistantMessage,
  DEFAULT_OUTPUT_CAP,
  type JsonSchema,
  type Message,
  type ModelRequest,
  type ToolChoice,
  type ToolSpec,
} from '../protocol/model.js';
import { echoFrom, toPieces } from './echo.js';
import { type Fields, mergeFields, toJson } from './json.js';
import { sendableParts } from './media.js';
import type { Settings } from './options.js';
import { digest, Toolbox } from './toolbox.js';
import type { Extra, Wire } from './wire.js';

/** These change from step to step. They go after the transcript, so that all before them extends the last request. */
const CHANGING_FIELDS = ['tool_choice', 'max_tokens', 'max_completion_tokens', 'max_output_tokens', 'thinking'];

const MAX_CACHE_KEY_LENGTH = 64;

interface WriterSetup {
  wire: Wire;
  settings: Settings;
  /** Tags the echoes that this model may be sent. */
  source: string;
  tools: readonly ToolSpec[];
  output: JsonSchema | undefined;
  extras: ReadonlySet<Extra>;
}

export interface WrittenRequest {
  body: Buffer;
  /** The message that stands in for a forced tool, where the provider cannot force one. */
  nudge: string | undefined;
}

/** Writes the requests of one set of tools. It serialises each tool and each message once. */
export class RequestWriter {
  readonly toolbox: Toolbox;
  readonly #tools: Buffer | undefined;
  readonly #otherFields: Fields;
  /** By the first message of a reply or a turn. Each entry's bytes begin with a comma. */
  readonly #written = new WeakMap<Message, { messages: Message[]; bytes: Buffer }>();
  readonly #unsigned = new WeakSet<Message>();

  constructor(readonly setup: WriterSetup) {
    const { wire, settings, tools, output, extras } = setup;
    this.toolbox = new Toolbox({
      tools,
      output: extras.has('answerSchema') ? output : undefined,
      strict: extras.has('strictTools'),
      rules: wire.strictRules,
    });
    const { tools: hosted = [], ...otherFields } = settings.body;
    const all = this.toolbox.tools.map(wire.writeTool).concat(hosted as Fields[]);
    this.#tools = all.length ? Buffer.from(`"tools":${toJson(all)},`) : undefined;
    this.#otherFields = otherFields;
  }

  without(extra: Extra): RequestWriter {
    const extras = new Set([...this.setup.extras].filter((other) => other !== extra));
    return new RequestWriter({ ...this.setup, extras });
  }

  /** From now on, writes these messages without what the provider signed. */
  dropSignatures(messages: readonly Message[]): void {
    for (const message of messages) {
      this.#unsigned.add(message);
      this.#written.delete(message);
    }
  }

  write(request: ModelRequest, maxOutputTokens: number | undefined): WrittenRequest {
    const { wire, settings, extras } = this.setup;
    const { messages, cacheKey } = request;
    const { toolChoice, nudge } = this.#choose(request.toolChoice);
    const ownFields = wire.writeFields({
      instructions: request.instructions,
      toolChoice,
      orphanedCalls: !this.#tools && messages.some(({ role }) => role === 'tool'),
      answerSchema: this.toolbox.answerSchema,
      maxOutputTokens,
      defaultOutputCap: Math.max(1, Math.min(request.room, DEFAULT_OUTPUT_CAP, outputLimitOf(settings.id))),
      cacheKey: cacheKey.length > MAX_CACHE_KEY_LENGTH ? digest(cacheKey, MAX_CACHE_KEY_LENGTH) : cacheKey,
      extras,
    });
    const { [wire.transcriptField]: opening = [], ...fields } = mergeFields(ownFields, this.#otherFields);
    const entries = [listed(opening as Fields[]), ...this.#transcript(messages), listed(this.#nudge(nudge))];
    const [first = Buffer.alloc(0), ...rest] = entries.filter(({ length }) => length > 0);
    const members = (changing: boolean): string[] =>
      Object.entries(fields)
        .filter(([key, value]) => value !== undefined && CHANGING_FIELDS.includes(key) === changing)
        .map(([key, value]) => `${toJson(key)}:${toJson(value)}`);
    const body = Buffer.concat([
      Buffer.from('{'),
      ...(this.#tools ? [this.#tools] : []),
      Buffer.from([...members(false), `"${wire.transcriptField}":[`].join()),
      first.subarray(1),
      ...rest,
      Buffer.from(`${[']', ...members(true)].join()}}`),
    ]);
    return { body, nudge };
  }

  #choose(choice: ToolChoice): { toolChoice?: ToolChoice; nudge?: string } {
    if (!this.#tools) return {};
    if (choice === 'auto' || choice === 'none') return { toolChoice: choice };
    const tool = choice === 'required' ? undefined : this.toolbox.sentName(choice.tool);
    if (this.setup.extras.has('forcedTools')) return { toolChoice: tool ? { tool } : 'required' };
    return { toolChoice: 'auto', nudge: `Call ${tool ? `the tool ${tool}` : 'one of your tools'} before you answer.` };
  }

  #nudge(text: string | undefined): Fields[] {
    return text ? this.setup.wire.writeTurn([], [{ role: 'user', content: textParts(text) }]) : [];
  }

  #transcript(transcript: readonly Message[]): Buffer[] {
    const parts: Buffer[] = [];
    for (let start = 0, end = 1; start < transcript.length; start = end++) {
      const first = transcript[start] as Message;
      if (first.role !== 'assistant') while (end < transcript.length && transcript[end]?.role !== 'assistant') end++;
      let known = this.#written.get(first);
      if (known?.messages.length !== end - start || known.messages.some((old, at) => old !== transcript[start + at])) {
        const messages = transcript.slice(start, end);
        known = { messages, bytes: listed(first.role === 'assistant' ? this.#reply(first) : this.#turn(messages)) };
        this.#written.set(first, known);
      }
      parts.push(known.bytes);
    }
    return parts;
  }

  #reply(message: AssistantMessage): Fields[] {
    const { wire, source } = this.setup;
    const echo = echoFrom(source, message);
    const calls = message.calls.map((call) => this.toolbox.toSent(call));
    const pieces = toPieces({ ...message, calls }, this.#unsigned.has(message) ? undefined : echo?.slots);
    return [...this.#nudge(echo?.nudge), ...wire.writeReply(pieces, message.detached ?? false)];
  }

  #turn(messages: Message[]): Fields[] {
    const { wire } = this.setup;
    const sendable = messages
      .filter((message) => message.role !== 'assistant')
      .map((message) => ({ ...message, content: sendableParts(message.content, wire.fileTypes) }));
    return wire.writeTurn(
      sendable.filter((message) => message.role === 'tool'),
      sendable.filter((message) => message.role === 'user'),
    );
  }
}

function listed(entries: Fields[]): Buffer {
  return Buffer.from(entries.map((entry) => `,${toJson(entry)}`).join(''));
}

/** The models that refuse our default cap. The price list does not say what a model may write. */
export function outputLimitOf(id: string): number {
  if (/claude-3-(haiku|sonnet|opus)|gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05-13/.test(id)) return 4096;
  return /claude-3[-.]5|^deepseek-chat$/.test(id) ? 8192 : Infinity;
}
