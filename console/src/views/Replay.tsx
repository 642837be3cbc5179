// Plays a past stretch of a port in a terminal that has no way to the board.
import { useSignal } from "@preact/signals";
import type { JSX } from "preact";
import { useEffect, useMemo } from "preact/hooks";
import { preciseClock } from "../broker/events";
import type { LogEvent } from "../broker/types";
import { Screen } from "../terminal/screen";
import { Options, Toggle } from "./parts";
import { TerminalPane } from "./TerminalPane";

const LONGEST_PAUSE_MS = 1500;

/** `events` are oldest first. */
export function Replay({ events, isCut }: { events: LogEvent[]; isCut: boolean }): JSX.Element {
  const [position, speed, isPlaying, rewinds] = [useSignal(0), useSignal(1), useSignal(true), useSignal(0)];
  const take = rewinds.value;
  const player = useMemo(() => ({ screen: new Screen(), shown: 0, take }), [take]);
  const [at, playing, rate] = [position.value, isPlaying.value, speed.value];
  useEffect(() => () => player.screen.terminal.dispose(), [player]);
  useEffect(() => {
    const gap = isCut && player.shown === 0 && at > 0;
    player.screen.show({ events: events.slice(player.shown, at), gap, history_until: Infinity });
    player.shown = at;
    const [last, next] = [events[at - 1], events[at]];
    if (!playing || !next) return;
    const pause = last ? Math.min(Date.parse(next.time) - Date.parse(last.time), LONGEST_PAUSE_MS) : 0;
    const timer = setTimeout(() => position.value++, pause / rate);
    return () => clearTimeout(timer);
  }, [player, at, playing, rate, events, isCut, position]);
  function seek(to: number): void {
    if (to < at) rewinds.value++;
    position.value = to;
  }
  const now = events[Math.max(0, at - 1)];
  return (
    <section class="panel replay" aria-label="Replay">
      <div class="row toolbar">
        <Toggle on={playing} set={(on) => (isPlaying.value = on)}>
          Play
        </Toggle>
        <input
          class="grow"
          type="range"
          aria-label="Position"
          max={events.length}
          value={at}
          onInput={(event) => seek(event.currentTarget.valueAsNumber)}
        />
        <time>{now ? preciseClock(now.time) : "Nothing was received then"}</time>
        <select aria-label="Speed" onChange={(event) => (speed.value = Number.parseFloat(event.currentTarget.value))}>
          <Options of={["1×", "4×", "16×"]} />
        </select>
      </div>
      <TerminalPane key={take} screen={player.screen} withTimes />
    </section>
  );
}
