"""The workloads that peers can do too. Servers take turns for three rounds, and the median is shown."""

import html
import itertools
import json
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from clients import Stdio
from gauges import Lines, cpu_percent, memory_mib, times_ms
from harness import Lab, Pty
from load import background, kernel_log, pace, pour, shout_back
from phones import SHARED, Adb, Standin
from servers import Conserver, Crate, Dutbroker, PyPi

Figures = dict[str, float]
ROOMS = itertools.count()


def compare(lab: Lab, kinds: list[Any], ports: int, measure: Callable[[Lab, Any, list[Pty]], Figures]) -> Lines:
    rounds: dict[Any, list[Figures]] = {kind: [] for kind in kinds if shutil.which(kind.program)}
    for _, kind in itertools.product(range(3), rounds):
        with lab.room(str(next(ROOMS))) as room:
            ptys = [Pty(room) for _ in range(ports)]
            rounds[kind].append(measure(room, kind(room, ptys), ptys))
    for kind, all_figures in rounds.items():
        medians = (
            f"{statistics.median(figures[unit] for figures in all_figures):.2f} {unit}" for unit in all_figures[0]
        )
        yield f"{kind.program.rsplit('/')[-1]}: {', '.join(medians)}"


def exchanges(lab: Lab, server: Any, ptys: list[Pty]) -> Figures:
    background(lab, shout_back, ptys[0])
    background(lab, pace, ptys[1:], kernel_log(80_000), 115200)
    texts = (f"word {number};" for number in itertools.count())
    times = times_ms(lambda: server.exchange(text := next(texts), text.upper()), 3)
    return {"ms p50": statistics.median(times), "ms p99": times[len(times) * 99 // 100]}


def send_and_wait(lab: Lab) -> Lines:
    """Send a line and wait for its answer, over MCP stdio."""
    return compare(lab, [Dutbroker, Crate, PyPi], 1, exchanges)


def send_and_wait_busy(lab: Lab) -> Lines:
    """The same beside 255 ports that print at 115200 baud."""
    return compare(lab, [Dutbroker, Crate, PyPi], 256, exchanges)


def many_ports(lab: Lab) -> Lines:
    """256 ports print at 115200 baud for 5 s."""

    def measure(room: Lab, server: Any, ptys: list[Pty]) -> Figures:
        cpu = cpu_percent(server.pid, partial(background(room, pace, ptys, kernel_log(57_600), 115200).join, 20))
        return {"% of a core": cpu, "MiB": memory_mib(server.pid)}

    return compare(lab, [Dutbroker, Crate, PyPi, Conserver], 256, measure)


def flood(lab: Lab) -> Lines:
    """One port prints 96 MiB as fast as it can, with a wait for its last line."""
    text = kernel_log(1 << 20) * 96 + b"\r\nall done\r\n"

    def measure(room: Lab, server: Any, ptys: list[Pty]) -> Figures:
        began = time.monotonic()
        background(room, pour, ptys[0], text)
        server.wait_for("all done")
        return {"MiB/s": 96 / (time.monotonic() - began)}

    return compare(lab, [Dutbroker, PyPi, Conserver], 1, measure)


def tool_list(lab: Lab) -> Lines:
    """What an agent reads before its first call."""

    def measure(_: Lab, server: Any, __: list[Pty]) -> Figures:
        return {"kB": len(json.dumps(server.call.request("tools/list", {})["tools"], separators=(",", ":"))) / 1000}

    return compare(lab, [Dutbroker, Crate, PyPi], 1, measure)


def phone(lab: Lab) -> Lines:
    """The host's cost of a step, by stock adb over MCP stdio."""
    if not (SHARED / "standin_phone").is_dir():
        yield "not measured: there is no stand-in phone"
        return
    adb = Adb(lab).start()
    peer_phone, ours = (
        {"device": adb.attach(Standin(lab, "en-webview-doc")).serial},
        Stdio(lab, *adb.broker().argv, "mcp"),
    )
    env = adb.env | {"MOBILEMCP_DISABLE_TELEMETRY": "1", "MOBILEMCP_LEGACY_ROBOT": "1"}
    peer = Stdio(lab, "mcp-server-mobile", env=env) if shutil.which("mcp-server-mobile") else None
    for own, theirs, arguments in [
        ("de_screenshot", "mobile_take_screenshot", {}),
        ("de_ui_tree", "mobile_list_elements_on_screen", {}),
        ("de_tap", "mobile_click_on_screen_at_coordinates", {"x": 100, "y": 100}),
    ]:
        calls = [partial(ours, own, arguments), *([partial(peer, theirs, arguments | peer_phone)] if peer else [])]
        columns = zip(*([times_ms(call, 0, 1)[0] for call in calls] for _ in range(60)), strict=True)
        yield f"{own}, then mobile-mcp: " + ", ".join(f"{statistics.median(times):.1f} ms" for times in columns)


def ocr(lab: Lab) -> Lines:
    """Real screenshots, and how many of their trees' words are read. dutbroker's time includes the capture."""
    if not (SHARED / "standin_phone").is_dir():
        yield "not measured: there is no stand-in phone"
        return
    adb, screens = Adb(lab).start(), sorted(SHARED.glob("screens/pairs/*.png"))
    phone, broker = adb.attach(Standin(lab, "zh-chat-empty")), adb.broker('[ocr]\nmodels = "models"\n')
    assert broker.run("setup", "ocr").returncode == 0 and broker.data("de_ocr")

    def own(screen: Path) -> tuple[float, str]:
        phone.set(screen=screen.stem)
        began, lines = time.monotonic(), broker.data("de_ocr")["lines"]
        return time.monotonic() - began, " ".join(line["text"] for line in lines)

    rounds = [list(map(own, screens)) for _ in range(3)]
    readings = {"dutbroker": [min(trials) for trials in zip(*rounds, strict=True)]}
    if peer := shutil.which("rapidocr"):
        script = Path(__file__).with_name("rapid_ocr.py")
        readings["RapidOCR"] = json.loads(
            subprocess.check_output([Path(peer).with_name("python"), script, *screens], stderr=subprocess.DEVNULL)
        )
    labels = (" ".join(re.findall(r' text="([^"]*)"', screen.with_suffix(".xml").read_text())) for screen in screens)
    words = [set(re.findall(r"\w{2,}", html.unescape(label))) for label in labels]
    for name, results in readings.items():
        found = sum(word in text for known, (_, text) in zip(words, results, strict=True) for word in known)
        yield f"{name}: {sum(seconds for seconds, _ in results):.2f} s, {found} of {sum(map(len, words))} words"


WORKLOADS = [send_and_wait, send_and_wait_busy, many_ports, flood, tool_list, phone, ocr]
