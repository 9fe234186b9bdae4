import type { JsonSchema, ModelCall, ModelReply, ToolChoice, ToolMessage, UserMessage } from '../protocol/model.js';
import type { Fields } from './json.js';
import type { StrictRules } from './schemas/strict.js';

/** One request and reply format, set up for one model at one endpoint. */
export interface Wire {
  name: 'responses' | 'chat' | 'messages';
  path: string;
  transcriptField: 'input' | 'messages';
  /** The lowest output cap that it takes. */
  minOutputTokens: number;
  /** What this endpoint is expected to take, in a request with or without tools. */
  extras(hasTools: boolean): Extra[];
  strictRules: StrictRules;
  /** The types of file that it takes, beside images. */
  fileTypes: RegExp;

  writeTool(tool: WireTool): Fields;
  /** All of a request but the transcript. Entries under `transcriptField` go before it. */
  writeFields(plan: Plan): Fields;
  /** What we say between two replies: the results of the calls, and then any messages. */
  writeTurn(results: ToolMessage[], messages: UserMessage[]): Fields[];
  writeReply(pieces: Piece[], detached: boolean): Fields[];

  gather(onText: (text: string) => void): Gatherer;
  /** Reads a whole reply, as it was sent or as it was gathered. */
  read(whole: object): Reading;
}

/** A part of a request that the user did not ask for, or can do without, and that some servers refuse. */
export type Extra =
  | 'forcedTools'
  | 'strictTools'
  | 'answerSchema'
  | 'cacheKey'
  | 'cacheMark'
  | 'streamUsage'
  | 'encryptedReasoning'
  | 'maxTokensField';

export interface WireTool {
  name: string;
  description: string;
  parameters: JsonSchema;
  strict: boolean;
}

export interface Plan {
  instructions: string;
  /** Undefined when there are no tools. */
  toolChoice: ToolChoice | undefined;
  /** There are no tools, but the transcript holds calls, as after a handoff. */
  orphanedCalls: boolean;
  answerSchema: JsonSchema | undefined;
  maxOutputTokens: number | undefined;
  /** The cap to use if the wire needs one. */
  defaultOutputCap: number;
  cacheKey: string;
  extras: ReadonlySet<Extra>;
}

/** A reply in the order that the provider gave it. `fields` is what the provider needs back with a piece. */
export type Piece =
  | { kind: 'text'; text: string; fields?: Fields }
  | { kind: 'call'; call: ModelCall; fields?: Fields }
  | { kind: 'opaque'; fields: Fields };

export interface Reading extends Pick<ModelReply, 'finish' | 'usage'> {
  pieces: Piece[];
  reasoning: string;
  refusal?: string;
}

/** Builds a whole reply from the events of a stream. */
export interface Gatherer {
  /** True for the last event. */
  add(event: object): boolean;
  /** Undefined if the reply is not complete. `ended` says that the stream marked its own end. */
  whole(ended: boolean): object | undefined;
}
