import type { JSX } from "preact";
import { call } from "../broker/socket";
import type { Held } from "../broker/types";
import { on } from "../state/farm";
import { Action } from "./parts";

export function Approval({ held, host }: { held: Held; host: string }): JSX.Element {
  const answer = (deny: boolean): Promise<unknown> => call("approve", { id: held.id, deny, ...on(host) });
  return (
    <div class="approval">
      <p>
        <strong>{held.principal}</strong> wants <code>{held.tool}</code> on {held.device}
      </p>
      <pre>{held.text}</pre>
      <div class="row">
        <Action primary run={() => answer(false)}>
          Approve
        </Action>
        <Action run={() => answer(true)}>Deny</Action>
      </div>
    </div>
  );
}
