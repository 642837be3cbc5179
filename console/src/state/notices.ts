import { signal } from "@preact/signals";

const SHOWN_MS = 10_000;

export const notices = signal<string[]>([]);

export function dismiss(text: string): void {
  notices.value = notices.value.filter((other) => other !== text);
}

export function complain({ message }: Error): undefined {
  if (notices.value.includes(message)) return;
  notices.value = [...notices.value.slice(-2), message];
  setTimeout(dismiss, SHOWN_MS, message);
}
