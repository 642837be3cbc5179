"""Real MicroPython on an emulated micro:bit, which drops bytes that come too fast."""

import random
import string

from harness import microbit, powered


def test_long_lines_run_intact(lab):
    broker = powered(lab, microbit(lab))
    assert broker.data("serial_reach")["state"] == "repl"
    rng = random.Random(1)
    for _ in range(20):
        text = "".join(rng.choices(string.ascii_letters, k=201))
        ran = broker.data("serial_run", command=f'print("{text}")', timeout_ms=120000)
        assert (ran["output"], ran["exit_code"]) == (f"{text}\n", None)


def test_blocks_errors_and_unfinished_lines(lab):
    broker = powered(lab, microbit(lab))
    broker.data("serial_reach")

    def output(command):
        return broker.data("serial_run", command=command, timeout_ms=120000)["output"]

    assert output("def f(n):\n    if n:\n        return n * 2\n\n    return -1\nprint(f(4), f(0))") == "8 -1\n"
    assert output("for n in range(2): print(n)") == "0\n1\n"
    assert output("print('a', end='')") == "a"
    assert output("1/0").endswith("ZeroDivisionError: division by zero\n")
    broker.error("invalid_param", "serial_run", command="print((1,")
    assert output("f(21)") == "42\n"
