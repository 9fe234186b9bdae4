// Runs many scenarios at once on one worker, each with an agent and a model server of its own.
import { afterAll, beforeAll, test } from 'vitest';
import { helper, openStack, unique } from '../support/harness.js';
import { inOrder, startModelServer } from '../support/model-server.js';
import { modelOn } from './support.js';

/** Returns `scenario(name, { replies, wire, model, fallback, agent }, check)`. Replies are a list or a policy. */
export function scenarios() {
  const all = [];
  let stack;

  async function serve(replies, { wire = 'chat', model }) {
    const server = await startModelServer(Array.isArray(replies) ? inOrder(...replies) : replies);
    return { server, model: modelOn(wire, { id: 'stand-in', baseURL: server.url, ...model }) };
  }

  beforeAll(async () => {
    for (const each of all) {
      const { replies, fallback } = each.setup;
      each.served = await Promise.all(
        [replies, ...(fallback ? [fallback] : [])].map((script) => serve(script, each.setup)),
      );
    }
    const agentOf = ({ name, served, setup }) =>
      helper(
        served.map(({ model }) => model),
        { name, local: true, ...setup.agent },
      );
    stack = await openStack(all.map(agentOf));
  });
  afterAll(() =>
    Promise.all([stack.stop(), ...all.flatMap(({ served }) => served.map(({ server }) => server.close()))]),
  );

  return (title, setup, check) => {
    const entry = { name: `scenario-${all.length}`, setup };
    all.push(entry);
    test.concurrent(title, async ({ expect }) => {
      const session = unique();
      const start = (task = 'Do it.', options = {}) => stack.client.start(entry.name, task, { session, ...options });
      /** Runs the session's next turn. */
      const ask = async (...input) => (await start(...input)).result();
      const batch = async (items) => {
        const started = await stack.client.batch(entry.name, items);
        await started.done();
        return started.items();
      };
      const [server, fallback] = entry.served.map((each) => each.server);
      await check({ expect, start, ask, batch, server, requests: server.requests, fallback });
      expect(server.rejected).toEqual([]);
    });
  };
}

export const rejection = (message, more = {}, status = 400) => ({ status, error: { message, ...more } });
export const call = (name, args = {}) => ({ calls: [{ name, args }] });
export const isSummary = ({ instructions }) => instructions.startsWith('Summarise');
