"""The official MCP conformance suite and MCP Inspector."""

import json
import os
import re
import subprocess

import pytest
from harness import PROJECT, Broker, Pty

BOTH = "completion-complete tools-list resources-list prompts-list dns-rebinding-protection server-sse-multiple-streams"
SCENARIOS = {
    "2025-11-25": f"{BOTH} server-initialize server-session-lifecycle ping",
    "2026-07-28": f"{BOTH} server-stateless sep-2164-resource-not-found caching http-header-validation",
}


def node(lab, program, *words):
    path = f"{PROJECT}/target/ci/node/bin:{os.environ['PATH']}"
    argv, env = [PROJECT / ".ci/node_modules/.bin" / program, *words], {"PATH": path, "HOME": str(lab.folder)}
    return subprocess.run(argv, cwd=lab.folder, env=env, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("revision", SCENARIOS)
def test_the_scenarios_that_need_no_fixture_tools(lab, revision):
    broker = Broker(lab, Pty(lab).entry(), starts=False)
    config = lab.folder / "config.toml"
    # The suite sends no token.
    config.write_text(f'http.auth = "none"\n{config.read_text()}')
    broker.start(lab, "serve")
    for scenario in SCENARIOS[revision].split():
        options = ["--url", f"{broker.url}/mcp", "--scenario", scenario, "--spec-version", revision]
        report = node(lab, "conformance", "server", *options).stdout
        passed, failed, warned = map(int, re.search(r"Passed: (\d+)/\d+, (\d+) failed, (\d+) warn", report).groups())
        assert passed and (failed, warned) == (report.count("Error: Not testable: server does not list"), 0), report


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_inspector_writes_to_a_board(lab, transport):
    pty = Pty(lab)
    broker = Broker(lab, pty.entry())
    server = {
        "stdio": [broker.argv[0], "mcp", "-e", f"DUTBROKER_CONFIG={broker.argv[2]}"],
        "http": [f"{broker.url}/mcp", "--header", f"Authorization: Bearer {broker.token}"],
    }[transport]
    call = ["--method", "tools/call", "--tool-name", "serial_send", "--tool-arg", "text=hello", "timeout_ms=9000"]
    answer = node(lab, "mcp-inspector", "--cli", *server, *call)
    assert json.loads(answer.stdout)["structuredContent"]["data"]["phase"] == "committed", answer
    assert pty.read(5) == b"hello"
