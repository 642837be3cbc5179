// A terminal that shows a port's events. It tells what a person types from what xterm.js answers by itself.
import { signal } from "@preact/signals";
import { FitAddon } from "@xterm/addon-fit";
import { SearchAddon } from "@xterm/addon-search";
import { Terminal } from "@xterm/xterm";
import { bytesOf, describe, isNote } from "../broker/events";
import type { LogEvent, Seen } from "../broker/types";
import { Echo } from "./echo";
import type { Keyboard } from "./keyboard";
import { Margin } from "./margin";

const ESCAPE = 0x1b;
/** A pointer or a change of focus must not write to a board that others are using. */
const REPORTS = ["\x1b[I", "\x1b[O", "\x1b[<", "\x1b[M"];
const POINTER_MODES: unknown[] = [9, 1000, 1002, 1003];
/** Ends any escape sequence, and the line. */
const FRESH_LINE = "\x18\r\n";

type Shown = Pick<Seen, "events" | "gap" | "history_until">;

export class Screen {
  readonly terminal = new Terminal({
    scrollback: 10_000,
    fontSize: 13,
    lineHeight: 1.25,
    fontFamily: 'ui-monospace, "Cascadia Mono", Menlo, "DejaVu Sans Mono", monospace',
    minimumContrastRatio: 3,
    altClickMovesCursor: false,
    // A board must not be able to send anyone to a page.
    linkHandler: { activate() {} },
  });
  readonly element = document.createElement("div");
  readonly fit = new FitAddon();
  readonly search = new SearchAddon();
  readonly margin = new Margin(this.terminal);
  /** Counts what may have changed the margin. */
  readonly version = signal(0);
  private readonly echo = new Echo();
  /** What xterm.js wants sent, before it is known whether that is a key or an answer. */
  private output = "";
  /** The number of the last escape character that came live. */
  private query?: number;
  private time = 0;
  private queue: Promise<void> = Promise.resolve();

  /** Without a keyboard it only shows. */
  constructor(private readonly keyboard?: Keyboard) {
    const { terminal } = this;
    terminal.loadAddon(this.fit);
    terminal.loadAddon(this.search);
    terminal.onData((text) => this.collect(text));
    terminal.parser.registerCsiHandler({ prefix: "?", final: "h" }, (modes) =>
      modes.every((mode) => POINTER_MODES.includes(mode)),
    );
    // On the alternate screen, the wheel would send arrow keys.
    terminal.attachCustomWheelEventHandler(() => terminal.buffer.active.type === "normal");
    terminal.onLineFeed(() => this.lineEnded());
    terminal.onRender(() => this.version.value++);
  }

  /** An answer is made while bytes are parsed, and is taken as they are done. What is left after that was typed. */
  private collect(text: string): void {
    if (!REPORTS.some((report) => text.startsWith(report))) this.output += text;
    queueMicrotask(() => this.output && this.keyboard?.type(this.takeOutput()));
  }

  private takeOutput(): string {
    const output = this.output;
    this.output = "";
    return output;
  }

  /** The text of the line that has the row `offset` from the cursor, and the offset of its first row. */
  private lineAt(offset: number, columns?: number): [string, number] {
    const buffer = this.terminal.buffer.active;
    const row = (at: number) => buffer.getLine(buffer.baseY + buffer.cursorY + at);
    let [text, first] = [row(offset)?.translateToString(false, 0, columns) ?? "", offset];
    while (row(first)?.isWrapped && offset - first < 64) text = row(--first)?.translateToString() + text;
    return [text, first];
  }

  private lineEnded(): void {
    this.margin.lineEnded();
    this.echo.lineEnded();
    if (!this.echo.isAwaited) return;
    const [line, first] = this.lineAt(-1);
    const author = this.echo.authorOf(line, this.time);
    if (author) this.margin.mark({ author }, first);
  }

  /** Runs `step` once all that was written before it has been parsed. */
  private next(step: () => void): void {
    this.terminal.write("", step);
  }

  private parse(bytes: Uint8Array, seq: number | undefined): void {
    this.terminal.write(bytes, () => {
      if (seq === undefined || bytes[0] === ESCAPE) this.query = seq;
      const answer = this.takeOutput();
      if (answer && this.query !== undefined) this.keyboard?.answer(this.query, answer);
    });
  }

  private receive(event: LogEvent & { kind: "rx" }, historyUntil: number): void {
    const [bytes, began] = [bytesOf(event), Date.parse(event.time)];
    const arrivals = [[0, 0] as const, ...(event.arrivals ?? [])];
    for (const [index, [offset, ms]] of arrivals.entries()) {
      const piece = bytes.subarray(offset, arrivals[index + 1]?.[0]);
      this.next(() => {
        this.time = began + ms;
        this.margin.stamp(this.time);
      });
      // Each escape sequence goes by itself, so that an answer is known by the number of its query.
      for (let [start, end] = [0, 0]; start < piece.length; start = end) {
        const isLive = event.seq + bytes.length - 1 > historyUntil;
        const following = isLive ? piece.indexOf(ESCAPE, start + 1) : -1;
        const seq = event.seq + offset + start;
        end = following < 0 ? piece.length : following;
        this.parse(piece.subarray(start, end), seq > historyUntil ? seq : undefined);
      }
    }
  }

  private note(text: string, kind: string): void {
    this.next(() => {
      this.margin.mark({ note: { text, kind } });
      this.version.value++;
    });
  }

  showGap(text = "Gap: some output is not shown here"): void {
    this.terminal.write(FRESH_LINE);
    this.note(text, "gap");
    this.terminal.write(FRESH_LINE);
  }

  private parsed(): Promise<void> {
    return new Promise((resolve) => this.next(resolve));
  }

  /** A program that dies never leaves the alternate screen, which has no scrollback. What is on it is kept. */
  private async leaveFullScreen(): Promise<void> {
    await this.parsed();
    const { buffer, rows } = this.terminal;
    if (buffer.active.type === "normal") return;
    const lines = Array.from({ length: rows }, (_, row) => buffer.active.getLine(row)?.translateToString(true));
    this.terminal.write(`\x1b[?1049l\x1b[!p\r\n${lines.join("\r\n").trim()}\r\n`);
  }

  /** Resolves once all of it is on the screen. */
  show(seen: Shown): Promise<void> {
    this.queue = this.queue.then(() => this.write(seen));
    return this.queue.then(() => this.parsed());
  }

  private async write({ events, gap, history_until }: Shown): Promise<void> {
    if (gap) this.showGap();
    for (const event of events) {
      if (event.kind === "incident" && (event.fatal || event.incident.includes("boot"))) await this.leaveFullScreen();
      if (event.kind === "rx") this.receive(event, history_until);
      else if (event.kind === "gap") this.showGap(describe(event));
      else if (isNote(event)) this.note(describe(event), event.kind);
      else if (event.kind === "tx") {
        const text = new TextDecoder().decode(bytesOf(event));
        const prompt = (): string => this.lineAt(0, this.terminal.buffer.active.cursorX)[0];
        this.next(() => this.echo.sent(text, event, prompt(), Date.parse(event.time)));
      }
    }
  }
}
