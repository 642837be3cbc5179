// A terminal with its gutter.
import { useSignalEffect } from "@preact/signals";
import type { JSX } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { preciseClock, who } from "../broker/events";
import { theme } from "../state/theme";
import { COLOURS } from "../terminal/colours";
import type { Row } from "../terminal/margin";
import type { Screen } from "../terminal/screen";

const SOURCES = { B: "Board", U: "User", M: "Model", S: "System" };

function GutterRow({ row, height, withTimes }: { row: Row; height: number; withTimes: boolean }): JSX.Element {
  const title = row.source && [SOURCES[row.source], row.author && who(row.author)].filter(Boolean).join(": ");
  const note = row.notes.findLast((note) => note.kind !== "state") ?? row.notes.at(-1);
  return (
    <div class="gutter-row" style={{ height: `${height}px` }}>
      {withTimes && <time>{row.time && preciseClock(row.time)}</time>}
      <span class="source" data-source={row.source} title={title}>
        {row.source}
      </span>
      {note && (
        <span class="note" data-kind={note.kind}>
          <span title={row.notes.map(({ text }) => text).join("\n")}>{note.text}</span>
        </span>
      )}
    </div>
  );
}

function Gutter({ screen, withTimes }: { screen: Screen; withTimes: boolean }): JSX.Element {
  screen.version.value;
  const height = (screen.element.querySelector(".xterm-screen")?.clientHeight ?? 0) / screen.terminal.rows;
  return (
    <div class={withTimes ? "gutter timed" : "gutter"}>
      {screen.margin.rows().map((row, index) => (
        <GutterRow key={index} row={row} height={height} withTimes={withTimes} />
      ))}
    </div>
  );
}

export function TerminalPane({ screen, withTimes }: { screen: Screen; withTimes: boolean }): JSX.Element {
  const holder = useRef<HTMLDivElement>(null);
  useSignalEffect(() => {
    screen.terminal.options.theme = COLOURS[theme.value];
  });
  useLayoutEffect(() => {
    holder.current?.append(screen.element);
    if (!screen.terminal.element) screen.terminal.open(screen.element);
    const observer = new ResizeObserver(() => screen.element.clientWidth > 0 && screen.fit.fit());
    observer.observe(screen.element);
    screen.fit.fit();
    return () => {
      observer.disconnect();
      screen.element.remove();
    };
  }, [screen]);
  return (
    <div class="terminal-pane">
      <Gutter screen={screen} withTimes={withTimes} />
      <div class="terminal-holder" ref={holder} />
    </div>
  );
}
