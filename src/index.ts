export { type Agent, type AgentOptions, agent } from './agent/agent.js';
export { type Call, type Tool, ToolError, type ToolOptions, type Toolset, tool } from './agent/tool.js';
export { anthropic } from './models/anthropic.js';
export { type EmbedderOptions, openaiEmbedder } from './models/embedder.js';
export { type OpenAIOptions, openai } from './models/openai.js';
export type { ModelOptions, Price, Reasoning } from './models/options.js';
