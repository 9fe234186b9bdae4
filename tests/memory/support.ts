import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from 'vitest';
import { Memory, type MemoryScope } from '../../src/memory/memory.js';
import { type Database, openDatabase } from '../../src/store/database.js';
import { freshDatabase } from '../support/database.js';

/** One database for a test file. Each `memory()` is in a tenant of its own unless it names one. */
export function useDatabase(open = freshDatabase) {
  const context = {
    url: '',
    database: undefined as unknown as Database,
    memory: (scope: MemoryScope = {}) => new Memory(context.database, { tenant: randomUUID(), ...scope }),
  };
  let drop: () => Promise<void>;
  beforeAll(async () => {
    ({ url: context.url, drop } = await open());
    context.database = await openDatabase(context.url);
  });
  afterAll(async () => {
    await context.database.close();
    await drop();
  });
  return context;
}

export const idsOf = (hits: { id: string }[]) => hits.map(({ id }) => id);

/** One dimension for each topic, so that texts with no word in common can be near. */
export function topicEmbedder(topics: RegExp[]) {
  const seen: string[] = [];
  const embedder = async (texts: string[]) => {
    seen.push(...texts);
    return texts.map((text) => topics.map((topic) => Number(topic.test(text))));
  };
  return Object.assign(embedder, { seen });
}
