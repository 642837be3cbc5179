"""Two real Linux boards behind HTTP power switches run a task, and one of them panics."""

import asyncio
import json
import queue
import threading
import xml.etree.ElementTree as xml
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import LOGIN, Broker, Pty, linux

from mcp import Client, StdioServerParameters

TASK = """
[[task]]
name = "smoke"
labels = { kind = "board" }
run_by = ["owner"]
steps = [
  { tool = "serial_reach", arguments = { reset = true, timeout_ms = 240000 } },
  { tool = "serial_run", arguments = { command = "uname -s" } },
]
"""


def switches_and_webhook(lab, machines, news):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, name, state = self.path.split("/")
            for command in ["system_reset", "cont"] if state == "on" else ["stop"]:
                machines[name].command(command)
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            news.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    server = lab.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    lab.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def test_two_boards_run_a_task_and_a_panic_shows_everywhere(lab):
    machines, news = {name: linux(lab) for name in "ab"}, queue.Queue()
    url = switches_and_webhook(lab, machines, news)
    config = f'{TASK}[[webhook]]\nurl = "{url}"\n'
    for name, machine in machines.items():
        config += f'{machine.entry(f"tty-{name}")}{LOGIN}[[board]]\nname = "{name}"\nuarts = ["tty-{name}"]\n'
        config += f'power.on.url = "{url}/{name}/on"\npower.off.url = "{url}/{name}/off"\n'
    broker = Broker(lab, config)
    broker.await_connected()
    run = broker.data("de_run_task", name="smoke", wait_s=280)
    assert run["state"] == "passed", run
    assert [(result["devices"], result["steps"][1]["output"]) for result in run["results"]] == [(["a", "b"], "Linux\n")]
    report = xml.fromstring(broker.data("de_get_task_state", name="smoke", junit=True)["junit"])
    assert (report.get("tests"), report.get("failures"), news.get(timeout=60)["state"]) == ("2", "0", "passed")
    broker.error("device_crashed", "serial_run", port="tty-b", command="echo c > /proc/sysrq-trigger")
    ports = broker.data("farm_status", labels={"kind": "uart"})["devices"]
    assert [port.get("last_incident", {}).get("kind") for port in ports] == [None, "kernel_panic"]
    assert any(
        entry["text"].startswith("kernel_panic") for entry in broker.data("board_timeline", board="b")["entries"]
    )
    assert news.get(timeout=60)["device"] == "tty-b"
    first = broker.data("board_boots", board="b")["boots"][0]
    assert first["outcome"] == "ok" and first["stages_ms"]["login"] > first["stages_ms"]["kernel"]
    broker.stop_and_verify()


def test_the_official_client_is_told_of_new_output(lab):
    line = Pty(lab)
    broker, uri = Broker(lab, line.entry()), "dutbroker://dut/output"
    broker.await_connected()

    async def listen():
        server = StdioServerParameters(command=broker.argv[0], args=[*broker.argv[1:], "mcp"])
        async with Client(server) as client, client.listen(resource_subscriptions=[uri]) as notices:
            line.print(b"news\n")
            assert (await asyncio.wait_for(anext(aiter(notices)), 60)).uri == uri
            assert (await client.read_resource(uri)).contents[0].text == "news\n"

    asyncio.run(listen())
