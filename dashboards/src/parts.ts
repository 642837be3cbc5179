// The kinds of panel and variable that the dashboards are made of.
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as statetimeline from "@grafana/grafana-foundation-sdk/statetimeline";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";

const SOURCE = { type: "prometheus", uid: "$source" };

function query(expression: string, legend: string): prometheus.DataqueryBuilder {
  return new prometheus.DataqueryBuilder().expr(expression).legendFormat(legend).refId(legend);
}

/** With `isBad`, anything above zero is red. */
export function figure(title: string, expression: string, unit = "short", isBad = false): stat.PanelBuilder {
  const steps = [{ value: null, color: isBad ? "green" : "text" }, ...(isBad ? [{ value: 1, color: "red" }] : [])];
  return new stat.PanelBuilder()
    .title(title)
    .datasource(SOURCE)
    .unit(unit)
    .span(4)
    .height(4)
    .graphMode(common.BigValueGraphMode.None)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .thresholds(new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps))
    .withTarget(query(expression, title).instant());
}

/** `series` has an expression for each legend. */
export function graph(title: string, unit: string, series: Record<string, string>): timeseries.PanelBuilder {
  const legend = new common.VizLegendOptionsBuilder()
    .showLegend(true)
    .displayMode(common.LegendDisplayMode.List)
    .placement(common.LegendPlacement.Bottom);
  return new timeseries.PanelBuilder()
    .title(title)
    .datasource(SOURCE)
    .unit(unit)
    .min(0)
    .span(8)
    .height(8)
    .fillOpacity(10)
    .legend(legend)
    .targets(Object.entries(series).map(([name, expression]) => query(expression, name)));
}

export function timeline(title: string, legend: string, expression: string): statetimeline.PanelBuilder {
  return new statetimeline.PanelBuilder()
    .title(title)
    .datasource(SOURCE)
    .span(24)
    .height(6)
    .showValue(common.VisibilityMode.Never)
    .withTarget(query(expression, legend));
}

export function variable(label: string, series: string, isMany: boolean): dashboard.QueryVariableBuilder {
  return new dashboard.QueryVariableBuilder(label)
    .datasource(SOURCE)
    .query(`label_values(${series}, ${label})`)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.NaturalAsc)
    .multi(isMany)
    .includeAll(isMany)
    .allValue(".*");
}

export function board(uid: string, title: string): dashboard.DashboardBuilder {
  return new dashboard.DashboardBuilder(`dutbroker: ${title}`)
    .uid(`dutbroker-${uid}`)
    .tags(["dutbroker"])
    .refresh("30s")
    .time({ from: "now-6h", to: "now" })
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .link(
      new dashboard.DashboardLinkBuilder("dutbroker").type(dashboard.DashboardLinkType.Dashboards).tags(["dutbroker"]),
    )
    .withVariable(new dashboard.DatasourceVariableBuilder("source").type("prometheus"))
    .withVariable(variable("instance", "dutbroker_build_info", true));
}
