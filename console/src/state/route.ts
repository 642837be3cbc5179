import { signal } from "@preact/signals";

function read(): string[] {
  return location.hash.split("/").slice(1);
}

/** The view, and the device that it shows. Device names need no escaping. */
export const route = signal(read());
addEventListener("hashchange", () => {
  route.value = read();
});
