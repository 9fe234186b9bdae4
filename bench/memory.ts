// Measures knowledge on the PostgreSQL in DATABASE_URL, in a tenant of its own that it erases afterwards.
//   npx jiti bench/memory.ts speed [CHUNKS] [DIMENSIONS]   adding and searching, with vectors if DIMENSIONS is given
//   npx jiti bench/memory.ts recall FILE                   recall on questions in HotpotQA's distractor format
import { createHash, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { loadavg } from 'node:os';
import { eraseMemory } from '../src/memory/erase.js';
import { Memory } from '../src/memory/memory.js';
import type { Embedder } from '../src/protocol/memory.js';
import { openDatabase } from '../src/store/database.js';

interface Question {
  question: string;
  supporting_facts: [title: string, sentence: number][];
  context: [title: string, sentences: string[]][];
}

const VOCABULARY = 500_000;
const WORDS_PER_CHUNK = 120;
const WORDS_PER_QUERY = 10;
const QUERIES = 200;
const STAGES = 10;

let state = 1;
function random(): number {
  state = (state * 48_271) % 2_147_483_647;
  return state / 2_147_483_647;
}

/** Words follow Zipf's law, as in real text. None is a stop word, so queries pay for the commonest too. */
function words(count: number): string {
  return Array.from({ length: count }, () => `w${Math.floor(VOCABULARY ** random()).toString(36)}`).join(' ');
}

/** Takes almost no time, so that the figures are the database's. */
function hashingEmbedder(dimensions: number): Embedder {
  const embed = (text: string): number[] => {
    const bytes = createHash('shake128', { outputLength: dimensions }).update(text).digest();
    return Array.from(bytes, (byte) => byte - 127.5);
  };
  return async (texts) => texts.map(embed);
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

async function latency(count: number, work: (index: number) => Promise<unknown>): Promise<string> {
  const times: number[] = [];
  for (let index = 0; index < count; index++) times.push(await timed(() => work(index)));
  times.sort((one, other) => one - other);
  const at = (share: number): string | undefined => times[Math.floor(count * share)]?.toFixed(1);
  return `median ${at(0.5)} ms, 95th percentile ${at(0.95)} ms`;
}

async function measureSpeed(memory: Memory, chunks: number): Promise<void> {
  const perStage = Math.ceil(chunks / STAGES);
  let total = 0;
  for (let stage = 0; stage < STAGES; stage++) {
    const documents = Array.from({ length: perStage }, (_, index) => ({
      id: `${stage * perStage + index}`,
      title: words(3),
      text: words(WORDS_PER_CHUNK),
    }));
    const elapsed = await timed(() => memory.add(documents));
    total += elapsed;
    console.log(`add up to ${(stage + 1) * perStage}: ${(elapsed / 1000).toFixed(1)} s`);
  }
  console.log(`add all: ${(total / 1000).toFixed(1)} s, ${Math.round((chunks / total) * 1000)} chunks a second`);
  console.log(`search: ${await latency(QUERIES, () => memory.search(words(WORDS_PER_QUERY)))}`);
  console.log(
    `replace one: ${await latency(20, (index) => memory.add([{ id: `${index}`, text: words(WORDS_PER_CHUNK) }]))}`,
  );
  console.log(`load average: ${loadavg()[0]?.toFixed(1)}`);
}

async function measureRecall(memory: Memory, file: string): Promise<void> {
  const questions: Question[] = JSON.parse(readFileSync(file, 'utf8'));
  const paragraphs = questions.flatMap(({ context }) => context);
  const { added } = await memory.add(paragraphs.map(([title, text]) => ({ id: title, title, text: text.join('') })));
  console.log(`${added} paragraphs, ${questions.length} questions`);
  const recalls: number[] = [];
  const speed = await latency(questions.length, async (index) => {
    const { question, supporting_facts: facts } = questions[index] as Question;
    const gold = new Set(facts.map(([title]) => title));
    const hits = await memory.search(question, { limit: 5 });
    recalls.push(hits.filter(({ id }) => gold.has(id)).length / gold.size);
  });
  const mean = (values: number[]): string => (values.reduce((sum, value) => sum + value) / values.length).toFixed(3);
  const half = (parity: number): string => mean(recalls.filter((_, index) => index % 2 === parity));
  console.log(`recall at 5: ${mean(recalls)} (even questions ${half(0)}, odd questions ${half(1)})`);
  console.log(`search: ${speed}`);
}

const [mode = 'speed', argument, dimensions] = process.argv.slice(2);
if (!process.env.DATABASE_URL) throw new Error('Set DATABASE_URL.');
const database = await openDatabase(process.env.DATABASE_URL);
const tenant = `bench-${randomUUID()}`;
const memory = new Memory(database, { tenant, embedder: dimensions ? hashingEmbedder(Number(dimensions)) : undefined });
try {
  if (mode === 'speed') await measureSpeed(memory, Number(argument ?? 100_000));
  else if (mode === 'recall' && argument) await measureRecall(memory, argument);
  else throw new Error('Give "speed [CHUNKS] [DIMENSIONS]" or "recall FILE".');
} finally {
  await eraseMemory(database, { tenant });
  await database.close();
}
