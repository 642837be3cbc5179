"""A real Prometheus, with the project's scrape config, dashboards and alert rules."""

import json
import re
import subprocess
import urllib.parse

import yaml
from harness import HTTP, PROJECT, Demo, free_port, is_listening, until

VARIABLES = {"$instance": ".*", "$device": ".*", "$tool": ".*", "$__rate_interval": "1m", "$__range": "1h"}


def queries():
    for path in (PROJECT / "dashboards/grafana").glob("*.json"):
        dashboard = json.loads(path.read_text())
        declared = {f"${variable['name']}" for variable in dashboard["templating"]["list"]}
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            assert set(re.findall(r"\$[a-z]+", target["expr"])) <= declared, target
            yield re.sub(r"\$\w+", lambda name: VARIABLES[name.group()], target["expr"])


def traffic(demo):
    lease = demo.data("lease_acquire", devices=["board-1"])["lease"]
    demo.data("serial_run", port="board-1", command="uname -a", lease=lease)
    demo.data("lease_release", lease=lease)
    demo.data("de_screenshot")
    demo.error("timeout", "serial_expect", port="board-2", pattern="never", timeout_ms=1)


def test_the_rules_pass_their_cases_and_the_scrape_config_is_valid():
    subprocess.run(["promtool", "test", "rules", PROJECT / "dashboards/alerts.test.yml"], check=True)
    subprocess.run(["promtool", "check", "config", PROJECT / "config/prometheus.yml"], check=True)


def test_every_query_of_every_panel_has_data(lab):
    demo, port = Demo(lab), free_port()
    config = yaml.safe_load((PROJECT / "config/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "250ms"
    config["rule_files"] = [str(PROJECT / "config" / path) for path in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [demo.url.removeprefix("http://")]
    (lab.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address=127.0.0.1:{port}"]
    lab.spawn("prometheus", *options, cwd=lab.folder, stderr=subprocess.DEVNULL)
    until("Prometheus listens", lambda: is_listening(port))
    demo.data("serial_reach", port="board-1")

    def has_data(query):
        url = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with HTTP.open(url) as response:
            return any(series["value"][1] != "NaN" for series in json.load(response)["data"]["result"])

    empty = set(queries())
    assert len(empty) > 40

    def all_have_data():
        traffic(demo)
        empty.difference_update(list(filter(has_data, empty)))
        return not empty

    try:
        until("every query has data", all_have_data)
    finally:
        print(*empty, sep="\n")
    page = demo.get("metrics")
    lint = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, text=True, check=False)
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")
    for name in re.findall(r"dutbroker_\w+", (PROJECT / "dashboards/alerts.yml").read_text()):
        assert re.search(rf"^{name}[ {{]", page, re.M), f"an alert uses {name}, which has no series"
