// Calls over the one WebSocket. It reconnects by itself, and never sends a call twice.
import { effect, signal } from "@preact/signals";
import { checkSession, pass, session } from "./session";

/** The broker sends something every 5 s. */
const SILENCE_MS = 15_000;
const RETRY_MS = 1000;

export class CallError extends Error {
  constructor(
    message: string,
    readonly code: string,
  ) {
    super(message);
  }
}

interface Pending {
  resolve(data: never): void;
  reject(error: CallError): void;
  update?(update: never): unknown;
}

export const online = signal(false);
const pending = new Map<number, Pending>();
let socket: WebSocket | undefined;
let lastId = 0;

function say(message: object): void {
  if (online.peek()) socket?.send(JSON.stringify(message));
}

async function receive(text: string): Promise<void> {
  const { id, update, ok, data, error } = JSON.parse(text);
  const call = pending.get(id);
  if (call && update) {
    // The next update comes only once this one has been dealt with, so a slow tab piles nothing up.
    await call.update?.(update as never);
    say({ id, ack: true });
  } else if (call) {
    pending.delete(id);
    if (ok) call.resolve(data as never);
    else call.reject(new CallError(error.message, error.code));
  }
}

function connect(): void {
  const url = new URL("api/socket", location.href.replace(/^http/, "ws"));
  const own = new WebSocket(url, ["dutbroker", pass()]);
  let watchdog = setTimeout(lost, SILENCE_MS);
  function lost(): void {
    clearTimeout(watchdog);
    own.onopen = own.onclose = own.onmessage = null;
    own.close();
    [socket, online.value] = [undefined, false];
    const error = new CallError("The connection was lost. What was under way may or may not have happened.", "lost");
    for (const call of pending.values()) call.reject(error);
    pending.clear();
    setTimeout(() => checkSession().then(keepConnected), RETRY_MS);
  }
  socket = own;
  own.onclose = lost;
  own.onopen = () => {
    online.value = true;
  };
  own.onmessage = (message) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(lost, SILENCE_MS);
    receive(message.data);
  };
}

function keepConnected(): void {
  if (session.value === "in" && !socket) connect();
}
effect(keepConnected);

function start<T>(tool: string, args: object, update?: Pending["update"]): [id: number, answer: Promise<T>] {
  const id = ++lastId;
  const answer = new Promise<T>((resolve, reject) => {
    if (!online.peek()) return reject(new CallError("The broker cannot be reached, so nothing was sent.", "lost"));
    pending.set(id, { resolve, reject, update });
    say({ id, tool, arguments: args });
  });
  return [id, answer];
}

export function call<T>(tool: string, args: object = {}): Promise<T> {
  return start<T>(tool, args)[1];
}

export interface Watcher<T> {
  /** Is asked each time that the stream begins. */
  args(): object;
  update(update: T): unknown;
  failed?(error: CallError): void;
}

/** Keeps a stream going until the returned function is called. */
export function watch<T>(tool: string, watcher: Watcher<T>): () => void {
  let [current, timer, stopped] = [0, 0, false];
  function begin(): void {
    const [id, answer] = start(tool, watcher.args(), (update) => stopped || watcher.update(update));
    const again = (ms: number): void => {
      if (!stopped) timer = setTimeout(begin, ms);
    };
    current = id;
    answer.then(
      () => again(50),
      (error) => {
        if (!stopped) watcher.failed?.(error);
        again(online.peek() ? RETRY_MS : 100);
      },
    );
  }
  begin();
  return () => {
    stopped = true;
    clearTimeout(timer);
    say({ id: current, cancel: true });
  };
}
