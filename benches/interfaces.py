"""The cost of each way in."""

import json
import socket
import statistics
import time
import tomllib
from functools import partial

from browser import open_device, shows, signed_in
from clients import Client, Json, Stdio, command_line, over_http
from gauges import Lines, cpu_percent, memory_mib, spread, timed, times_ms
from harness import Demo, Lab, Pty, until
from load import background, kernel_log, pace, pour, shout_back
from servers import broker_for

from cluster import Nats

BOARD, RAW, PHONE = {"port": "board-1"}, {"port": "raw"}, {"serial": "phone-1"}


def cases(size: int) -> list[tuple[str, Json]]:
    """`size` is 1 for the usual input."""
    text, steps = "word " * 6 * size, [{"tool": "serial_read"}] * 3 * size
    sized: list[tuple[str, Json]] = [
        ("serial_send", RAW | {"text": text * 10}),
        ("serial_read", {"port": "log", "after_seq": 0, "max_bytes": 16384 * size, "max_lines": 9999}),
        ("serial_expect", {"port": "log", "after_seq": 0, "pattern": rf"\[ +{size * 2}\.0+\]"}),
        ("serial_run", BOARD | {"command": f"echo {text}"}),
        ("serial_mark", RAW | {"label": text}),
        ("farm_search", {"pattern": r"retrying \w+ a", "limit": 20 * size}),
        ("farm_run", {"devices": ["board-*"], "steps": steps}),
        ("board_timeline", {"board": "kit", "limit": 150 * size}),
        ("de_type_text", PHONE | {"text": text, "verify": False, "clear_first": False}),
        ("de_set_clipboard", PHONE | {"text": text * 10}),
        ("de_submit_task", {"name": "new", "devices": ["board-*"], "steps": steps}),
    ]
    plain = "serial_list_ports de_list_devices farm_status de_list_tasks"
    looks = (
        "de_screenshot de_ui_tree de_screen_state de_foreground_app de_list_apps de_read_clipboard de_logcat de_wake"
    )
    others: list[tuple[str, Json]] = [
        *((tool, {}) for tool in plain.split()),
        *((tool, PHONE) for tool in looks.split()),
        *((tool, BOARD) for tool in ["serial_connect", "serial_screen", "serial_reach", "serial_control"]),
        *((tool, {"device": "raw", "write_id": "known"}) for tool in ["write_status", "write_cancel"]),
        ("farm_wait", {"devices": ["log"], "pattern": "mmc0", "after": {"log": 0}}),
        ("board_boots", {"board": "kit"}),
        ("de_get_task_state", {"name": "smoke@far"}),
        ("de_tap", PHONE | {"x": 1, "y": 1}),
        ("de_swipe", PHONE | {"x1": 1, "y1": 1, "x2": 2, "y2": 2, "duration": 0.001}),
        ("de_press_key", PHONE | {"key": "home"}),
        ("de_wait_until", PHONE | {"condition": "Counter"}),
        *(
            (tool, PHONE | {key: "Simulated phone"})
            for tool, key in [("de_find_and_tap", "target"), ("de_tap_text", "text")]
        ),
        ("de_tap_element", PHONE | {"by": "text", "value": "Simulated phone"}),
    ]
    return sized + (others if size == 1 else [])


def tools(lab: Lab) -> Lines:
    """Median ms by MCP stdio, MCP HTTP, /api, the command line, and /api of another host."""
    nats, demo, raw, log = Nats(lab), Demo(lab.room("demo")), Pty(lab), Pty(lab)
    # A second broker takes over the demo's devices, which the first goes on simulating.
    state = demo.folder / "state"
    text = (state / "demo.toml").read_text()
    (state / "demo.toml").write_text(f"{text[: text.index('[adb]')]}[adb]\nenabled = false\n")
    demo.process.send_signal(1)
    until("the devices are free", lambda: demo.data("farm_status")["total"] == 0)
    devices = (
        text[text.index("[[phone]]") :]
        .replace('path = "', f'path = "{state}/')
        .replace('file = "', f'file = "{state}/')
    )
    devices = devices.replace(f"{state}/board-", f"{lab.folder}/board-")
    for link in state.glob("*.tty"):
        (lab.folder / link.name).symlink_to(str(link.readlink()).replace("self", str(demo.process.pid)))
    adb = tomllib.loads(text)["adb"] | {"agent_jar": str(state / "simulated.jar")}
    far = nats.host(
        "far",
        devices + raw.entry("raw") + log.entry("log"),
        adb="\n".join(f"{key} = {json.dumps(value)}" for key, value in adb.items()),
    )
    near = nats.host("near")
    nats.await_whole(7)
    background(lab, shout_back, raw)
    pour(log, kernel_log(1 << 20))
    far.data("serial_reach", **BOARD)
    far.data("serial_send", **RAW, text="x", write_id="known")
    ways: list[Client] = [
        Stdio(lab, *far.argv, "mcp"),
        over_http(far, True),
        over_http(far, False),
        command_line(far),
        over_http(near, False),
    ]

    def must(client: Client, tool: str, arguments: Json) -> None:
        assert (answer := client(tool, arguments))["ok"], (tool, answer)

    for size in 1, 10:
        for tool, arguments in cases(size):
            medians = (statistics.median(times_ms(partial(must, way, tool, arguments), 0.05)) for way in ways)
            yield f"{tool + ' x10' * (size > 1):22}" + "".join(f"{ms:8.2f}" for ms in medians)


