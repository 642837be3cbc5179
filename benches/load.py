"""What the boards do, each in a process of its own."""

import multiprocessing
import os
import random
import time
from collections.abc import Callable
from typing import Any

from harness import Lab, Pty

#: USB adapters hand over what they have this often.
BATCH_S = 0.016


def kernel_log(size: int) -> bytes:
    dice, lines = random.Random(size), list[str]()
    sources = [
        "mmc0",
        "xhci-hcd",
        "dwmac eth0",
        "i2c i2c-1",
        "EXT4-fs (mmcblk0p2)",
        "thermal",
        "\x1b[1;32msystemd\x1b[0m",
    ]
    news = ["reset complete", "timeout waiting for irq", "link is up", "mapped at", "retrying transfer", "45 °C"]
    while len(lines) * 40 < size:
        lines.append(
            f"[{len(lines) / 170:12.6f}] {dice.choice(sources)}: {dice.choice(news)} {dice.getrandbits(40):x}\r\n"
        )
    return "".join(lines).encode()[:size]


def background(lab: Lab, work: Callable[..., None], *arguments: object) -> Any:
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    lab.callback(process.kill)
    return process


def pour(pty: Pty, text: bytes) -> None:
    for start in range(0, len(text), 4096):
        pty.print(text[start : start + 4096])


def pace(ptys: list[Pty], text: bytes, baud: int) -> None:
    """All print `text` at their line rate, out of step with each other."""
    step, began = int(baud / 10 * BATCH_S), time.monotonic()
    for turn in range(len(text) // step * 8):
        for pty in ptys[turn % 8 :: 8]:
            pour(pty, text[turn // 8 * step : (turn // 8 + 1) * step])
        time.sleep(max(0, began + (turn + 1) * BATCH_S / 8 - time.monotonic()))


def shout_back(pty: Pty) -> None:
    while True:
        pty.print(os.read(pty.master, 4096).upper())
