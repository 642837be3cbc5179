// What is known about the terminal's lines. None of it is in the byte stream.
import type { IMarker, Terminal } from "@xterm/xterm";
import type { Origin } from "../broker/types";

/** Each costs a little whenever the terminal scrolls. */
const MOST_MARKS = 3000;

export interface Note {
  text: string;
  kind: string;
}

export interface Mark {
  time?: number;
  author?: Origin;
  note?: Note;
}

export interface Row {
  source?: "B" | "U" | "M" | "S";
  time?: number;
  author?: Origin;
  notes: Note[];
}

export class Margin {
  private marks: [IMarker, Mark][] = [];

  constructor(private readonly terminal: Terminal) {}

  /** `offset` counts lines from the cursor's. */
  mark(mark: Mark, offset = 0): void {
    const marker = this.terminal.buffer.active.type === "normal" && this.terminal.registerMarker(offset);
    if (marker) this.marks.push([marker, mark]);
    if (this.marks.length > MOST_MARKS) for (const [old] of this.marks.splice(0, MOST_MARKS / 10)) old.dispose();
  }

  /** A line's time is that of its first byte. */
  stamp(time: number): void {
    const { baseY, cursorY, cursorX } = this.terminal.buffer.active;
    const last = this.marks.findLast(([, mark]) => mark.time);
    if (cursorX > 0) this.pendingTime = time;
    else if (last?.[0].line === baseY + cursorY) last[1].time = time;
    else this.mark({ time });
  }

  /** That of bytes which began within a line, and so is that of the next. */
  private pendingTime?: number;

  lineEnded(): void {
    if (this.pendingTime) this.mark({ time: this.pendingTime });
    this.pendingTime = undefined;
  }

  /** One for each row on the screen. */
  rows(): Row[] {
    const buffer = this.terminal.buffer.active;
    const [top, cursor] = [buffer.viewportY, buffer.baseY + buffer.cursorY];
    const rows = Array.from({ length: buffer.type === "normal" ? this.terminal.rows : 0 }, (): Row => ({ notes: [] }));
    let time: number | undefined;
    for (const [{ line }, mark] of this.marks) {
      const row = rows[line - top];
      if (line < top) time = mark.time ?? time;
      if (!row) continue;
      [row.time, row.author] = [mark.time ?? row.time, mark.author ?? row.author];
      if (mark.note) row.notes.push(mark.note);
    }
    for (const [index, row] of rows.entries()) {
      const isFinished = top + index < cursor && !buffer.getLine(top + index)?.isWrapped;
      time = row.time ?? time;
      row.time = isFinished ? time : undefined;
      if (row.author) row.source = row.author.actor === "user" ? "U" : row.author.actor === "model" ? "M" : "S";
      else if (row.notes.length > 0) row.source = "S";
      else if (isFinished) row.source = "B";
    }
    return rows;
  }
}
