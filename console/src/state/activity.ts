// Folds a device's events into one entry for each call.
import { describe, isNote, visible } from "../broker/events";
import type { LogEvent, Origin } from "../broker/types";

const MOST_ENTRIES = 200;
const LONGEST_DETAIL = 400;
const UNREMARKABLE = ["device_watch", "de_watch", "serial_answer"];

export interface Entry extends Origin {
  key: string;
  time: string;
  title: string;
  detail?: string;
  phase?: string;
  waitingFor?: string[];
  /** "ok", or an error's code. A call that has none is not over. */
  outcome?: string;
  ms?: number;
  isNote?: boolean;
}

function advance(entry: Entry, event: LogEvent): Entry {
  switch (event.kind) {
    case "write": {
      const sent = event.payload ? visible(event.payload).slice(0, LONGEST_DETAIL) : entry.detail;
      const phase = event.effect === "maybe" && event.phase === "failed" ? "ambiguous" : event.phase;
      return { ...entry, title: event.tool, phase, detail: sent };
    }
    case "expect":
      return { ...entry, waitingFor: event.phase === "started" ? event.patterns : undefined };
    case "call": {
      const given = Object.entries(event.arguments).filter(([name]) => !["port", "serial", "lease"].includes(name));
      const detail = entry.detail ?? given.map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" ");
      const ms = event.duration_us / 1000;
      return { ...entry, title: event.tool, detail: detail.slice(0, LONGEST_DETAIL), outcome: event.code ?? "ok", ms };
    }
    default:
      return entry;
  }
}

function isTyping(entry: Entry): boolean {
  return entry.actor === "user" && entry.title === "serial_send" && entry.outcome === "ok";
}

export class Activity {
  private entries = new Map<string, Entry>();

  add(event: LogEvent): void {
    const { actor, principal, claim, call_id, time } = event;
    if (isNote(event)) {
      const key = `${event.seq}`;
      const outcome = event.kind === "incident" || event.kind === "error" ? event.kind : undefined;
      this.entries.set(key, { key, time, title: event.kind, detail: describe(event), outcome, isNote: true });
    } else if (call_id && "tool" in event && UNREMARKABLE.includes(event.tool)) {
      this.entries.delete(call_id);
    } else if (call_id && event.kind !== "tx") {
      const entry = this.entries.get(call_id) ?? { key: call_id, time, title: "", actor, principal, claim, call_id };
      this.entries.set(call_id, advance(entry, event));
      if (event.kind === "call") this.joinTyping(call_id);
    }
    for (const key of this.entries.keys())
      if (this.entries.size > MOST_ENTRIES) this.entries.delete(key);
      else break;
  }

  /** A person's keys are each a call, and make one entry. */
  private joinTyping(key: string): void {
    const [earlier, last] = [...this.entries.values()].slice(-2);
    if (!earlier || last?.key !== key || !isTyping(earlier) || !isTyping(last)) return;
    if (earlier.principal !== last.principal || earlier.detail?.endsWith("↵")) return;
    const detail = `${earlier.detail}${last.detail}`.slice(-LONGEST_DETAIL);
    this.entries.set(earlier.key, { ...earlier, detail, ms: undefined });
    this.entries.delete(key);
  }

  newestFirst(): Entry[] {
    return [...this.entries.values()].reverse();
  }
}
