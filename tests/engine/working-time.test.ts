// The journal's count of working time cuts a run short, so it must never include a wait.
import { expect, test } from 'vitest';
import { RunState } from '../../src/journal/run-state.js';

const begins = ['agent.started', { agent: 'clerk', budget: { time: 1000 } }];
const asks = (...ids) => ['step.finished', { text: '', calls: ids.map((id) => ({ id, tool: 'read' })) }];
const starts = (id, more) => ['call.started', { id, effect: 'read', ...more }];
const finishes = (id) => ['call.finished', { id, status: 'ok', output: '' }];
const waits = (id, kind = 'approval') => ['run.waiting', { pending: { id, kind } }];
const pauses = waits('budget-1', 'budget');
const isExtended = ['budget.extended', { extra: { steps: 1 } }];
const isSettled = (id) => ['pending.settled', { id, outcome: 'approved' }];

/** The working time at 100, given the entries by when they were written. */
function workedBy100(timeline) {
  const state = new RunState();
  const entries = { 0: ['run.started', { request: { task: [] } }], ...timeline };
  for (const [at, [type, body]] of Object.entries(entries)) {
    state.apply({ type, body, name: `${type}:${at}`, seq: Number(at), step: 1, at: new Date(Number(at)) });
  }
  return state.workingTime.at(100);
}

test.each([
  ['a run that is still queued', {}, 0],
  ['a run that has never waited', { 10: begins, 20: asks('1.1'), 30: finishes('1.1') }, 90],
  ['an approval that no worker has seen', { 10: begins, 20: asks('1.1'), 21: waits('1.1'), 50: isSettled('1.1') }, 11],
  ['a call that has waited', { 10: begins, 20: asks('1.1'), 21: waits('1.1'), 80: finishes('1.1') }, 31],
  [
    'a call that ends, and a reply to a message, while another call waits',
    { 10: begins, 20: asks('1.1', '1.2'), 21: waits('1.1'), 30: finishes('1.2'), 40: asks() },
    11,
  ],
  ['a sub-agent', { 10: begins, 20: asks('1.1'), 21: starts('1.1', { child: 'helper' }), 90: finishes('1.1') }, 21],
  [
    'a sub-agent that waits',
    { 10: begins, 20: asks('1.1'), 21: starts('1.1', { child: 'helper' }), 30: waits('1.1~1.1'), 90: finishes('1.1') },
    21,
  ],
  ['a wait for more budget', { 10: begins, 20: pauses, 60: isExtended, 70: asks() }, 40],
  ["a guard's model call during that wait", { 10: begins, 20: pauses, 30: ['model.started', { job: 'guard' }] }, 10],
  ['a fork', { 10: begins, 20: asks(), 60: ['run.forked', { step: 1 }], 95: begins }, 5],
])('the working time of %s', (_, timeline, expected) => {
  expect(workedBy100(timeline)).toBe(expected);
});
