// Serves the prebuilt console. Its files hold no data, so they need no credential.
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { Hono } from 'hono';
import { etag } from 'hono/etag';

const FILES = {
  '/': ['index.html', 'text/html'],
  '/console.js': ['console.js', 'text/javascript'],
  '/console.css': ['console.css', 'text/css'],
} as const;

/** The page can run only its own script, and reach only this server. */
const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
].join('; ');

export function consoleApp(basePath: string): Hono {
  const app = new Hono();
  // The page's URLs are relative, so its own must end in a slash.
  if (basePath) app.get(basePath, (context) => context.redirect(`${basePath}/`));
  for (const [path, [file, type]] of Object.entries(FILES)) {
    app.get(basePath + path, etag(), async (context) =>
      context.body(await readFile(createRequire(import.meta.url).resolve(`#console/${file}`), 'utf8'), 200, {
        'content-type': `${type}; charset=utf-8`,
        'content-security-policy': POLICY,
        'cache-control': 'no-cache',
        'referrer-policy': 'no-referrer',
      }),
    );
  }
  return app;
}
