// Sends what is typed, in order and once. After an error, what was still waiting is dropped.
import { base64 } from "../broker/events";
import { type Device, mayWrite } from "../state/farm";
import { change } from "../state/leases";
import { complain } from "../state/notices";
import { preference } from "../state/preference";

const LARGEST_WRITE = 16 << 10;
const MOST_WAITING = 1 << 20;

export const ENDINGS = { CR: "\r", LF: "\n", CRLF: "\r\n" };
export const enter = preference<keyof typeof ENDINGS>("enter", "CR");

export class Keyboard {
  private waiting: number[] = [];
  private isSending = false;

  constructor(private readonly device: Device) {}

  type(text: string): void {
    this.send(new TextEncoder().encode(text.replaceAll("\r", ENDINGS[enter.value])));
  }

  async send(bytes: Uint8Array): Promise<void> {
    if (!mayWrite(this.device.host)) return;
    if (this.waiting.length + bytes.length > MOST_WAITING) {
      return complain(new Error("That is over 1 MiB, so none of it was sent. Use serial_transfer for files."));
    }
    this.waiting = this.waiting.concat([...bytes]);
    while (!this.isSending && this.waiting.length > 0) {
      this.isSending = true;
      const data_base64 = base64(Uint8Array.from(this.waiting.splice(0, LARGEST_WRITE)));
      await change(this.device, "serial_send", { data_base64 }).catch((error) => {
        this.waiting = [];
        complain(error);
      });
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
