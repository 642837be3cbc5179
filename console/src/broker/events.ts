// Events as bytes and as words.
import type { Data, LogEvent, Origin } from "./types";

export function bytesOf(data: Data): Uint8Array {
  if (data.text !== undefined) return new TextEncoder().encode(data.text);
  return Uint8Array.from(atob(data.data_base64 ?? ""), (character) => character.charCodeAt(0));
}

export function base64(bytes: Uint8Array): string {
  return btoa(String.fromCharCode(...bytes));
}

/** Enter becomes ↵, and other control characters such as ^C. */
export function visible(data: Data): string {
  const picture = (control: string): string =>
    "\r\n".includes(control) ? "↵" : `^${String.fromCharCode((control.charCodeAt(0) ^ 64) & 127)}`;
  return new TextDecoder().decode(bytesOf(data)).replace(/\r\n|\p{Cc}/gu, picture);
}

/** A claimed name is shown beside the principal, since nothing vouches for it. */
export function who({ principal, claim }: Origin): string {
  return claim ? `${principal} (${claim})` : (principal ?? "");
}

export function describe(event: LogEvent): string {
  switch (event.kind) {
    case "rx":
    case "tx":
      return visible(event);
    case "write":
      return [event.tool, event.phase, event.code, event.payload && visible(event.payload)].join(" ");
    case "expect":
      return [event.phase, ...(event.patterns ?? [])].join(" ");
    case "state":
      return event.problem ? `${event.status}: ${event.problem}` : event.status;
    case "marker":
      return event.label;
    case "incident":
      return `${event.incident}: ${event.line}`;
    case "call":
      return `${event.tool} ${event.code ?? "ok"} ${JSON.stringify(event.arguments)}`;
    case "error":
      return event.message;
    case "gap":
      return event.cause === "crash" ? "Gap: the broker crashed" : "Gap: the disk was full or stalled";
    case "checkpoint":
      return "Signed";
    case "pruned":
      return `${event.segments.length} segments of ${event.device}`;
  }
}

/** Whether it is news about a device, and no part of a call or of the byte stream. */
export function isNote(event: LogEvent): boolean {
  return ["state", "marker", "incident", "error", "gap"].includes(event.kind);
}

const CLOCK = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });

export function clock(time: string | number): string {
  return CLOCK.format(new Date(time));
}

export function preciseClock(time: string | number): string {
  return `${clock(time)}.${String(new Date(time).getMilliseconds()).padStart(3, "0")}`;
}
