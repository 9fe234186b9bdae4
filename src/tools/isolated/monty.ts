// A program: runs the Python on its standard input, within the bytes of memory that its argument gives.
import { writeSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { inspect } from 'node:util';
import { Monty, MontyError, MontyRuntimeError } from '@pydantic/monty';
import { startWatchdog } from './watchdog.js';

const NODE_MEMORY = 128 * 2 ** 20;
const maxMemory = Number(process.argv[2]);
// Monty counts its own heap, but neither the allocator's slack nor the copy that it makes of the last value.
startWatchdog(2 * maxMemory + NODE_MEMORY);

const code = await text(process.stdin);
try {
  const printCallback = (_stream: string, printed: string): void => void writeSync(1, printed);
  const value = new Monty(code).run({ limits: { maxMemory }, printCallback });
  if (value !== null) writeSync(3, reprOf(value));
} catch (error) {
  if (!(error instanceof MontyError)) throw error;
  writeSync(2, error instanceof MontyRuntimeError ? error.display('traceback') : error.display('type-msg'));
  process.exitCode = 1;
}

function reprOf(value: unknown): string {
  // Monty would write 1e300 in full, and infinity as "inf.0".
  if (typeof value === 'number') return String(value).replace('Infinity', 'inf').replace('NaN', 'nan');
  try {
    return String(new Monty('repr(value)', { inputs: ['value'] }).run({ inputs: { value } }));
  } catch {
    // Types, built-in functions and very long integers leave the interpreter, but it cannot write them.
    return inspect(value, { depth: null, maxArrayLength: null, maxStringLength: null, breakLength: Infinity });
  }
}
