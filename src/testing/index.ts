export type { AgentTest, TestOutcome, TestRun } from './agent-test.js';
export { type CallToolOptions, callTool, type ToolOutcome } from './call-tool.js';
export { type HistoriesOptions, type HistoriesResult, replayHistories } from './histories.js';
export type { Difference } from './replay/differences.js';
export { type ReplayOptions, type ReplayResult, replay } from './replay/replay.js';
export {
  type ScriptedModel,
  type ScriptedReply,
  type ScriptedRequest,
  type ScriptedStep,
  scriptedModel,
} from './scripted-model.js';
export type { Stub, Stubs } from './stubs.js';
export { type TestAgentOptions, testAgent } from './test-agent.js';
