// The workflow's entry. Users who bundle it themselves, to add interceptors or converters, import `perdure/workflows`.
export { agentRun } from './agent-run.js';
