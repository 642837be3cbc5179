// Every host's devices. Each is a signal of its own, so that a change redraws one card.
import { batch, computed, effect, type Signal, signal } from "@preact/signals";
import { online, watch } from "../broker/socket";
import type { Facts, Summary } from "../broker/types";

export interface Device extends Summary {
  /** What calls name it by. */
  address: string;
  /** When it was last seen to print. */
  heardAt?: number;
}

type Update = Facts & { changed: Summary[]; gone: string[] };

/** Those of the broker that serves the page. */
export const own = signal<Facts | undefined>(undefined);
export const hosts = signal<Record<string, Facts | "unreachable">>({});
export const devices = signal(new Map<string, Signal<Device>>());

export function addressOf(name: string, host: string): string {
  return own.value?.hosts ? `${name}@${host}` : name;
}

/** The arguments that send a call to `host`. */
export function on(host: string | undefined): { host?: string } {
  return host === own.value?.host ? {} : { host };
}

export function mayWrite(host: string): boolean {
  const facts = hosts.value[host];
  return typeof facts === "object" && !facts.read_only;
}

function keepFacts(host: string, facts: Facts | "unreachable"): void {
  if (JSON.stringify(facts) === JSON.stringify(hosts.peek()[host])) return;
  hosts.value = { ...hosts.peek(), [host]: facts };
}

function apply({ changed, gone, ...facts }: Update, isFirst: boolean): void {
  const all = new Map(devices.peek());
  const listed = new Set(changed.map((summary) => summary.name));
  const isGone = ({ name, host }: Device): boolean =>
    host === facts.host && (isFirst ? !listed.has(name) : gone.includes(name));
  let hasNewNames = false;
  for (const [address, device] of all) if (isGone(device.peek())) hasNewNames = all.delete(address);
  for (const summary of changed) {
    const address = addressOf(summary.name, facts.host);
    const known = all.get(address);
    const heardAt = known && known.peek().received !== summary.received ? Date.now() : known?.peek().heardAt;
    if (known) known.value = { ...summary, address, heardAt };
    else all.set(address, signal({ ...summary, address }));
    hasNewNames ||= !known;
  }
  if (hasNewNames) devices.value = new Map([...all].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true })));
  keepFacts(facts.host, facts);
}

function markUnreachable(host: string): void {
  keepFacts(host, "unreachable");
  for (const device of devices.peek().values()) {
    const known = device.peek();
    if (known.host !== host || known.status === "unreachable") continue;
    device.value = { ...known, status: "unreachable", state: "unknown", calls: [], lease: undefined };
  }
}

function watchHost(host?: string): () => void {
  let isFirst = true;
  return watch<Update>("farm_watch", {
    args() {
      isFirst = true;
      return { host };
    },
    update: (update) =>
      batch(() => {
        const { changed: _, gone: __, ...facts } = update;
        if (!host && JSON.stringify(facts) !== JSON.stringify(own.peek())) own.value = facts;
        apply(update, isFirst);
        isFirst = false;
      }),
    failed: () => host && online.peek() && batch(() => markUnreachable(host)),
  });
}

export function watchFarm(): void {
  const others = computed(() => own.value?.hosts?.join(" "));
  watchHost();
  effect(() => {
    const stops = (others.value?.split(" ") ?? []).filter(Boolean).map((host) => watchHost(host));
    return () => {
      for (const stop of stops) stop();
    };
  });
}
