// Who is doing what on a device.
import type { JSX } from "preact";
import { clock } from "../broker/events";
import type { Entry } from "../state/activity";
import type { Feed } from "../state/feed";
import { preference } from "../state/preference";
import { Approval } from "./Approval";
import { Who } from "./parts";

const [NARROWEST, WIDEST] = [240, 720];
const width = preference("activity-width", 340);

function duration(ms: number): string {
  return ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

function Item({ entry, isRunning }: { entry: Entry; isRunning: boolean }): JSX.Element {
  const outcome = isRunning ? "running" : entry.outcome;
  return (
    <li data-outcome={outcome} class={entry.isNote ? "is-note" : undefined}>
      <div class="row">
        <code class="grow">{entry.title}</code>
        {entry.phase && (
          <span class="pill" data-state={entry.phase}>
            {entry.phase}
          </span>
        )}
        {!entry.isNote && <span class="outcome">{outcome}</span>}
        {entry.isNote && <time class="muted">{clock(entry.time)}</time>}
      </div>
      {entry.detail && <pre>{entry.detail}</pre>}
      {isRunning && entry.waitingFor && <pre class="muted">Waiting for {entry.waitingFor.join(" or ")}</pre>}
      {!entry.isNote && (
        <div class="row muted">
          <span class="grow">
            <Who origin={entry} />
          </span>
          {entry.ms !== undefined && <span>{duration(entry.ms)}</span>}
          <time>{clock(entry.time)}</time>
        </div>
      )}
    </li>
  );
}

function Handle(): JSX.Element {
  const resize = (wanted: number): void => {
    width.value = Math.min(WIDEST, Math.max(NARROWEST, wanted));
  };
  return (
    <hr
      class="handle"
      tabIndex={0}
      aria-label="Width of the activity panel"
      aria-orientation="vertical"
      aria-valuenow={width.value}
      aria-valuemin={NARROWEST}
      aria-valuemax={WIDEST}
      onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
      onPointerMove={(event) => event.buttons > 0 && resize(innerWidth - event.clientX)}
      onKeyDown={(event) => resize(width.value + ({ ArrowLeft: 24, ArrowRight: -24 }[event.key] ?? 0))}
    />
  );
}

export function ActivityPanel({ feed, host }: { feed: Feed; host: string }): JSX.Element {
  feed.version.value;
  const [summary, entries] = [feed.summary.value, feed.activity.newestFirst()];
  const running = (summary?.calls ?? []).flatMap(({ tool, since, ...origin }): Entry[] => {
    const known = entries.find((entry) => entry.call_id === origin.call_id);
    return known?.outcome ? [] : [{ key: origin.call_id ?? "", time: since, ...origin, ...known, title: tool }];
  });
  const past = entries.filter((entry) => entry.title && !running.some(({ key }) => key === entry.key));
  return (
    <aside class="activity" aria-label="Activity" style={{ width: `${width.value}px` }}>
      <Handle />
      <h2>
        Activity <span class="muted">{summary && summary.viewers > 1 && `${summary.viewers} watching`}</span>
      </h2>
      {summary?.held?.map((held) => (
        <Approval key={held.id} held={held} host={host} />
      ))}
      <ol>
        {running.map((entry) => (
          <Item key={entry.key} entry={entry} isRunning />
        ))}
        {past.map((entry) => (
          <Item key={entry.key} entry={entry} isRunning={false} />
        ))}
      </ol>
    </aside>
  );
}
