// What the broker sends. docs/audit.md describes events, and docs/tools.md the calls.

export type Labels = Record<string, string>;

export interface Origin {
  actor?: "model" | "user" | "task" | "system";
  principal?: string;
  claim?: string;
  call_id?: string;
}

export interface Data {
  text?: string;
  data_base64?: string;
}

type Body =
  | ({ kind: "rx"; arrivals?: [offset: number, ms: number][] } & Data)
  | ({ kind: "tx" } & Data)
  | { kind: "write"; tool: string; phase: string; effect: string; payload?: Data; code?: string }
  | { kind: "expect"; phase: string; patterns?: string[] }
  | { kind: "state"; status: string; problem?: string }
  | { kind: "marker"; label: string }
  | { kind: "incident"; incident: string; fatal: boolean; line: string }
  | { kind: "call"; tool: string; via: string; ok: boolean; code?: string; arguments: object; duration_us: number }
  | { kind: "error"; code: string; message: string }
  | { kind: "gap"; from: number; to: number; cause: string }
  | { kind: "checkpoint" }
  | { kind: "pruned"; device: string; segments: string[] };

export type LogEvent = Body & Origin & { seq: number; time: string };

export interface Held {
  id: string;
  device: string;
  principal: string;
  tool: string;
  text: string;
}

export interface Summary {
  name: string;
  kind: "uart" | "phone" | "board";
  host: string;
  status: string;
  state: string;
  board?: string;
  labels: Labels;
  lease?: { holder: string; claim?: string; expires_at: string };
  last_incident?: { kind: string; fatal: boolean; line: string; time: string };
  problem?: string;
  calls: (Origin & { tool: string; since: string })[];
  viewers: number;
  line?: string;
  received?: number;
  held?: Held[];
}

export interface Port {
  name: string;
  path: string;
  usb?: { product?: string; manufacturer?: string } | null;
}

export interface Facts {
  host: string;
  /** The other hosts of the cluster. */
  hosts?: string[] | null;
  version: string;
  principal: string;
  role: "viewer" | "operator" | "admin";
  /** Why nothing may be changed. */
  read_only: string | null;
  ports: Port[];
  held: Held[];
}

export interface Seen {
  events: LogEvent[];
  cursor: number;
  history_until: number;
  gap: boolean;
  summary?: Summary;
}
