import { type SchemaDraft, Validator } from '@cfworker/json-schema';
import { z } from 'zod';
import { messageOf, PerdureError } from '../protocol/errors.js';
import type { JsonSchema } from '../protocol/model.js';
import { closeObjects } from './close-objects.js';

export type SchemaSource = z.ZodType | JsonSchema;

type Checked<Value> = { ok: true; value: Value } | { ok: false; problem: string };

/** A zod schema or a JSON Schema, as the model sees it and as we enforce it. */
export interface Schema<Value = unknown> {
  readonly json: JsonSchema;
  check(value: unknown): Promise<Checked<Value>>;
}

const MAX_PROBLEMS = 10;

export function compileSchema(subject: string, source: SchemaSource): Schema {
  try {
    return '_zod' in source ? fromZod(source as z.ZodType) : fromJsonSchema(source);
  } catch (cause) {
    throw new PerdureError('invalid', `${subject} cannot be shown to a model: ${messageOf(cause)}.`, { cause });
  }
}

function fromZod(source: z.ZodType): Schema {
  const closed = closeObjects(source);
  const { $schema: _draft, ...json } = z.toJSONSchema(closed, { io: 'input' });
  return {
    json,
    async check(value) {
      const parsed = await closed.safeParseAsync(value);
      if (parsed.success) return { ok: true, value: parsed.data };
      return refuse(parsed.error.issues.map(({ path, message }) => `${path.join('.') || 'input'}: ${message}`));
    },
  };
}

function fromJsonSchema(source: JsonSchema): Schema {
  if ('_def' in source) throw new Error('it is a zod 3 schema, and Perdure needs zod 4');
  const validator = validatorFor(source);
  return {
    json: source,
    async check(value) {
      const { valid, errors } = validator.validate(value);
      if (valid) return { ok: true, value };
      return refuse(errors.map(({ instanceLocation, error }) => `${pathOf(instanceLocation)}: ${error}`));
    },
  };
}

function validatorFor(schema: JsonSchema): Validator {
  const declared = String(schema.$schema);
  const drafts: [string, SchemaDraft][] = [
    ['draft-04', '4'],
    ['draft-0', '7'],
    ['2019-09', '2019-09'],
  ];
  const draft = drafts.find(([mark]) => declared.includes(mark))?.[1] ?? '2020-12';
  // The validator writes into the schema it is given.
  return new Validator(structuredClone(schema), draft, false);
}

function pathOf(pointer: string): string {
  return decodeURI(pointer).slice(2).replaceAll('/', '.') || 'input';
}

function refuse(problems: string[]): Checked<never> {
  return { ok: false, problem: [...new Set(problems)].slice(0, MAX_PROBLEMS).join('; ') };
}
