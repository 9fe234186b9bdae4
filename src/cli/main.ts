#!/usr/bin/env node
// Declares the commands. Each one's code is imported only when it runs, which keeps --help instant.
import { createRequire } from 'node:module';
import { Command } from 'commander';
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

// As when piped into `head`: the reader has all that it wants.
process.stdout.on('error', () => process.exit());
await program.parseAsync().catch(reportError);
await exit();
