export { type Agent, type AgentOptions, agent } from './agent/agent.js';
export { type Call, type Tool, ToolError, type ToolOptions, type Toolset, tool } from './agent/tool.js';
