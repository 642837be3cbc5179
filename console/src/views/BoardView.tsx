import type { JSX } from "preact";
import { type Device, devices, mayWrite } from "../state/farm";
import { change } from "../state/leases";
import { DeviceCard } from "./DeviceCard";
import { Action } from "./parts";

export function BoardView({ device }: { device: Device }): JSX.Element {
  const isMember = ({ board, host, kind }: Device): boolean =>
    board === device.name && host === device.host && kind !== "board";
  const members = [...devices.value.values()].filter((member) => isMember(member.peek()));
  return (
    <section class="stage">
      {mayWrite(device.host) && (
        <div class="row toolbar">
          {["on", "off", "cycle"].map((action) => (
            <Action key={action} run={() => change(device, "board_power", { action })}>
              Power {action}
            </Action>
          ))}
        </div>
      )}
      <div class="page">
        <div class="grid">
          {members.map((member) => (
            <DeviceCard key={member.peek().address} of={member} />
          ))}
        </div>
      </div>
    </section>
  );
}
