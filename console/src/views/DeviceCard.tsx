import type { Signal } from "@preact/signals";
import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import { clock, who } from "../broker/events";
import type { Device } from "../state/farm";
import { labelWords, State, StatusDot, Who } from "./parts";
import { source, usePicture } from "./usePicture";

const KINDS = { uart: "Serial", phone: "Phone", board: "Board" };

function Thumbnail({ serial }: { serial: string }): JSX.Element {
  const [element, args] = [useRef<HTMLDivElement>(null), { serial, width: 128, pause_ms: 3000 }];
  const picture = usePicture(element, args).value;
  return (
    <div class="thumbnail" ref={element}>
      {picture.jpeg_base64 && <img src={source(picture)} alt="" />}
    </div>
  );
}

function Doing({ device }: { device: Device }): JSX.Element {
  const [call] = device.calls;
  if (!call) return <p class="muted">{device.heardAt ? `Printed at ${clock(device.heardAt)}` : "No calls"}</p>;
  return (
    <p>
      <Who origin={call} /> <code>{call.tool}</code> {device.calls.length > 1 && `+${device.calls.length - 1}`}
    </p>
  );
}

export function DeviceCard({ of }: { of: Signal<Device> }): JSX.Element {
  const device = of.value;
  const { lease, last_incident: incident } = device;
  const host = device.address !== device.name && `on ${device.host}`;
  const partOf = device.kind !== "board" && device.board && `part of ${device.board}`;
  return (
    <a class="card" href={`#/device/${device.address}`}>
      <div class="card-text">
        <h3>
          <StatusDot device={device} /> <span class="name">{device.name}</span> <State device={device} />
        </h3>
        <p class="muted">{[KINDS[device.kind], device.line, partOf, host].filter(Boolean).join(" · ")}</p>
        <Doing device={device} />
        {lease && <p class="leased">Leased to {who({ principal: lease.holder, claim: lease.claim })}</p>}
        {incident && (
          <p class={incident.fatal ? "bad" : "warn"} title={incident.line}>
            {incident.kind} at {clock(incident.time)}
          </p>
        )}
        {device.problem && (
          <p class="bad" title={device.problem}>
            {device.problem}
          </p>
        )}
        <p class="labels">
          {labelWords(device.labels).map((word) => (
            <span key={word}>{word}</span>
          ))}
        </p>
      </div>
      {device.kind === "phone" && device.status === "connected" && <Thumbnail serial={device.address} />}
    </a>
  );
}
