import { z } from 'zod';

/** The fields of a zod definition that hold other schemas. An intersection's sides must each accept the other's keys. */
const NESTED = ['innerType', 'element', 'valueType', 'in', 'out', 'rest', 'catchall', 'options', 'items'] as const;

/**
 * A copy of the schema whose objects refuse unknown keys, unless they were declared loose.
 * zod would drop them in silence, and a misspelt optional argument would then change what a call means.
 */
export function closeObjects(schema: z.ZodType, copies: Map<z.ZodType, z.ZodType> = new Map()): z.ZodType {
  const known = copies.get(schema);
  if (known) return known;
  // Stands in for the copy where the schema refers to itself.
  copies.set(
    schema,
    z.lazy(() => copy),
  );

  const close = (inner: z.ZodType): z.ZodType => closeObjects(inner, copies);
  const definition = schema._zod.def as unknown as Record<string, unknown>;
  const changes: Record<string, unknown> = {};
  for (const field of NESTED) {
    const inner = definition[field] as z.ZodType | z.ZodType[] | undefined;
    if (inner) changes[field] = Array.isArray(inner) ? inner.map(close) : close(inner);
  }
  if (definition.type === 'object') {
    const fields = Object.entries((schema as z.ZodObject).shape);
    changes.shape = Object.fromEntries(fields.map(([key, inner]) => [key, close(inner)]));
    changes.catchall ??= z.never();
  }

  const copy: z.ZodType =
    definition.type === 'lazy'
      ? close((schema as z.ZodLazy<z.ZodType>).unwrap())
      : schema.clone(z.core.util.mergeDefs(definition, changes), { parent: false });
  const { id: _id, ...meta } = schema.meta() ?? {};
  if (Object.keys(meta).length) z.globalRegistry.add(copy, meta);
  copies.set(schema, copy);
  return copy;
}
