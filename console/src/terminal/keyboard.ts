// Sends what is typed, in order and once. The rest of a line that has lost a key is dropped: it may mean anything.
import { base64 } from "../broker/events";
import { type Device, mayWrite } from "../state/farm";
import { change } from "../state/leases";
import { complain } from "../state/notices";
import { preference } from "../state/preference";

const INTERRUPT = "\x03";
const LARGEST_WRITE = 16 << 10;
const MOST_WAITING = 1 << 20;

export const ENDINGS = { CR: "\r", LF: "\n", CRLF: "\r\n" };
export const enter = preference<keyof typeof ENDINGS>("enter", "CR");

export class Keyboard {
  private waiting: number[] = [];
  private isSending = false;
  private isSpoiled = false;

  constructor(private readonly device: Device) {}

  type(typed: string): void {
    let text = typed;
    if (this.isSpoiled) {
      this.isSpoiled = !typed.endsWith("\r") && typed !== INTERRUPT;
      text = typed === INTERRUPT ? typed : "";
    }
    const bytes = new TextEncoder().encode(text.replaceAll("\r", ENDINGS[enter.value]));
    if (this.waiting.length + bytes.length > MOST_WAITING) {
      this.spoil(bytes, "That is over 1 MiB, so none of it was sent. Use serial_transfer for files.");
    } else if (mayWrite(this.device.host)) {
      this.waiting = this.waiting.concat([...bytes]);
      this.send();
    } else this.spoil(bytes, "This device cannot be changed now.");
  }

  private spoil(lost: Uint8Array, cause: string): void {
    const last = this.waiting.at(-1) ?? lost.at(-1);
    this.isSpoiled ||= last !== undefined && !`\r\n${INTERRUPT}`.includes(String.fromCharCode(last));
    this.waiting = [];
    complain(new Error(this.isSpoiled ? `${cause} Keys are ignored until Enter or Ctrl-C.` : cause));
  }

  private async send(): Promise<void> {
    while (!this.isSending && this.waiting.length > 0) {
      const bytes = Uint8Array.from(this.waiting.splice(0, LARGEST_WRITE));
      this.isSending = true;
      await change(this.device, "serial_send", { data_base64: base64(bytes) }).catch((error) =>
        this.spoil(bytes, error.message),
      );
      this.isSending = false;
    }
  }

  /** The broker sends only the first answer to the query at `seq`, so it does not matter if this one is refused. */
  answer(seq: number, text: string): void {
    if (!mayWrite(this.device.host)) return;
    const data_base64 = base64(new TextEncoder().encode(text));
    change(this.device, "serial_answer", { seq, data_base64 }).catch(() => {});
  }
}
