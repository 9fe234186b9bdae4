// `perdure/server`: the HTTP API and the console.
export type { Caller } from './caller.js';
export { createHandler, type Handler } from './handler.js';
export type { HandlerOptions, JwtOptions, ServerLimits } from './options.js';
export { type Server, type ServerOptions, startServer } from './server.js';
