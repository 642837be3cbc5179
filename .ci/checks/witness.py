"""A board, and a client of it, that remember everything, so that what the broker says can be held against it."""

import base64
import collections
import contextlib
import http.client
import itertools
import os
import re
import threading

from harness import Pty

LOST = {"ok": False, "error": {"code": "lost", "effect": "maybe"}}


def attempt(broker, tool, **arguments):
    try:
        return broker.call(tool, **arguments)
    except (OSError, http.client.HTTPException):
        return LOST


def effect_of(answer):
    return "done" if answer["ok"] else answer["error"]["effect"]


def payload(record):
    return record["text"].encode() if "text" in record else base64.b64decode(record["data_base64"])


class Witness(Pty):
    def __init__(self, lab, name):
        super().__init__(lab)
        os.set_blocking(self.master, False)
        self.name, self.numbers, self.cursor, self.lock = name, itertools.count(), 0, threading.RLock()
        self.printed, self.heard, self.effects, self.doubts = bytearray(), bytearray(), {}, []

    def listen(self):
        with self.lock, contextlib.suppress(BlockingIOError):
            while True:
                self.heard += os.read(self.master, 65536)

    def say(self, lines=1):
        text = "".join(f"line {next(self.numbers)} of {self.name}\r\n" for _ in range(lines)).encode()
        with self.lock, contextlib.suppress(BlockingIOError):
            self.printed += text[: os.write(self.master, text)]

    def write(self, broker, text=None, **arguments):
        """Under its own text as `write_id`, so that a doubt can be settled by repeating it."""
        text = text or f"<{next(self.numbers)}>"
        answer = attempt(broker, "serial_send", port=self.name, text=text, write_id=text, **arguments)
        self.effects[text] = effect_of(answer)
        if answer is LOST:
            self.doubts.append(text)
        self.listen()

    def settle(self, broker, **arguments):
        doubts, self.doubts = self.doubts, []
        for text in doubts:
            self.write(broker, text, **arguments)

    def mark(self, broker):
        if (answer := attempt(broker, "serial_mark", port=self.name, label="here"))["ok"]:
            assert answer["data"]["cursor"] > self.cursor, "a cursor was used again"
            self.cursor = answer["data"]["cursor"]

    def check_writes(self, broker, are_logged=True):
        self.listen()
        times = collections.Counter(re.findall(r"<\d+>", self.heard.decode()))
        logged = {record["write_id"] for record in broker.records(self.name, "write") if record["phase"] == "started"}
        for text, effect in self.effects.items():
            assert times[text] in {"done": [1], "none": [0], "maybe": [0, 1]}[effect], (text, effect, times[text])
            assert not are_logged or not times[text] or text in logged, f"{text} is not in the log"

    def check_output(self, broker):
        """The log has what was printed, in order, and a gap wherever some is missing."""
        stretches, place = [b""], 0
        for record in sorted(
            broker.records(self.name, "rx") + broker.records(self.name, "gap"), key=lambda r: r["seq"]
        ):
            if record["kind"] == "gap":
                stretches.append(b"")
            else:
                stretches[-1] += payload(record)
        assert self.printed.startswith(stretches[0])
        for stretch in stretches:
            place = self.printed.index(stretch, place) + len(stretch)
