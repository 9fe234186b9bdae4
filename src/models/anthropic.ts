import type { Model } from '../protocol/model.js';
import { parseOptions } from '../protocol/options.js';
import { findEndpoint } from './endpoint.js';
import { idOption, type ModelOptions, modelOptions } from './options.js';
import { wireModel } from './wire-model.js';
import { messagesWire } from './wires/messages.js';

/** A Claude model, or one of any server that speaks Anthropic's Messages API. */
export function anthropic(id: string, options: ModelOptions = {}): Model {
  const modelId = parseOptions('anthropic()', idOption, id);
  const settings = { id: modelId, ...parseOptions(`anthropic("${modelId}")`, modelOptions, options) };
  return wireModel(messagesWire(settings), findEndpoint('anthropic', modelId, settings), settings);
}
