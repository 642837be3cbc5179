"""Real Linux and BusyBox under QEMU."""

import random
import re
from datetime import UTC, datetime

from harness import LOGIN, linux, powered

NOISE = '(n=0; while :; do n=$((n+1)); echo "<3>noise: read error $n" >/dev/kmsg; usleep 5000; done) &'
WORDS = ["alpha", "it's", '"quoted"', "$HOME", "[42]", "a  b", "100%", "温度", "#", "back\\slash", "!"]


def test_commands_are_exact_under_heavy_logging_and_a_panic_ends_the_call(lab):
    broker = powered(lab, linux(lab), LOGIN)
    assert broker.data("serial_reach", timeout_ms=120000)["steps"] == ["logged in"]
    assert "Linux version" in broker.data("serial_run", command="dmesg | head -n 3")["output"]
    broker.data("serial_run", command=NOISE)
    rng, noisy = random.Random(1), 0
    for number in range(50):
        text = " ".join(rng.choices(WORDS, k=rng.choice([1, 5, 30, 150])))
        quoted = text.replace("'", "'\\''")
        ran = broker.data("serial_run", command=f"for n in 1 2 3; do printf '%s\\n' '{quoted}'; done; (exit {number})")
        assert (ran["output"], ran["exit_code"]) == (f"{text}\n" * 3, number)
        assert all(re.match(r"\[ *\d+\.\d{6}\] ", line) for line in ran["kernel_log"]) and "incidents" not in ran
        noisy += bool(ran["kernel_log"])
    assert noisy >= 25
    old = broker.data("serial_run", command="dmesg | grep 'read error [1-3]$'")
    assert [line.split("] ")[1] for line in old["output"].splitlines()] == [f"noise: read error {n}" for n in (1, 2, 3)]

    crash = broker.error("device_crashed", "serial_run", command="echo c > /proc/sysrq-trigger")
    answered = datetime.now(UTC)
    assert (crash["incident"], crash["effect"]) == ("kernel_panic", "done") and "sysrq" in crash["excerpt"]
    printed = broker.data("serial_read", after_seq=crash["cursor"] - 1, format="events", limit=1)["events"][0]["time"]
    print(f"the call ended {(answered - datetime.fromisoformat(printed)).total_seconds():.3f} s after the panic's line")
    assert broker.data("serial_reach", timeout_ms=120000)["state"] == "shell"
    assert broker.data("serial_reach", reset=True, timeout_ms=120000)["steps"] == ["rebooted", "logged in"]

    broker.data("serial_send", text="top\r", expect="COMMAND")
    assert broker.data("serial_screen")["lines"][0].startswith("Mem:")
    broker.stop_and_verify()
    records = broker.run("audit", "export", "dut", "--format", "jsonl").stdout
    assert b"open-sesame" not in records and records.count(b'"kind":"incident"') == 1
