export { type FilesOptions, files } from './files/files.js';
export { type HttpRequestOptions, httpRequest } from './http/http-request.js';
export { type McpOptions, mcp } from './mcp/mcp.js';
export { type RunPythonOptions, runPython } from './python/run-python.js';
export type { PythonResult, Sandbox } from './python/sandboxes.js';
export type { PerRun, ToolSettings } from './settings.js';
export { type SqlQueryOptions, sqlQuery } from './sql/sql-query.js';
export { type AskUserOptions, askUser, type SleepOptions, sleep } from './waiting.js';
export { type WebSearchOptions, webSearch } from './web-search.js';
