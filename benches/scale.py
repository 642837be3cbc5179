"""Many, large and awkward inputs."""

import itertools
import json
import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from clients import over_http
from gauges import Lines, cpu_percent, memory_mib, spread, timed, times_ms
from harness import HTTP, Broker, Lab, Pty, until
from load import background, kernel_log, pace, pour, shout_back
from phones import SHARED, Adb, Standin, online
from servers import broker_for


def restart_ms(lab: Lab, broker: Broker) -> str:
    times = []
    for _ in range(3):
        broker.process.terminate()
        broker.process.wait()
        began = time.perf_counter()
        broker.process = lab.spawn(*broker.argv, "serve", stderr=subprocess.PIPE, text=True)
        broker.url = broker.process.stderr.readline().split(" and on ")[1].split(". ")[0]
        HTTP.open(f"{broker.url}/healthz").close()
        times.append((time.perf_counter() - began) * 1000)
    return f"from its start to its first answer: {sorted(times)[1]:.0f} ms"


def thousand_ports(lab: Lab) -> Lines:
    """1,000 ports."""
    ptys = [Pty(lab) for _ in range(1000)]
    broker = broker_for(lab, ptys)
    yield restart_ms(lab, broker)
    time.sleep(4)
    pid, call = broker.process.pid, over_http(broker, False)
    yield f"idle: {cpu_percent(pid, partial(time.sleep, 10)):.2f}% of a core, {memory_mib(pid):.0f} MiB"
    yield f"a scrape: {timed(broker.get, 'metrics')}"
    yield f"dutbroker call: {timed(broker.run, 'call', 'serial_read', json.dumps({'port': 'p0'}))}"
    for tool in "farm_status", "serial_list_ports":
        yield f"{tool}: {timed(call, tool, {})}"
    background(lab, shout_back, ptys[0])
    scraper = lab.spawn(
        "sh", "-c", 'while curl -s --noproxy "*" "$0" >/dev/null; do sleep 0.1; done', f"{broker.url}/metrics"
    )
    exchange = partial(call, "serial_send", {"port": "p0", "text": "a\n", "expect": "A"})
    yield f"send and wait, with ten scrapes a second: {spread(times_ms(exchange, 2))}"
    scraper.terminate()
    printing = background(lab, pace, ptys[1:], kernel_log(140_000), 115200)
    figure = cpu_percent(pid, printing.join)
    yield f"all at 115200 baud: {figure:.0f}% of a core, {memory_mib(pid):.0f} MiB with full rings"


def awkward(lab: Lab) -> Lines:
    """Fast ports, odd data, many waits and many viewers."""
    ptys, marks = [Pty(lab) for _ in range(256)], itertools.count()
    broker, text = broker_for(lab, ptys), kernel_log(1 << 20)
    pid, call = broker.process.pid, over_http(broker, False)

    def rate(data: bytes) -> str:
        end, cursor, began = (
            f"end {next(marks)};",
            broker.data("serial_mark", port="p0", label="x")["cursor"],
            time.monotonic(),
        )
        background(lab, pour, ptys[0], data + f"\r\n\r\n{end}".encode())
        broker.data("serial_expect", port="p0", pattern=end, after_seq=cursor, timeout_ms=250_000)
        return f"{len(data) / (1 << 20) / (time.monotonic() - began):.0f} MiB/s"

    cpu = cpu_percent(pid, background(lab, pace, ptys, text[:140_000], 115200).join)
    yield f"256 ports at 115200 baud until the rings are full: {cpu:.0f}% of a core, {memory_mib(pid):.0f} MiB"
    figure = cpu_percent(pid, background(lab, pace, ptys[:16], text, 3_000_000).join)
    yield f"16 ports at 3 Mbaud: {figure:.0f}% of a core"
    figure = cpu_percent(pid, background(lab, pace, ptys, text[:200], 640).join)
    yield f"256 ports, one byte a chunk: {figure:.0f}% of a core"
    yield f"a flood of random bytes: {rate(random.Random(1).randbytes(32 << 20))}"
    yield f"a flood with no line end: {rate(text.replace(bytes([10]), b' ').replace(bytes([13]), b' ') * 32)}"
    with ThreadPoolExecutor(100) as pool:
        for number in range(100):
            pool.submit(
                broker.call, "serial_expect", port="p0", pattern=rf"error {number}: (\w+)|enough", timeout_ms=250_000
            )
        time.sleep(1)
        yield f"a flood with 100 waits: {rate(text * 8)}"
        ptys[0].print(b"enough\n")
    with Lab(lab.folder) as audience:
        for _ in range(50):
            audience.spawn(*broker.argv, "tail", "-f", "p1", stdout=subprocess.DEVNULL)
        background(audience, shout_back, ptys[0])
        printing = background(audience, pace, ptys[1:2], text[:50_000], 115200)
        times = times_ms(partial(call, "serial_send", {"port": "p0", "text": "a\n", "expect": "A"}), 1.5)
        figure = cpu_percent(pid, printing.join)
        yield f"50 viewers of a printing port: {figure:.0f}% of a core; send and wait {spread(times)}"


