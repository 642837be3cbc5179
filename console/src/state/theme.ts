import { computed, effect, signal } from "@preact/signals";
import { preference } from "./preference";

const query = matchMedia("(prefers-color-scheme: dark)");
const systemIsDark = signal(query.matches);
query.onchange = () => {
  systemIsDark.value = query.matches;
};

const chosen = preference<"light" | "dark" | null>("theme", null);
export const theme = computed(() => chosen.value ?? (systemIsDark.value ? "dark" : "light"));
effect(() => document.documentElement.setAttribute("data-theme", theme.value));

export function switchTheme(): void {
  chosen.value = theme.value === "dark" ? "light" : "dark";
}
