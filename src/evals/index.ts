export type { Case, ExpectedCall } from './cases/case.js';
export { loadCases } from './cases/load.js';
export { type Comparison, compare } from './compare.js';
export { evaluate } from './evaluate.js';
export type { EvalOptions, EvalProgress, ScoreFunction } from './options.js';
export { renderReport } from './report/report.js';
export type { EvalResult, Metrics, Trial } from './result.js';
export { type ScorerName, score } from './scorers.js';