def history(lab: Lab) -> Lines:
    """With no audit, and with HISTORY_GIB of it (default 1)."""
    pty, gib, text = Pty(lab), int(os.environ.get("HISTORY_GIB", 1)), kernel_log(1 << 20)
    broker, audit = broker_for(lab, [pty]), lab.folder / "state/audit/p0"
    broker.data("serial_send", text="x", write_id="first")
    pour(pty, text)
    for size in 0, gib:
        for _ in range(size << 10):
            pour(pty, text)
        yield f"{size} GiB, {restart_ms(lab, broker)}"
        until("it is compressed", lambda n=size: not n or len(list(audit.glob("*.jsonl"))) <= 8, 60 * gib)
        call, middle = over_http(broker, False), broker.data("serial_read")["cursor"] // 2
        yield f"{size} GiB, a read from the middle: {timed(call, 'serial_read', {'after_seq': middle})}"
        yield f"{size} GiB, a repeated write_id: {timed(call, 'serial_send', {'text': 'x', 'write_id': 'first'})}"
        yield f"{size} GiB, audit checkpoint: {timed(broker.run, 'audit', 'checkpoint')}"
    yield f"audit verify: {(gib << 10) / times_ms(broker.verify, 0, 1)[0] * 1000:.0f} MiB/s of received text"
    yield f"on the disk: {sum(path.stat().st_size for path in audit.iterdir()) / (gib << 30):.2f} of the text"


def phones(lab: Lab) -> Lines:
    """64 stand-in phones, and a tree of 5,000 nodes."""
    if not (SHARED / "standin_phone").is_dir():
        yield "not measured: there is no stand-in phone"
        return
    adb, row = (
        Adb(lab).start(),
        '<node package="a.b" class="android.widget.Button" text="Row {0}" clickable="true" bounds="[0,{1}][500,{2}]"/>',
    )
    rows = "".join(row.format(number, number % 1900, number % 1900 + 20) for number in range(5000))
    (lab.folder / "large.xml").write_text(
        f'<hierarchy rotation="0"><node package="a.b" bounds="[0,0][1080,1920]">{rows}</node></hierarchy>'
    )
    large = adb.attach(Standin(lab, "large", "--screens", lab.folder)).serial
    for _ in range(63):
        adb.attach(Standin(lab, "en-webview-doc"))
    call = over_http(broker := adb.broker(), False)
    until("all are online", lambda: len(online(broker)) == 64)
    yield f"idle: {cpu_percent(broker.process.pid, partial(time.sleep, 3)):.1f}% of a core"
    yield f"de_list_devices: {timed(call, 'de_list_devices', {})}"
    step = {"devices": ["*"], "steps": [{"tool": "de_tap", "arguments": {"x": 1, "y": 1}}]}
    yield f"a tap on each: {timed(broker.data, 'farm_run', **step)}"
    yield f"the large tree: {timed(broker.data, 'de_ui_tree', serial=large)}"
    yield f"a tap on its last row: {timed(broker.data, 'de_tap_text', serial=large, text='Row 4999')}"


WORKLOADS = [thousand_ports, awkward, history, phones]
