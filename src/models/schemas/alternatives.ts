import type { JsonSchema } from '../../protocol/model.js';
import { isFields } from '../json.js';

/** Follows a reference to the root or to one of its `$defs`, which are all that strict mode takes. */
export function resolve(reference: unknown, root: JsonSchema): JsonSchema | undefined {
  if (reference === '#') return root;
  const name = /^#\/\$defs\/([^/]+)$/.exec(String(reference))?.[1];
  const target = name && isFields(root.$defs) ? root.$defs[name] : undefined;
  return isFields(target) ? target : undefined;
}

/** The plain schemas that a value may match, with references followed and unions spread out. */
export function alternativesOf(schema: unknown, root: JsonSchema, seen = new Set<unknown>()): JsonSchema[] {
  if (!isFields(schema) || seen.has(schema)) return [];
  seen.add(schema);
  const options = schema.$ref ? [resolve(schema.$ref, root)] : (schema.anyOf ?? schema.oneOf);
  return Array.isArray(options) ? options.flatMap((option) => alternativesOf(option, root, seen)) : [schema];
}

export function allowsNull(schema: JsonSchema): boolean {
  return [schema.type].flat().includes('null') && allowsLiteral(schema, null);
}

/** False if the schema lists its values, and this is not one of them. */
export function allowsLiteral(schema: JsonSchema, value: unknown): boolean {
  const literals = 'const' in schema ? [schema.const] : schema.enum;
  return !Array.isArray(literals) || literals.includes(value);
}
