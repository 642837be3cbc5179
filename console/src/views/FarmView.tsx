import { computed, signal } from "@preact/signals";
import type { JSX } from "preact";
import { call } from "../broker/socket";
import type { Facts } from "../broker/types";
import { addressOf, type Device, devices, hosts } from "../state/farm";
import { Approval } from "./Approval";
import { DeviceCard } from "./DeviceCard";
import { LineForm } from "./LineForm";
import { labelWords, Toggle } from "./parts";

const MOST_CHIPS = 16;

const filter = signal("");
const words = computed(() => filter.value.toLowerCase().split(/\s+/).filter(Boolean));
const all = computed(() => [...devices.value.values()].map((device) => device.value));

function tags(device: Device): string[] {
  const host = device.address === device.name ? [] : [`host=${device.host}`];
  return [`kind=${device.kind}`, ...host, ...labelWords(device.labels)].map((tag) => tag.toLowerCase());
}

function matches(device: Device): boolean {
  const text = [device.address, device.status, device.state, device.lease?.holder].join(" ");
  return words.value.every((word) => (word.includes("=") ? tags(device).includes(word) : text.includes(word)));
}

// As strings, these stay the same while devices merely work, so the grid is not drawn again.
const shown = computed(() => all.value.flatMap((device) => (matches(device) ? [device.address] : [])).join(" "));
const chips = computed(() => JSON.stringify([...new Set(all.value.flatMap(tags))].sort().slice(0, MOST_CHIPS)));

function Totals(): JSX.Element {
  const count = (holds: (device: Device) => unknown): number => all.value.filter(holds).length;
  const totals: [string, number, boolean?][] = [
    ["devices", all.value.length],
    ["leased", count((device) => device.lease)],
    ["in a call", count((device) => device.calls.length)],
    ["crashed", count((device) => device.state === "crashed"), true],
    ["not connected", count((device) => device.status !== "connected"), true],
  ];
  return (
    <ul class="totals">
      {totals.map(([name, count, isBad]) => (
        <li key={name}>
          <strong class={isBad && count > 0 ? "bad" : undefined}>{count}</strong> {name}
        </li>
      ))}
    </ul>
  );
}

function Filter(): JSX.Element {
  const set = (list: string[]): void => {
    filter.value = list.join(" ");
  };
  return (
    <div class="row filter">
      <input
        type="search"
        aria-label="Filter"
        placeholder="Name, state or label=value"
        value={filter.value}
        onInput={(event) => set([event.currentTarget.value])}
      />
      {JSON.parse(chips.value).map((tag: string) => (
        <Toggle
          key={tag}
          on={words.value.includes(tag)}
          set={(on) => set(on ? [...words.value, tag] : words.value.filter((word) => word !== tag))}
        >
          {tag}
        </Toggle>
      ))}
    </div>
  );
}

function Ports({ facts }: { facts: Facts }): JSX.Element {
  async function connect(name: string, line: object): Promise<void> {
    const opened = await call<{ name: string }>("serial_connect", { port: addressOf(name, facts.host), ...line });
    location.hash = `/device/${addressOf(opened.name, facts.host)}`;
  }
  return (
    <section class="ports">
      <h2>Not yet open on {facts.host}</h2>
      {facts.ports.map((port) => (
        <div class="panel row" key={port.path}>
          <strong>{port.name}</strong>
          <span class="muted grow">{[port.path, port.usb?.manufacturer, port.usb?.product].join(" ")}</span>
          {!facts.read_only && <LineForm verb="Connect" apply={(line) => connect(port.name, line)} />}
        </div>
      ))}
    </section>
  );
}

function Grid(): JSX.Element {
  const cards = shown.value.split(" ").flatMap((address) => devices.value.get(address) ?? []);
  const remedy = filter.value ? "No device matches." : "There are no devices. Plug one in, or add it to the config.";
  return (
    <div class="grid">
      {cards.map((device) => (
        <DeviceCard key={device.peek().address} of={device} />
      ))}
      {cards.length === 0 && <p class="muted">{remedy}</p>}
    </div>
  );
}

export function FarmView(): JSX.Element {
  const answering = Object.values(hosts.value).filter((facts) => facts !== "unreachable");
  const silent = Object.keys(hosts.value).filter((host) => hosts.value[host] === "unreachable");
  return (
    <main class="page">
      <Totals />
      {silent.length > 0 && <p class="banner">No answer from {silent.join(", ")}.</p>}
      {answering.flatMap(({ held, host }) => held.map((call) => <Approval key={call.id} held={call} host={host} />))}
      <Filter />
      <Grid />
      {answering.map((facts) => facts.ports.length > 0 && <Ports key={facts.host} facts={facts} />)}
    </main>
  );
}
