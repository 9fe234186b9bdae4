import type { Evaluate } from './evaluate.js';

/** `evaluate` for the package's main entry, which most programs import without ever running an eval. */
export const evaluate: Evaluate = async (...parameters: unknown[]) =>
  Reflect.apply((await import('./evaluate.js')).evaluate, undefined, parameters);
