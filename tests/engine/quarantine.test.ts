import { getEventListeners } from 'node:events';
import { expect, test } from 'vitest';
import { MAX_CRASHES, Quarantine } from '../../src/engine/crashes.js';

const RUNS_ALONE = MAX_CRASHES - 1;

test('a call that enters again at every poll for its claim leaves no listener on its signal', async () => {
  const quarantine = new Quarantine();
  const { signal } = new AbortController();
  for (let poll = 0; poll < 20; poll++) (await quarantine.enter(2, signal))();
  expect(getEventListeners(signal, 'abort')).toHaveLength(0);
});

test('a call that is aborted while it waits gives up its place to the next', async () => {
  const quarantine = new Quarantine();
  const { signal } = new AbortController();
  await quarantine.enter(2, signal);
  const halting = new AbortController();
  const blocked = quarantine.enter(RUNS_ALONE, halting.signal);
  const behind = quarantine.enter(2, signal);

  halting.abort(new Error('halted'));
  await expect(blocked).rejects.toThrow('halted');
  await expect(behind).resolves.toBeTypeOf('function');
});
