import { createRemoteJWKSet, errors, type JWTPayload, type JWTVerifyGetKey, jwtVerify } from 'jose';
import { z } from 'zod';
import { RIGHTS } from '../client/keys.js';
import { isPerdureError, PerdureError } from '../protocol/errors.js';
import { labelOption } from '../protocol/options.js';
import type { Caller } from './caller.js';
import { Refusal } from './errors.js';
import type { Settings } from './options.js';

type JwtSettings = NonNullable<Settings['jwt']>;

const PREFIX = 'perdure:';
const CLOCK_TOLERANCE_SECONDS = 5;

const grants = z
  .union([z.string().transform((list) => list.split(' ').filter(Boolean)), z.array(z.string())])
  .default([]);
const claims = z.object({ tenant: labelOption, sub: labelOption, scope: grants, permissions: grants });

/** The verifier gives nothing for a token that is forged, expired or meant for someone else. */
export function jwtVerifier(settings: JwtSettings): (token: string) => Promise<Caller | undefined> {
  const { issuer, audience } = settings;
  const checks = { issuer, audience, requiredClaims: ['exp'], clockTolerance: CLOCK_TOLERANCE_SECONDS };
  const findKey = keyFinder(settings.jwksUrl);
  return async (token) => {
    const verified = await jwtVerify(token, findKey, checks).catch((error: unknown) => {
      if (isPerdureError(error)) throw error;
    });
    return verified ? callerOf(verified.payload, settings) : undefined;
  };
}

/** Tells an issuer that is down from a token that is bad, so that an outage does not sign everyone out. */
function keyFinder(url: string): JWTVerifyGetKey {
  const keySet = createRemoteJWKSet(new URL(url));
  const tokenFaults = [errors.JWKSNoMatchingKey, errors.JWKSMultipleMatchingKeys, errors.JOSENotSupported];
  return (header, token) =>
    keySet(header, token).catch((cause: unknown) => {
      if (tokenFaults.some((fault) => cause instanceof fault)) throw cause;
      throw new PerdureError('unavailable', `Cannot read the JWKS at ${url}.`, { cause });
    });
}

function callerOf(payload: JWTPayload, { tenantClaim, tenant: fixed }: JwtSettings): Caller {
  const parsed = claims.safeParse({ ...payload, tenant: fixed ?? payload[tenantClaim] });
  if (!parsed.success) {
    const claim = String(parsed.error.issues[0]?.path[0]).replace(/^tenant$/, () => tenantClaim);
    throw new Refusal('unauthenticated', `The token's claim "${claim}" is missing or cannot be used.`);
  }
  const { tenant, sub, scope, permissions } = parsed.data;
  const granted = new Set([...scope, ...permissions]);
  return {
    name: sub,
    tenant,
    user: granted.has(`${PREFIX}tenant`) ? undefined : sub,
    rights: RIGHTS.filter((right) => granted.has(PREFIX + right)),
    permissions: [...granted].filter((grant) => !grant.startsWith(PREFIX)),
  };
}
