"""Times, CPU and memory."""

import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

Lines = Iterator[str]


def times_ms(act: Callable[[], object], seconds: float = 1, least: int = 5) -> list[float]:
    times: list[float] = []
    end = time.monotonic() + seconds
    while len(times) < least or time.monotonic() < end:
        began = time.perf_counter()
        act()
        times.append((time.perf_counter() - began) * 1000)
    return sorted(times)


def spread(times: list[float]) -> str:
    return f"p50 {statistics.median(times):.2f} ms, p99 {times[len(times) * 99 // 100]:.2f} ms"


def timed(act: Callable[..., object], *arguments: object, **options: object) -> str:
    return spread(times_ms(lambda: act(*arguments, **options)))


def family(pid: int) -> list[Path]:
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return [Path(f"/proc/{pid}"), *(folder for child in children for folder in family(int(child)))]


def cpu_percent(pid: int, act: Callable[[], object]) -> float:
    def used_s() -> float:
        # The clock that clock_getcpuclockid gives for a process, which counts ended threads too.
        return sum(time.clock_gettime(~int(folder.name) << 3 | 2) for folder in family(pid))

    before, began = used_s(), time.monotonic()
    act()
    return 100 * (used_s() - before) / (time.monotonic() - began)


def memory_mib(pid: int) -> float:
    """Shared pages count in proportion."""
    pages = (re.findall(r"^Pss: +(\d+)", (folder / "smaps_rollup").read_text(), re.M)[0] for folder in family(pid))
    return sum(map(int, pages)) / 1024
