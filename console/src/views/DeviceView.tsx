// What the pages of all kinds of device share: the heading, the lease and the activity panel.
import type { JSX } from "preact";
import { useEffect, useMemo } from "preact/hooks";
import { clock, who } from "../broker/events";
import { type Device, mayWrite } from "../state/farm";
import { feedOf } from "../state/feed";
import { acquire, leaseOf, release, renew } from "../state/leases";
import { preference } from "../state/preference";
import { ActivityPanel } from "./ActivityPanel";
import { BoardView } from "./BoardView";
import { PhoneView } from "./PhoneView";
import { Action, labelWords, State, StatusDot, Toggle } from "./parts";
import { SerialView } from "./SerialView";

const showsActivity = preference("activity", true);

function Lease({ device }: { device: Device }): JSX.Element | null {
  const [own, { lease }] = [leaseOf(device), device];
  const holder = lease && who({ principal: lease.holder, claim: lease.claim });
  // It may have been broken.
  useEffect(() => void (own && renew(own)), [own, holder]);
  if (own) return <Action run={() => release(own)}>Release lease</Action>;
  if (lease) {
    return (
      <span class="leased">
        Leased to {holder} until {clock(lease.expires_at)}
      </span>
    );
  }
  return mayWrite(device.host) ? (
    <Action primary run={() => acquire(device)}>
      Take lease
    </Action>
  ) : null;
}

/** Give it the device's address as its key. */
export function DeviceView({ listed }: { listed: Device }): JSX.Element {
  const feed = useMemo(() => feedOf(listed), []);
  useEffect(() => feed.follow(), [feed]);
  const live = listed.status !== "unreachable" && feed.summary.value;
  const device = live ? { ...live, address: listed.address } : listed;
  /** Or the next space would press the button again. */
  function refocus({ detail, target }: MouseEvent): void {
    if (detail > 0 && target instanceof HTMLButtonElement) feed.screen?.terminal.focus();
  }
  const problem = feed.problem.value ?? device.problem;
  return (
    <main class="device" onClickCapture={refocus}>
      <header class="row">
        <StatusDot device={device} />
        <h1>{device.address}</h1>
        <State device={device} />
        <span class="muted">{device.line}</span>
        <span class="labels grow">
          {labelWords(device.labels).map((word) => (
            <span key={word}>{word}</span>
          ))}
        </span>
        <Lease device={device} />
        <a class="button" href={`#/audit/${device.address}`}>
          History
        </a>
        <Toggle on={showsActivity.value} set={(on) => (showsActivity.value = on)}>
          Activity
        </Toggle>
      </header>
      {problem && <p class="banner">{problem}</p>}
      <div class="beside">
        {/* Before the terminal, which keeps the Tab key. */}
        {showsActivity.value && <ActivityPanel feed={feed} host={device.host} />}
        {feed.screen && <SerialView device={device} feed={feed} screen={feed.screen} />}
        {device.kind === "phone" && <PhoneView device={device} />}
        {device.kind === "board" && <BoardView device={device} />}
      </div>
    </main>
  );
}
