// The newest bytes each way, exactly.
import type { JSX } from "preact";
import { preciseClock } from "../broker/events";
import type { Chunk, Feed } from "../state/feed";

function dump({ bytes, cut }: Chunk): string {
  const lines = cut > 0 ? [`(${cut} earlier bytes are in the audit)`] : [];
  for (let start = 0; start < bytes.length; start += 16) {
    const row = [...bytes.subarray(start, start + 16)];
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(
      `${row
        .map((byte) => byte.toString(16).padStart(2, "0"))
        .join(" ")
        .padEnd(49)}${text}`,
    );
  }
  return lines.join("\n");
}

export function HexPane({ feed }: { feed: Feed }): JSX.Element {
  feed.version.value;
  return (
    <div class="hex">
      <div>
        {feed.chunks.map((chunk) => (
          <div key={chunk.seq} data-kind={chunk.kind}>
            <time>{preciseClock(chunk.time)}</time> <b>{chunk.kind}</b> <pre>{dump(chunk)}</pre>
          </div>
        ))}
      </div>
    </div>
  );
}
