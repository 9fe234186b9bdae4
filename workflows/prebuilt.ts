// The entry of the bundle that ships with the package. It is loaded once for all runs, so no module may keep state.
export { agentRun } from './agent-run.js';

// The SDK captures a source-mapped stack for every promise, for the UI's Call Stack tab, which costs more than the loop
// itself. A run's current details say what it is doing instead. This changes only the sandbox's own Error.
Error.stackTraceLimit = 0;
