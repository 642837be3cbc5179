// Says who typed a line, but only if the finished line is exactly the prompt and what they sent.
import type { Origin } from "../broker/types";

const MOST_LINES = 64;
const LONGEST_LINE = 4096;
const PATIENCE_MS = 10_000;

interface Typed {
  prompt: string;
  text: string;
  /** Absent if several typed it. */
  origin?: Origin;
  time: number;
}

export class Echo {
  private typing?: Typed;
  private entered: Typed[] = [];

  get isAwaited(): boolean {
    return this.entered.length > 0;
  }

  /** `prompt` is what stands before the cursor. */
  sent(text: string, origin: Origin, prompt: string, time: number): void {
    const { actor, principal, claim } = origin;
    const first = this.typing?.prompt ?? prompt;
    for (const key of text) {
      this.typing ??= { prompt: first, text: "", origin: { actor, principal, claim }, time };
      const line = this.typing;
      if (line.origin?.actor !== actor || line.origin?.principal !== principal) line.origin = undefined;
      if (key === "\r" || key === "\n") {
        if (line.text.trim()) this.entered = [...this.entered.slice(1 - MOST_LINES), { ...line, time }];
        this.typing = undefined;
      } else if (key === "\x03" || key === "\x15") this.typing = undefined;
      else if (key === "\x7f" || key === "\b") line.text = line.text.slice(0, -1);
      else if (line.text.length < LONGEST_LINE) line.text += key;
    }
  }

  /** Each line that was entered accounts for one finished line at most. */
  authorOf(line: string, time: number): Origin | undefined {
    this.entered = this.entered.filter((typed) => time - typed.time < PATIENCE_MS);
    const index = this.entered.findIndex(({ prompt, text }) => (prompt + text).trimEnd() === line.trimEnd());
    return this.entered.splice(0, index + 1).at(-1)?.origin;
  }

  /** Keys that were never entered, such as those that stop a boot, are no part of the next line. */
  lineEnded(): void {
    this.typing = undefined;
  }
}
