import { useSignal } from "@preact/signals";
import type { JSX } from "preact";
import { useEffect } from "preact/hooks";
import { call } from "../broker/socket";
import { on, own } from "../state/farm";
import { complain } from "../state/notices";
import { Action } from "./parts";

interface Report {
  time: string;
  intact: boolean;
  records?: number;
  faults?: string[];
  notes?: string[];
}

function verdict({ intact, records, time }: Report): string {
  const count = records === undefined ? "" : `, ${records.toLocaleString()} records`;
  return `${intact ? "Intact" : "NOT INTACT"} at ${new Date(time).toLocaleString()}${count}`;
}

export function Verification({ host }: { host?: string }): JSX.Element {
  const [last, isBusy] = [useSignal<Report | null>(null), useSignal(false)];
  async function ask(tool: string): Promise<void> {
    isBusy.value = true;
    const answer = call<{ report: Report | null }>(tool, on(host)).finally(() => (isBusy.value = false));
    last.value = (await answer).report;
  }
  useEffect(() => void ask("audit_status").catch(complain), [host]);
  const report = last.value;
  const findings = [...(report?.faults ?? []), ...(report?.notes ?? [])];
  return (
    <section class="panel" aria-label="Verification">
      <div class="row">
        <strong class={report ? (report.intact ? "grow good" : "grow bad") : "grow muted"}>
          {isBusy.value ? "Verifying…" : report ? verdict(report) : "Not verified since the broker started"}
        </strong>
        {own.value?.role === "admin" && <Action run={() => ask("audit_verify")}>Verify now</Action>}
      </div>
      {findings.length > 0 && (
        <details open={!report?.intact}>
          <summary class="muted">
            {report?.faults?.length} faults, {report?.notes?.length} notes
          </summary>
          <pre>{findings.join("\n")}</pre>
        </details>
      )}
    </section>
  );
}
