import { readFileSync, statSync } from 'node:fs';
import { parseEnv } from 'node:util';

/** The environment as it was before `.env` was read. */
export const inheritedEnvironment: NodeJS.ProcessEnv = { ...process.env };

/** Reads `.env` in the working directory. Variables that are already set win. */
export async function loadDotenv(): Promise<void> {
  // Python's virtual environments often go by the same name.
  if (statSync('.env', { throwIfNoEntry: false })?.isDirectory() ?? true) return;
  const { decodeText } = await import('../documents/text.js');
  for (const [name, value] of Object.entries(parseEnv(decodeText(readFileSync('.env'))))) process.env[name] ??= value;
}
