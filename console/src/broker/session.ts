// Signing in. The page keeps a pass, never a token.
import { signal } from "@preact/signals";

const PASS = "dutbroker.pass";

export const session = signal<"unknown" | "in" | "out">("unknown");

export function pass(): string {
  return localStorage.getItem(PASS) ?? "none";
}

export function get(path: string): Promise<Response> {
  return fetch(path, { headers: { authorization: `Bearer ${pass()}` } });
}

export async function signIn(proof: { code: string } | { token: string }): Promise<void> {
  const answer = await (await fetch("api/sign-in", { method: "POST", body: JSON.stringify(proof) })).json();
  if (!answer.ok) throw new Error(answer.error.message);
  localStorage.setItem(PASS, answer.data.pass);
  session.value = "in";
}

export function signOut(): void {
  localStorage.removeItem(PASS);
  location.reload();
}

/** A broker that does not answer leaves the session as it is. */
export async function checkSession(): Promise<void> {
  const response = await get("api/whoami").catch(() => undefined);
  if (response?.ok) session.value = "in";
  else if (response?.status === 401 || session.value === "unknown") session.value = "out";
}

/** Takes the code of a link out of the address bar and the history, and uses it. */
export async function followLink(): Promise<void> {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", location.pathname);
  await signIn({ code });
}
