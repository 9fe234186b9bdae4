import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { AgentSummary, RunSummary } from '../../client/index.js';
import { post } from '../api.js';
import { useResource, useRunPath } from '../hooks.js';
import { useLiveRun } from '../run/live.js';
import { PendingCards } from '../run/pending.js';
import { Transcript } from '../run/transcript.js';
import { Composer, Empty, PageHeader, Problem } from '../widgets.js';

const STORED_SESSION = 'perdure:session';

function newSession(): string {
  const session = `console-${crypto.getRandomValues(new BigUint64Array(1))[0]?.toString(36)}`;
  sessionStorage.setItem(STORED_SESSION, session);
  return session;
}

export function ChatPage(): VNode {
  const [session, setSession] = useState(() => sessionStorage.getItem(STORED_SESSION) ?? newSession());
  const [chosen, setChosen] = useState<string>();
  const pathOf = useRunPath();
  const roster = useResource<{ agents: AgentSummary[] }>('/agents');
  const turns = useResource<{ runs: RunSummary[] }>(`/runs?session=${session}`, () => false);
  const agents = roster.value?.agents ?? [];
  const runs = turns.value?.runs ?? [];
  const agent = chosen ?? runs[0]?.agent ?? agents[0]?.name;

  return (
    <div class="narrow chat">
      <PageHeader title="Chat">
        <select aria-label="Agent" value={agent} onChange={(event) => setChosen(event.currentTarget.value)}>
          {agents.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <button type="button" disabled={!runs.length} onClick={() => setSession(newSession())}>
          New chat
        </button>
      </PageHeader>
      <Problem error={roster.error ?? turns.error} />
      <div class="stack turns" role="log">
        {runs.toReversed().map((run) => (
          <Turn key={run.workflowId} path={pathOf(run)} />
        ))}
        {turns.value && roster.value && !runs.length && (
          <Empty icon="chat" title={agent ? `Try ${agent}` : 'No agents yet'}>
            {agent
              ? (agents.find(({ name }) => name === agent)?.description ??
                'Each message starts a real run, with real tools.')
              : 'Start a worker, and its agents appear here.'}
          </Empty>
        )}
      </div>
      {agent && (
        <Composer
          label={`Message ${agent}`}
          send={(task) => post('/runs', { agent, task, session, ifBusy: 'steer' })}
        />
      )}
    </div>
  );
}

function Turn({ path }: { path: string }): VNode {
  const { run, timeline, error } = useLiveRun(path);
  return (
    <>
      <Transcript path={path} run={run} timeline={timeline} isBrief />
      <PendingCards path={path} run={run} />
      <Problem error={error} />
      <a class="aside-link" href={`#${path}`}>
        Open run
      </a>
    </>
  );
}
