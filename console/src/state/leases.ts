// The leases that this tab holds. It renews them while it is open.
import { type CallError, call } from "../broker/socket";
import { addressOf, type Device } from "./farm";
import { complain } from "./notices";
import { preference } from "./preference";

const TTL_S = 300;
/** A hidden tab's timers run once a minute. */
const RENEW_MS = 45_000;

/** Handles, by device. */
const held = preference<Record<string, string>>("leases", {}, sessionStorage);

export function leaseOf(device: Device): string | undefined {
  return held.value[device.address];
}

function forget(lease: string): void {
  held.value = Object.fromEntries(Object.entries(held.value).filter(([, other]) => other !== lease));
}

export async function acquire(device: Device): Promise<void> {
  const request = { devices: [device.address], ttl_s: TTL_S };
  const { lease, devices } = await call<{ lease: string; devices: string[] }>("lease_acquire", request);
  const addresses = devices.map((name) => addressOf(name.replace(/@.*/, ""), device.host));
  held.value = { ...held.value, ...Object.fromEntries(addresses.map((address) => [address, lease])) };
}

/** A lease that the broker no longer knows is of no more use. */
function forgetIfOver(lease: string | undefined, error: CallError): never {
  if (lease && error.code === "invalid_param" && error.message.startsWith("That lease")) forget(lease);
  throw error;
}

export async function release(lease: string): Promise<void> {
  await call("lease_release", { lease }).catch((error) => forgetIfOver(lease, error));
  forget(lease);
}

/** Calls a tool that changes `device`, under this tab's lease if there is one. */
export function change<T>(device: Device, tool: string, args: object = {}): Promise<T> {
  const [key, lease] = [{ uart: "port", phone: "serial", board: "board" }[device.kind], leaseOf(device)];
  return call<T>(tool, { [key]: device.address, lease, ...args }).catch((error) => forgetIfOver(lease, error));
}

export function renew(lease: string): void {
  call("lease_acquire", { lease, ttl_s: TTL_S })
    .catch((error) => forgetIfOver(lease, error))
    .catch(complain);
}

setInterval(() => new Set(Object.values(held.value)).forEach(renew), RENEW_MS);
