// A worker to kill. Its arguments are the task queue and the folder that the filesystem server may use.
import { agent, startWorker } from 'perdure';
import { scriptedModel } from 'perdure/testing';
import { mcp } from 'perdure/tools';

const [taskQueue, folder] = process.argv.slice(2);
const server = (name) => `node_modules/@modelcontextprotocol/server-${name}/dist/index.js`;
const call = (tool, input = {}) => ({ calls: [{ tool, input }] });

const clerk = agent({
  name: 'clerk',
  instructions: 'Keep the books.',
  model: scriptedModel([
    call('edit_file', { path: `${folder}/ledger`, edits: [{ oldText: 'paid', newText: 'paid once' }] }),
    call('get-tiny-image'),
    call('trigger-long-running-operation', { duration: 1.5, steps: 1 }),
    call('read_text_file', { path: `${folder}/ledger` }),
    ({ results }) => `The ledger says: ${results.at(-1)}`,
  ]),
  tools: [
    mcp({ command: process.execPath, args: [server('filesystem'), folder] }),
    mcp({ command: process.execPath, args: [server('everything')], effect: 'read' }),
  ],
});

const worker = await startWorker({ agents: [clerk], taskQueue });
process.on('message', async () => {
  await worker.stop();
  process.disconnect();
});
