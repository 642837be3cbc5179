// Writes the dashboards in ../grafana.
import { writeFileSync } from "node:fs";
import { board, figure, graph, timeline, variable } from "./parts";

const HOST = 'instance=~"$instance"';
const DEVICE = `${HOST}, device=~"$device"`;

function series(name: string, ...matchers: string[]): string {
  return `dutbroker_${name}{${matchers.join(", ")}}`;
}

function rate(name: string, ...matchers: string[]): string {
  return `rate(${series(name, ...matchers)}[$__rate_interval])`;
}

/** Within the dashboard's time range. */
function total(name: string, ...matchers: string[]): string {
  return `round(sum(increase(${series(name, ...matchers)}[$__range])))`;
}

function by(label: string, name: string, ...matchers: string[]): Record<string, string> {
  return { [`{{${label}}}`]: `sum by (${label}) (increase(${series(name, ...matchers)}[$__rate_interval]))` };
}

function top(expression: string): Record<string, string> {
  return { "{{device}}": `topk(10, ${expression})` };
}

function latency(quantile: number): Record<string, string> {
  const buckets = `sum by (le, tool) (${rate("call_duration_seconds_bucket", HOST, 'tool=~"$tool"')})`;
  return { "{{tool}}": `histogram_quantile(${quantile}, ${buckets})` };
}

const traffic = {
  received: `sum(${rate("received_bytes_total", DEVICE)})`,
  sent: `sum(${rate("sent_bytes_total", DEVICE)})`,
};

const farm = board("farm", "farm")
  .withVariable(variable("device", series("device_up", HOST), true))
  .withPanel(figure("Devices", `count(${series("device_up", DEVICE)})`))
  .withPanel(figure("Not connected", `sum(1 - ${series("device_up", DEVICE)})`, "short", true))
  .withPanel(figure("Leased", `sum(${series("device_leased", DEVICE)})`))
  .withPanel(figure("Crashes", total("crashes_total", DEVICE), "short", true))
  .withPanel(figure("Ambiguous writes", total("writes_total", DEVICE, 'outcome="ambiguous"'), "short", true))
  .withPanel(figure("Logs failing", `sum(${series("audit_failing", HOST)})`, "short", true))
  .withPanel(graph("States", "short", { "{{state}}": `sum by (state) (${series("device_state", DEVICE)})` }))
  .withPanel(graph("Incidents", "short", by("kind", "incidents_total", DEVICE)))
  .withPanel(graph("Traffic", "Bps", traffic))
  .withPanel(graph("Busiest devices", "Bps", top(rate("received_bytes_total", DEVICE))))
  .withPanel(graph("Most reconnects in an hour", "short", top(`increase(${series("reconnects_total", DEVICE)}[1h])`)))
  .withPanel(graph("Slowest boots", "s", top(series("boot_duration_seconds", DEVICE))))
  .withPanel(graph("Share leased", "percentunit", { leased: `avg(${series("device_leased", DEVICE)})` }))
  .withPanel(
    graph("Lowest batteries", "percentunit", { "{{device}}": `bottomk(10, ${series("phone_battery_ratio", DEVICE)})` }),
  )
  .withPanel(graph("Warmest phones", "celsius", top(series("phone_temperature_celsius", DEVICE))));

const device = board("device", "one device")
  .withVariable(variable("device", series("device_up", HOST), false))
  .withPanel(figure("Connected", series("device_up", DEVICE), "bool_yes_no"))
  .withPanel(figure("Leased", series("device_leased", DEVICE), "bool_yes_no"))
  .withPanel(figure("Silent for", `time() - ${series("last_received_timestamp_seconds", DEVICE)}`, "s"))
  .withPanel(figure("Boots", total("boots_total", DEVICE)))
  .withPanel(figure("Last boot took", series("boot_duration_seconds", DEVICE), "s"))
  .withPanel(figure("Crashes", total("crashes_total", DEVICE), "short", true))
  .withPanel(timeline("State", "{{state}}", `sum by (state) (${series("device_state", DEVICE)})`))
  .withPanel(graph("Traffic", "Bps", traffic))
  .withPanel(graph("Writes", "short", by("outcome", "writes_total", DEVICE)))
  .withPanel(graph("Waits", "short", by("outcome", "waits_total", DEVICE)))
  .withPanel(graph("Incidents", "short", by("kind", "incidents_total", DEVICE)))
  .withPanel(graph("Write queue", "short", { writes: series("write_queue_depth", DEVICE) }))
  // Only some drivers count line errors, so they share a query with what every device has.
  .withPanel(
    graph("Link faults", "short", {
      "{{kind}}": `increase(${series("line_errors_total", DEVICE)}[$__rate_interval]) or label_replace(increase(${series("reconnects_total", DEVICE)}[$__rate_interval]), "kind", "reconnects", "", "")`,
    }),
  )
  .withPanel(graph("Phone battery", "percentunit", { charge: series("phone_battery_ratio", DEVICE) }))
  .withPanel(graph("Phone temperature", "celsius", { battery: series("phone_temperature_celsius", DEVICE) }))
  .withPanel(
    graph("Time for a capture", "s", {
      mean: `${rate("phone_capture_seconds_total", DEVICE)} / ${rate("phone_captures_total", DEVICE)}`,
    }),
  );

const agents = board("agents", "agents and audit")
  .withVariable(variable("tool", series("calls_total", HOST), true))
  .withPanel(figure("Calls", total("calls_total", HOST, 'tool=~"$tool"')))
  .withPanel(figure("Refused strangers", total("calls_total", HOST, 'code="unauthorized"'), "short", true))
  .withPanel(figure("Queued for a lease", `sum(${series("lease_requests_waiting", HOST)})`))
  .withPanel(figure("Audit gaps", total("audit_gaps_total", HOST), "short", true))
  .withPanel(figure("Actor restarts", total("actor_restarts_total", HOST), "short", true))
  .withPanel(figure("Least free disk", `min(${series("audit_disk_free_bytes", HOST)})`, "bytes"))
  .withPanel(graph("Calls", "reqps", { "{{tool}}": `sum by (tool) (${rate("calls_total", HOST, 'tool=~"$tool"')})` }))
  .withPanel(graph("Errors", "short", by("code", "calls_total", HOST, 'tool=~"$tool"', 'code!="ok"')))
  .withPanel(graph("Time of a call, 95th percentile", "s", latency(0.95)))
  .withPanel(
    graph("Mean wait for a lease", "s", {
      wait: `sum(${rate("lease_wait_seconds_total", HOST)}) / sum(${rate("leases_total", HOST)})`,
    }),
  )
  .withPanel(graph("Audit lag", "s", { "{{instance}}": `max by (instance) (${series("audit_lag_seconds", HOST)})` }))
  .withPanel(graph("Audit written", "Bps", { "{{instance}}": rate("audit_written_bytes_total", HOST) }))
  .withPanel(graph("Broker CPU", "percentunit", { "{{instance}}": rate("process_cpu_seconds_total", HOST) }))
  .withPanel(graph("Broker memory", "bytes", { "{{instance}}": series("process_resident_memory_bytes", HOST) }))
  .withPanel(graph("Open files", "short", { "{{instance}}": series("process_open_fds", HOST) }));

for (const [name, dashboard] of Object.entries({ farm, device, agents })) {
  writeFileSync(new URL(`../grafana/${name}.json`, import.meta.url), `${JSON.stringify(dashboard.build(), null, 2)}\n`);
}
