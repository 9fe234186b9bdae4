import type { VNode } from 'preact';
import { signIn } from '../api.js';
import { useAction } from '../hooks.js';
import { Icon, Problem, submitting } from '../widgets.js';

export function SignInPage(): VNode {
  const { isBusy, error, perform } = useAction();
  return (
    <main class="sign-in">
      <form class="card stack" onSubmit={submitting(({ key = '' }) => perform(() => signIn(key.trim())))}>
        <h1 class="brand">
          <Icon name="logo" /> Perdure
        </h1>
        <label>
          API key
          <input name="key" type="password" autocomplete="off" placeholder="perdure_…" required />
        </label>
        <Problem error={error} />
        <button type="submit" class="primary" disabled={isBusy}>
          Sign in
        </button>
        <p class="muted">
          Open the link that <code>perdure dev</code> prints, or make a key with <code>perdure keys create</code>.
        </p>
      </form>
    </main>
  );
}
