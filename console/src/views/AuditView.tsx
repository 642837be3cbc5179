import { useSignal } from "@preact/signals";
import type { JSX } from "preact";
import { useEffect } from "preact/hooks";
import { describe, preciseClock } from "../broker/events";
import { get } from "../broker/session";
import { call } from "../broker/socket";
import type { LogEvent } from "../broker/types";
import { type Device, devices, on, own } from "../state/farm";
import { complain } from "../state/notices";
import { Action, Form, Options, Who } from "./parts";
import { Replay } from "./Replay";
import { Verification } from "./Verification";

const FORMATS = { text: "txt", raw: "bin", jsonl: "jsonl", asciicast: "cast" };
const KINDS = {
  "Calls and incidents": ["call", "incident", "marker", "state", "error", "gap"],
  Writes: ["write"],
  Bytes: ["rx", "tx", "gap"],
  Everything: undefined,
};
const LONGEST_CELL = 300;

interface Page {
  events: (LogEvent & { log: string })[];
  next: string | null;
  until?: string;
}

interface Query {
  caller?: string;
  since?: string;
  until?: string;
  kinds?: string[];
}

async function download(name: string, format: string, extension: string): Promise<void> {
  const response = await get(`api/audit/${name}?format=${format}`);
  if (!response.ok) throw new Error((await response.json()).error.message);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: `${name}.${extension}` }).click();
  URL.revokeObjectURL(href);
}

function Events({ page }: { page: Page }): JSX.Element {
  return (
    <table class="panel">
      <thead>
        <tr>
          {["Time", "Log", "Caller", "Kind", "What"].map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {page.events.map((event) => (
          <tr
            key={`${event.log} ${event.seq}`}
            class={"code" in event || event.kind === "incident" ? "bad" : undefined}
          >
            <td>{`${new Date(event.time).toLocaleDateString([], { month: "short", day: "numeric" })} ${preciseClock(event.time)}`}</td>
            <td>{event.log}</td>
            <td>{event.principal && <Who origin={event} />}</td>
            <td>{event.kind}</td>
            <td>
              <code>{describe(event).slice(0, LONGEST_CELL)}</code>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function Filters({ chosen, apply }: { chosen?: string; apply(query: Query): Promise<unknown> }): JSX.Element {
  const moment = (local?: string): string | undefined => (local ? new Date(local).toISOString() : undefined);
  const submit = ({ caller, since, until, kinds }: Record<string, string>): Promise<unknown> =>
    apply({ caller: caller || undefined, since: moment(since), until: moment(until), kinds: KINDS[kinds as "Writes"] });
  return (
    <Form submit={submit}>
      <select
        aria-label="Device"
        value={chosen ?? ""}
        onChange={(event) => (location.hash = `/audit/${event.currentTarget.value}`)}
      >
        <option value="">All of {own.value?.host}</option>
        <Options of={[...devices.value.keys()]} />
      </select>
      <select name="kinds" aria-label="Kinds of event">
        <Options of={Object.keys(KINDS)} />
      </select>
      <input name="caller" aria-label="Caller" placeholder="Caller, or model, user, task" size={22} />
      <label>
        From <input name="since" type="datetime-local" step={1} />
      </label>
      <label>
        to <input name="until" type="datetime-local" step={1} />
      </label>
      <button type="submit" class="primary">
        Show
      </button>
    </Form>
  );
}

export function AuditView({ device }: { device?: Device }): JSX.Element {
  const query = useSignal<Query>({ kinds: KINDS["Calls and incidents"] });
  const [page, replay] = [useSignal<Page | undefined>(undefined), useSignal<Page | undefined>(undefined)];
  const read = (args: object): Promise<Page> =>
    call("audit_read", { devices: device && [device.name], ...on(device?.host), ...args });
  async function show(wanted: Query, until = wanted.until): Promise<void> {
    query.value = wanted;
    page.value = { ...(await read({ ...wanted, until })), until };
    document.querySelector("main")?.scrollTo(0, 0);
  }
  async function play(): Promise<void> {
    const [since, until] = [query.value.since, page.value?.until];
    replay.value = undefined;
    const stretch = await read({ since, until, kinds: ["rx", "tx", "marker", "incident", "gap"], limit: 10_000 });
    replay.value = { ...stretch, events: stretch.events.reverse() };
  }
  useEffect(() => {
    [page.value, replay.value] = [undefined, undefined];
    show(query.value).catch(complain);
  }, [device?.address]);
  const older = page.value?.next;
  return (
    <main class="page">
      <Verification host={device?.host} />
      <Filters chosen={device?.address} apply={show} />
      {device && (
        <div class="row">
          {device.kind === "uart" && <Action run={play}>Replay this stretch</Action>}
          <span class="grow" />
          <span class="muted">
            Download the whole log {on(device.host).host ? `from ${device.host}'s console` : "as"}
          </span>
          <span class="group">
            {Object.entries(on(device.host).host ? {} : FORMATS).map(([format, extension]) => (
              <Action key={format} run={() => download(device.name, format, extension)}>
                {format}
              </Action>
            ))}
          </span>
        </div>
      )}
      {replay.value && <Replay events={replay.value.events} isCut={Boolean(replay.value.next)} />}
      {page.value && <Events page={page.value} />}
      {older && (
        <div>
          <Action run={() => show(query.value, older)}>Older</Action>
        </div>
      )}
    </main>
  );
}
