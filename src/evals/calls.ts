import { BUILT_IN } from '../agent/built-in-names.js';
import type { CallStatus, EpisodeCall } from '../protocol/run.js';
import type { ExpectedCall } from './cases/case.js';

const INVALID: (CallStatus | undefined)[] = ['malformed_json_arguments', 'unauthorized_tool', 'validation_failed'];
const LOOPS_OWN: string[] = Object.values(BUILT_IN);

/** Whether the dispatcher let the call through. */
export function isValidCall({ status }: Pick<EpisodeCall, 'status'>): boolean {
  return !INVALID.includes(status);
}

/** The calls that match, out of those made or those expected, whichever are more. Order does not count. */
export function callAccuracy(expected: ExpectedCall[], calls: EpisodeCall[]): number {
  const isExpected = (name: string): boolean => expected.some(({ tool }) => tool === name);
  const made = calls.filter(({ tool }) => !LOOPS_OWN.includes(tool) || isExpected(tool));
  const pairs = new Map<EpisodeCall, ExpectedCall>();
  // A call that fits two expectations is moved aside if the other has no alternative.
  const pair = (wanted: ExpectedCall, tried: Set<EpisodeCall>): boolean =>
    made.some((call) => {
      if (tried.has(call) || !fits(call, wanted)) return false;
      tried.add(call);
      const rival = pairs.get(call);
      return (!rival || pair(rival, tried)) && Boolean(pairs.set(call, wanted));
    });
  for (const wanted of expected) pair(wanted, new Set());

  // A tool that is expected by its name alone may be called any number of times.
  const surplus = made.filter((call) => !pairs.has(call) && !expected.some((each) => !each.input && fits(call, each)));
  const total = Math.max(expected.length, pairs.size + surplus.length);
  return total ? pairs.size / total : 1;
}

function fits(call: EpisodeCall, { tool, input = {} }: ExpectedCall): boolean {
  return call.tool === tool && isValidCall(call) && holds(call.input, input);
}

/** Objects may have further fields, and texts may differ in case and in the space around them. */
function holds(given: unknown, wanted: unknown): boolean {
  if (typeof given === 'string' && typeof wanted === 'string') {
    return given.trim().toLowerCase() === wanted.trim().toLowerCase();
  }
  if (typeof wanted !== 'object' || wanted === null) return (given ?? null) === wanted;
  if (typeof given !== 'object' || given === null || Array.isArray(given) !== Array.isArray(wanted)) return false;
  if (Array.isArray(given) && given.length !== Object.keys(wanted).length) return false;
  return Object.entries(wanted).every(([key, value]) => holds(Reflect.get(given, key), value));
}
