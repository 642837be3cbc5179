"""The ways to call a tool. Each returns the answer's JSON."""

import http.client
import itertools
import json
import subprocess
from collections.abc import Callable
from typing import Any

from harness import Broker, Lab

Json = dict[str, Any]
Client = Callable[[str, Json], Json]


class Stdio:
    def __init__(self, lab: Lab, *argv: object, env: dict[str, str] | None = None) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process, self.ids = lab.spawn(*argv, cwd=lab.folder, env=env, **pipes), itertools.count()
        client = {"name": "bench", "version": "1"}
        self.request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
        self.say({"method": "notifications/initialized"})

    def say(self, message: Json) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def request(self, method: str, params: Json) -> Any:
        self.say({"id": (number := next(self.ids)), "method": method, "params": params})
        return next(answer for answer in map(json.loads, self.process.stdout) if answer.get("id") == number)["result"]

    def __call__(self, tool: str, arguments: Json) -> Any:
        result = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        if "structuredContent" in result:
            return result["structuredContent"]
        text = result["content"][0].get("text", "")
        return json.loads(text) if text.startswith("{") else result


def over_http(broker: Broker, as_mcp: bool) -> Client:
    connection = http.client.HTTPConnection(broker.url.removeprefix("http://"))
    kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def call(tool: str, arguments: Json) -> Any:
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        path, body = ("/mcp", message) if as_mcp else (f"/api/tools/{tool}", arguments)
        connection.request(
            "POST", path, json.dumps(body).encode(), {"Authorization": f"Bearer {broker.token}", **kinds}
        )
        answer = json.loads(connection.getresponse().read())
        return answer["result"]["structuredContent"] if as_mcp else answer

    return call


def command_line(broker: Broker) -> Client:
    return lambda tool, arguments: json.loads(broker.run("call", tool, json.dumps(arguments)).stdout)
