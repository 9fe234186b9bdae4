import { createContext } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import type { Right, Scope } from '../client/index.js';
import { actions, get } from './api.js';

export interface Me extends Scope {
  name: string;
  rights: Right[];
  temporalUi?: string;
}

export const MeContext = createContext<Me>({ name: '', rights: [] });

export function useRight(right: Right): boolean {
  return useContext(MeContext).rights.includes(right);
}

/** Gives a run's path, in the API and in the console. Only an operator needs the tenant in it. */
export function useRunPath(): (run: { id: string; workflowId: string }) => string {
  const { tenant } = useContext(MeContext);
  return ({ id, workflowId }) => `/runs/${encodeURIComponent(tenant === undefined ? workflowId : id)}`;
}

export interface Resource<Value> {
  value?: Value;
  error?: string;
  /** Reads it again soon. Any number of calls meanwhile make one request. */
  refresh(): void;
}

const POLL_MS = 3000;
const REST_MS = 250;

/** Reads a path, and again after every action and every few seconds, while the tab is in view and `isLive` holds. */
export function useResource<Value>(path: string, isLive: (value: Value) => boolean = () => true): Resource<Value> {
  const [state, setState] = useState<{ path: string; value?: Value; error?: string }>({ path });
  const isWanted = useRef(true);

  useEffect(() => {
    const stopped = new AbortController();
    const { signal } = stopped;
    let dueAt = 0;
    let timer: ReturnType<typeof setTimeout>;
    async function tick(): Promise<void> {
      if (isWanted.current || (Date.now() >= dueAt && !document.hidden)) {
        isWanted.current = false;
        const read: { value?: Value; error?: string } = await get<Value>(path, signal).then(
          (value) => ({ value }),
          (error: Error) => ({ error: error.message }),
        );
        if (signal.aborted) return;
        setState((last) => ({ path, value: last.path === path ? last.value : undefined, ...read }));
        dueAt = read.value === undefined || isLive(read.value) ? Date.now() + POLL_MS : Infinity;
      }
      timer = setTimeout(tick, REST_MS);
    }
    actions.addEventListener('change', refresh, { signal });
    refresh();
    tick();
    return () => {
      stopped.abort();
      clearTimeout(timer);
    };
  }, [path]);

  function refresh(): void {
    isWanted.current = true;
  }
  return { ...(state.path === path && state), refresh };
}

export interface Action {
  isBusy: boolean;
  error?: string;
  perform(work: () => Promise<unknown>): Promise<void>;
}

/** The state of a button or form that makes a request. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, 'perform'>>({ isBusy: false });
  async function perform(work: () => Promise<unknown>): Promise<void> {
    if (state.isBusy) return;
    setState({ isBusy: true });
    try {
      await work();
      setState({ isBusy: false });
    } catch (error) {
      setState({ isBusy: false, error: (error as Error).message });
    }
  }
  return { ...state, perform };
}

/** Renders again whenever `target` fires the event. */
export function useChanges(target: EventTarget, type: string): void {
  const [, setCount] = useState(0);
  useEffect(() => {
    const stopped = new AbortController();
    target.addEventListener(type, () => setCount((count) => count + 1), stopped);
    return () => stopped.abort();
  }, [target, type]);
}
