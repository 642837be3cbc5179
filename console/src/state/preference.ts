import { effect, type Signal, signal } from "@preact/signals";

/** A signal that outlives the page. */
export function preference<T>(name: string, initial: T, storage: Storage = localStorage): Signal<T> {
  const key = `dutbroker.${name}`;
  const kept = signal<T>(JSON.parse(storage.getItem(key) ?? "null") ?? initial);
  effect(() => storage.setItem(key, JSON.stringify(kept.value)));
  return kept;
}
