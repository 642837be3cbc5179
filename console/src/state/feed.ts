// One device's live events. A feed that is left keeps its screen and its cursor, and goes on from there.
import { signal } from "@preact/signals";
import { bytesOf } from "../broker/events";
import { online, watch } from "../broker/socket";
import type { Seen, Summary } from "../broker/types";
import { Keyboard } from "../terminal/keyboard";
import { Screen } from "../terminal/screen";
import { Activity } from "./activity";
import type { Device } from "./farm";

const MOST_FEEDS = 12;
const MOST_CHUNKS = 200;
const LONGEST_CHUNK = 2048;
const REDRAW_MS = 100;

export interface Chunk {
  seq: number;
  time: string;
  kind: "rx" | "tx";
  bytes: Uint8Array;
  /** How many bytes before these are not shown. */
  cut: number;
}

export class Feed {
  readonly summary = signal<Summary | undefined>(undefined);
  readonly problem = signal<string | undefined>(undefined);
  /** Counts changes of `activity` and `chunks`, a few times a second at most. */
  readonly version = signal(0);
  readonly activity = new Activity();
  readonly chunks: Chunk[] = [];
  readonly screen?: Screen;
  private cursor?: number;
  private redraw?: number;

  constructor(private readonly device: Device) {
    if (device.kind === "uart") this.screen = new Screen(new Keyboard(device));
  }

  private take(seen: Seen): Promise<void> | undefined {
    [this.cursor, this.problem.value] = [seen.cursor, undefined];
    if (seen.summary) this.summary.value = seen.summary;
    for (const event of seen.events) {
      this.activity.add(event);
      if (event.kind !== "rx" && event.kind !== "tx") continue;
      const [bytes, { seq, time, kind }] = [bytesOf(event), event];
      const cut = Math.max(0, bytes.length - LONGEST_CHUNK);
      this.chunks.push({ seq, time, kind, bytes: bytes.slice(cut), cut });
    }
    this.chunks.splice(0, this.chunks.length - MOST_CHUNKS);
    this.redraw ??= setTimeout(() => {
      this.redraw = undefined;
      this.version.value++;
    }, REDRAW_MS);
    return this.screen?.show(seen);
  }

  follow(): () => void {
    return watch<Seen>("device_watch", {
      args: () => ({ device: this.device.address, after_seq: this.cursor }),
      update: (seen) => this.take(seen),
      failed: (error) => {
        this.problem.value = online.peek() ? error.message : undefined;
        // The cursor is of a log that is no longer there.
        if (error.code !== "invalid_param" || this.cursor === undefined) return;
        this.cursor = undefined;
        this.screen?.showGap();
      },
    });
  }
}

const feeds = new Map<string, Feed>();

export function feedOf(device: Device): Feed {
  const feed = feeds.get(device.address) ?? new Feed(device);
  feeds.delete(device.address);
  feeds.set(device.address, feed);
  for (const [address, oldest] of [...feeds].slice(0, -MOST_FEEDS)) {
    oldest.screen?.terminal.dispose();
    feeds.delete(address);
  }
  return feed;
}
