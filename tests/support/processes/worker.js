import { createJiti } from 'jiti';
import { startWorker } from 'perdure';

process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));

const [file, options] = process.argv.slice(2);
const { agents } = await createJiti(import.meta.url).import(file);
await startWorker({ agents, ...JSON.parse(options) });
process.send('ready');
