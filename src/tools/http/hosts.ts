// Which hosts a request may name, and which get the configured headers.
import { z } from 'zod';
import { ToolError } from '../../agent/tool.js';

export interface HostRule {
  /** As `URL` spells it, or `*`, or `*.example.com`. */
  host: string;
  port?: number;
}

/** What one request may do. Its addresses are checked as it connects. */
export interface Access {
  sendsHeaders: boolean;
  privateAddresses: boolean;
  publicAddresses: boolean;
}

export const ANY_PUBLIC_HOST = '*';

export const hostRuleOption = z.string().transform((entry, context): HostRule => {
  if (entry === ANY_PUBLIC_HOST) return { host: entry };
  const [, wildcard = '', name = '', port] = /^(\*\.)?(\[[\w:.]+\]|[^\s/\\:@?#*]+)(?::(\d{1,5}))?$/.exec(entry) ?? [];
  const url = URL.parse(`http://${name}`);
  if (url) return { host: wildcard + hostOf(url), port: port ? Number(port) : undefined };
  context.addIssue('expected "host", "host:port", "*.host" or "*", with no scheme or path');
  return z.NEVER;
});

/** Throws if no rule admits the URL. */
export function accessTo(url: URL, rules: readonly HostRule[], hasHeaders: boolean): Access {
  if (!/^https?:$/.test(url.protocol)) throw new ToolError('Only http and https addresses can be requested.');
  if (url.username || url.password) throw new ToolError('An address must not hold a user name or password.');

  const host = hostOf(url);
  const port = Number(url.port || (url.protocol === 'https:' ? 443 : 80));
  const matching = rules.filter(
    (rule) =>
      (rule.port ?? port) === port &&
      (rule.host.startsWith('*') ? host.endsWith(rule.host.slice(1)) : host === rule.host),
  );
  if (!matching.length) throw new ToolError(`${url.host} is not allowed. The allowed hosts are ${listHosts(rules)}.`);

  const sendsHeaders = hasHeaders && matching.some((rule) => rule.host !== ANY_PUBLIC_HOST);
  const secretsInClear = sendsHeaders && url.protocol === 'http:' && !matching.some((rule) => rule.port);
  return {
    sendsHeaders,
    // Whoever controls a subdomain can point it anywhere, so a wildcard never opens the private network.
    privateAddresses: matching.some((rule) => rule.host === host),
    publicAddresses: !secretsInClear,
  };
}

export function listHosts(rules: readonly HostRule[]): string {
  return rules
    .map(({ host, port }) => (host === ANY_PUBLIC_HOST ? 'any public host' : port ? `${host}:${port}` : host))
    .join(', ');
}

function hostOf(url: URL): string {
  return url.hostname.replace(/\.$/, '');
}
