#!/usr/bin/env node
// Declares the commands. Each one's code is imported only when it runs, which keeps --help instant.
import { createRequire } from 'node:module';
import { Command } from 'commander';
import { wholeNumber } from './arguments.js';
import { loadDotenv } from './dotenv.js';
import { exit, reportError } from './exit.js';
import { stderr } from './terminal.js';

const program = new Command('perdure')
  .description('Durable AI agents on Temporal and Postgres')
  .version(createRequire(import.meta.url)('perdure/package.json').version)
  .configureOutput({ writeErr: stderr.write })
  .hook('preAction', loadDotenv);

program
  .command('migrate')
  .description('create or update the tables in DATABASE_URL')
  .action(async () => (await import('./commands/migrate.js')).migrate());

const memory = program.command('memory').description('manage the documents that agents search');
const memoryCommand = (usage: string): Command =>
  memory
    .command(usage)
    .option('--tenant <name>', 'whose documents (default: no tenant)')
    .option('--user <name>', "a user's own documents (default: those that the tenant shares)")
    .option('--from <file>', 'use the embedder of the agent in this file')
    .option('--agent <name>', 'which agent, if the file has several')
    .option('--json', 'print JSON');

memoryCommand('add <paths...>')
  .description('add or replace files and folders: Markdown, text, HTML, PDF, CSV, JSON and JSON Lines')
  .action(async (paths, flags) => (await import('./commands/memory.js')).add(paths, flags));

memoryCommand('search <query...>')
  .description('show the best passage of each matching document')
  .option('--limit <count>', 'how many documents (default: 5)', wholeNumber)
  .action(async (words, flags) => (await import('./commands/memory.js')).search(words, flags));

memoryCommand('remove <ids...>')
  .description("remove documents, or all of a file's")
  .action(async (ids, flags) => (await import('./commands/memory.js')).remove(ids, flags));

// As when piped into `head`: the reader has all that it wants.
process.stdout.on('error', () => process.exit());
await program.parseAsync().catch(reportError);
await exit();
