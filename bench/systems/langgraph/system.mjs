// LangChain's createAgent on LangGraph, checkpointed to Postgres before each next step.
import { PostgresSaver } from '@langchain/langgraph-checkpoint-postgres';
import { ChatOpenAI } from '@langchain/openai';
import { createAgent, tool } from 'langchain';
import pg from 'pg';
import { z } from 'zod';
import { lookup, serve } from '../shared.js';

const { DATABASE_URL, MODEL_URL } = process.env;

const pool = new pg.Pool({ connectionString: DATABASE_URL, max: 20 });
const checkpointer = new PostgresSaver(pool, undefined, { schema: 'bench_langgraph' });
await checkpointer.setup();

const configuration = { baseURL: MODEL_URL };
const schema = z.object({ i: z.number(), size: z.number() });
const agent = createAgent({
  model: new ChatOpenAI({ model: 'stand-in', apiKey: 'none', useResponsesApi: true, configuration }),
  tools: [tool(lookup, { name: 'lookup', description: 'Look a row up', schema })],
  checkpointer,
});

serve({
  async run({ id, task }) {
    const options = { configurable: { thread_id: id }, recursionLimit: 100_000, durability: 'sync' };
    const { messages } = await agent.invoke({ messages: [{ role: 'user', content: task }] }, options);
    return messages.at(-1).text;
  },
});