def hosts(lab: Lab) -> Lines:
    """8 brokers with 125 ports each."""
    nats, ptys = Nats(lab), [Pty(lab) for _ in range(1000)]
    brokers = [
        nats.host(f"h{host}", "".join(ptys[n].entry(f"p{n}") for n in range(host, 1000, 8))) for host in range(8)
    ]
    nats.await_whole(1000)
    background(lab, shout_back, ptys[0])
    own, other = (over_http(broker, False) for broker in brokers[:2])
    exchange = {"port": "p0", "text": "a\n", "expect": "A"}
    for name, client in ("at its own host", own), ("through another", other):
        yield f"send and wait {name}: {timed(client, 'serial_send', exchange)}"
    for limit in 100, 1000:
        yield f"farm_status listing {limit}: {timed(own, 'farm_status', {'limit': limit})}"
    yield f"farm_run on all: {timed(own, 'farm_run', {'devices': ['*'], 'steps': [{'tool': 'serial_read'}]})}"


def large_farm(lab: Lab) -> Lines:
    """80 brokers with 125 idle ports each, all on this machine. The ports are TCP, since there are too few ptys."""
    nats = Nats(lab)
    for host in range(80):
        ports = [lab.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(125)]
        nats.host(
            f"h{host}", "".join(f'[[uart]]\nname = "p{port}"\nurl = "tcp://127.0.0.1:{port}"\n' for port in ports)
        )
    first = nats.brokers[0]
    until("all are seen", lambda: first.data("farm_status", limit=0)["connected"] == 10_000)
    for name, pid in ("a broker", first.process.pid), ("NATS", nats.process.pid):
        yield f"{name}: {cpu_percent(pid, partial(time.sleep, 15)):.1f}% of a core, {memory_mib(pid):.0f} MiB"
    yield f"farm_status: {timed(first.data, 'farm_status')}"
    yield f"farm_run on all: {timed(first.data, 'farm_run', devices=['*'], steps=[{'tool': 'serial_read'}])}"


def console(lab: Lab) -> Lines:
    """Headless Chromium, with 500 ports."""
    ptys = [Pty(lab) for _ in range(500)]
    background(lab, shout_back, ptys[0])
    page = signed_in(lab, broker_for(lab, ptys))
    page.locator(".card").first.wait_for()
    printing = background(lab, pace, ptys[1:], kernel_log(9600), 9600)
    frames = page.evaluate("""async () => {
        const times = [];
        for (let last; times.length < 300; ) {
            document.querySelector("main").scrollTop += 40;
            const now = await new Promise(requestAnimationFrame);
            times.push(now - (last ?? now));
            last = now;
        }
        return times;
    }""")
    yield f"a frame, scrolling the farm while all print: {spread(sorted(frames))}"
    printing.kill()
    open_device(page, "p0")
    ptys[0].print(b"ready")
    shows(page, "ready")
    page.evaluate("""() => {
        const rows = document.querySelector(".xterm-rows");
        window.echoes = [];
        let pressed;
        addEventListener("keydown", (event) => { pressed = [event.timeStamp, rows.textContent] }, true);
        new MutationObserver(() => {
            if (!pressed || rows.textContent.trim() === pressed[1].trim()) return;
            echoes.push(performance.now() - pressed[0]);
            pressed = undefined;
        }).observe(rows, { subtree: true, childList: true });
    }""")
    for number in range(100):
        page.keyboard.press("a")
        time.sleep(0.08 + number % 17 / 1000)
    yield f"from a key to its echo in the page: {spread(sorted(page.evaluate('echoes')))}"


WORKLOADS = [tools, hosts, large_farm, console]
