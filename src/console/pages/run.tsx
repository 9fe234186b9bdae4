import type { VNode } from 'preact';
import { useContext } from 'preact/hooks';
import type { RunDescription } from '../../client/index.js';
import { post } from '../api.js';
import { duration } from '../format.js';
import { MeContext } from '../hooks.js';
import { CancelButton, ForkButton } from '../run/controls.js';
import { useLiveRun } from '../run/live.js';
import { Panels } from '../run/panels.js';
import { PendingCards } from '../run/pending.js';
import { Transcript } from '../run/transcript.js';
import { Badge, Composer, Icon, Moment, PageHeader, Problem } from '../widgets.js';

export function RunPage({ path }: { path: string }): VNode {
  const { temporalUi } = useContext(MeContext);
  const { run, timeline, error } = useLiveRun(path);
  if (!run) return <Problem error={error} />;
  return (
    <>
      <a class="crumb" href={run.parent ? `#${path.slice(0, path.lastIndexOf('~'))}` : '#/runs'}>
        <Icon name="chevron" />
        {run.parent ? 'Calling run' : 'Runs'}
      </a>
      <PageHeader title={run.title || run.id}>
        {temporalUi && (
          <a
            class="button"
            href={`${temporalUi}/workflows/${encodeURIComponent(run.workflowId)}`}
            target="_blank"
            rel="noreferrer"
          >
            Temporal <Icon name="outward" />
          </a>
        )}
        {!run.parent && <ForkButton path={path} run={run} lastStep={timeline.steps.at(-1)?.step ?? 0} />}
        {!run.finishedAt && <CancelButton path={path} />}
      </PageHeader>
      <Facts run={run} />
      <Problem error={error} />
      <div class="run">
        <div class="stack">
          <Transcript path={path} run={run} timeline={timeline} />
          <PendingCards path={path} run={run} />
          {!run.finishedAt && (
            <Composer label="Send a message to this run" send={(message) => post(`${path}/send`, { message })} />
          )}
        </div>
        <Panels path={path} run={run} timeline={timeline} />
      </div>
    </>
  );
}

function Facts({
  run: { id, status, agent, tenant, user, session, createdAt, finishedAt },
}: {
  run: RunDescription;
}): VNode {
  return (
    <p class="facts run-facts">
      <span role="status">
        <Badge status={status} />
      </span>
      <a href={`#/runs?${new URLSearchParams({ agent })}`}>{agent}</a>
      {(tenant ?? user) && <span>{[tenant, user].filter(Boolean).join(' / ')}</span>}
      {session && <a href={`#/runs?${new URLSearchParams({ session })}`}>session {session}</a>}
      <Moment at={createdAt} />
      {finishedAt && <span>took {duration(Date.parse(finishedAt) - Date.parse(createdAt))}</span>}
      <code>{id}</code>
    </p>
  );
}
