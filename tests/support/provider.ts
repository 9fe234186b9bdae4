import { anthropic, openai } from 'perdure';
import { expect, onTestFinished } from 'vitest';
import { startModelServer } from './model-server.js';

/** A stand-in provider for one test, which fails if any request to it was malformed. */
export async function withProvider(policy) {
  const server = await startModelServer(policy);
  onTestFinished(async () => {
    await server.close();
    expect(server.rejected).toEqual([]);
  });
  const model = ({ wire = 'responses', ...options } = {}) => {
    const settings = { baseURL: server.url, apiKey: 'test', ...options };
    return wire === 'messages' ? anthropic('stand-in', settings) : openai('stand-in', { ...settings, api: wire });
  };
  return { ...server, model };
}

/** What the user and the loop have said in a request. */
export const said = ({ items }) => items.filter(({ kind }) => kind === 'user').map(({ text }) => text);
