// just-bash's `read` and `mapfile` store each byte of UTF-8 as a character, so "Köln" would not equal what they read.
// A builtin cannot be replaced, so each use of one is renamed to a function that calls it, and then decodes what it set.
import { isUtf8 } from 'node:buffer';
import { type CustomCommand, defineCommand, parse, type SimpleCommandNode, type TransformPlugin } from 'just-bash';

const RENAMED = new Map([
  ['read', '_read'],
  ['mapfile', '_mapfile'],
  ['readarray', '_mapfile'],
]);

/** An array is named by the last argument. */
const FUNCTIONS = `
_read() { builtin read "$@"; _decode_variables $? REPLY "$@" || return; [[ " $@" != *\\ -*a\\ * ]] || _decode_array "\${@: -1}"; }
_mapfile() { builtin mapfile "$@" || return; _decode_array MAPFILE; _decode_array "\${@: -1}"; }
_decode_array() {
  [[ $1 =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || return 0
  eval "_decode_elements $1 \\"\\\${!$1[@]}\\" \\"\\\${$1[@]}\\""
}`;

const DONE = { stdout: '', stderr: '', exitCode: 0 };

/** Text that has been decoded already is left as it is. */
function decode(value: string): string {
  const bytes = Buffer.from(value, 'latin1');
  return bytes.toString('latin1') === value && isUtf8(bytes) ? bytes.toString() : value;
}

export const DECODING_COMMANDS: CustomCommand[] = [
  defineCommand('_decode_variables', async ([status, ...names], { env, assignShellVariable }) => {
    for (const name of names) {
      const value = env.get(name) ?? '';
      if (decode(value) !== value) await assignShellVariable?.(name, decode(value));
    }
    return { ...DONE, exitCode: Number(status) };
  }),
  // Takes the array's name, then its indexes, then its values.
  defineCommand('_decode_elements', async ([name = '', ...rest], { assignShellVariable }) => {
    for (const [index, value] of rest.slice(rest.length / 2).entries()) {
      if (decode(value) !== value) await assignShellVariable?.(name, decode(value), rest[index]);
    }
    return DONE;
  }),
];

function* commandsIn(node: unknown): Generator<SimpleCommandNode> {
  if (typeof node !== 'object' || !node) return;
  if ('type' in node && node.type === 'SimpleCommand') yield node as SimpleCommandNode;
  for (const child of Object.values(node)) yield* commandsIn(child);
}

export const decodingRead: TransformPlugin = {
  name: 'decoding-read',
  transform({ ast }) {
    let isUsed = false;
    for (const command of commandsIn(ast)) {
      const [name, ...rest] = command.name?.parts ?? [];
      if (name?.type !== 'Literal' || rest.length > 0) continue;
      const renamed = RENAMED.get(name.value);
      if (renamed) {
        name.value = renamed;
        isUsed = true;
      } else if (/\/.*\.sh$/.test(name.value)) {
        // just-bash transforms a script only if `bash` runs it.
        command.args.unshift({ type: 'Word', parts: [{ ...name }] });
        name.value = 'bash';
      }
    }
    if (isUsed) ast.statements.unshift(...parse(FUNCTIONS).statements);
    return { ast };
  },
};
