"""256 boards, 8 phones and 32 clients, with faults at random. SOAK_SECONDS=1800 is the long run."""

import collections
import os
import random
import resource
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Lab, Pty, until
from phones import Adb, Standin
from witness import Witness, attempt


class Replugged(Witness):
    def __init__(self, lab, name):
        self.plug, self.link = lab.enter_context(Lab(lab.folder)), lab.folder / name
        super().__init__(self.plug, name)
        self.link.symlink_to(self.path)

    def replug(self, broker):
        """Only once the broker has read it all, since a real unplug loses what is still in the adapter."""
        with self.lock:
            ending = bytes(self.printed[-16:]).hex()
            until(
                "it is read", lambda: broker.data("serial_read", port=self.name, format="hex")["hex"].endswith(ending)
            )
            self.link.unlink()
            self.listen()
            self.plug.close()
            Pty.__init__(self, self.plug)
            os.set_blocking(self.master, False)
            self.link.symlink_to(self.path)


@pytest.mark.standin
def test_nothing_is_lost_and_nothing_grows(lab):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    boards, adb = [Replugged(lab, f"b{number}") for number in range(256)], Adb(lab).start()
    phones = [adb.attach(Standin(lab, "en-webview-doc")) for _ in range(8)]
    entries = "".join(f'[[uart]]\nname = "{board.name}"\npath = "{board.name}"\n' for board in boards)
    broker, stop = adb.broker(entries + "[audit]\nsegment_kib = 512\n"), threading.Event()
    broker.await_connected()
    codes, faults, samples = collections.Counter(), collections.Counter(), []

    def chatter():
        while not stop.wait(0.25):
            for board in boards:
                board.say(10)

    def client(number):
        dice = random.Random(number)
        while not stop.wait(dice.uniform(0, 0.6)):
            # Those that are written to stay plugged in, as a pty drops what its board has not read.
            board, phone = dice.choice(boards[number:224:32]), dice.choice(phones).serial
            board.write(broker)
            tool, arguments = dice.choice(
                [
                    (
                        "serial_read",
                        {"port": dice.choice(boards).name, "after_seq": dice.randrange(board.cursor // 2 + 1)},
                    )
                ]
                * 8
                + [("serial_expect", {"port": dice.choice(boards).name, "pattern": r"line \d+0 ", "timeout_ms": 300})]
                * 8
                + [("de_tap", {"serial": phone, "x": 9, "y": 9}), ("de_ui_tree", {"serial": phone})]
                + [("de_screenshot", {"serial": phone}), ("farm_status", {})]
                + [("farm_search", {"devices": [board.name], "pattern": "line 7+ "})]
            )
            codes[attempt(broker, tool, **arguments).get("error", {"code": "ok"})["code"]] += 1
            board.mark(broker)

    def replug(dice):
        dice.choice(boards[224:]).replug(broker)

    def reload(_):
        broker.process.send_signal(signal.SIGHUP)

    def restart_adb(_):
        adb.process.kill()
        adb.process.wait()
        adb.start()
        for phone in phones:
            adb.attach(phone)

    def vanish(_):
        with Lab(lab.folder) as short:
            short.spawn(*broker.argv, "call", "farm_wait", '{"pattern": "never"}')
            stop.wait(0.3)

    with ThreadPoolExecutor(33) as pool:
        jobs = [pool.submit(chatter), *(pool.submit(client, number) for number in range(32))]
        dice, end = random.Random(1), time.monotonic() + int(os.environ.get("SOAK_SECONDS", 15))
        try:
            while time.monotonic() < end and not any(job.done() for job in jobs):
                (fault := dice.choices([replug, reload, vanish, restart_adb], [12, 2, 3, 1])[0])(dice)
                faults[fault.__name__] += 1
                samples.append([broker.figure(f"process_{name}") for name in ("resident_memory_bytes", "open_fds")])
                stop.wait(1)
        finally:
            stop.set()
        [job.result() for job in jobs]
    [board.replug(broker) for board in boards[224:]]
    parts = [samples[len(samples) * part // 4 : len(samples) * (part + 1) // 4] for part in range(4)]
    quarters = [[statistics.median(column) for column in zip(*part, strict=True)] for part in parts]
    print(
        codes,
        faults,
        quarters,
        sum(len(board.printed) for board in boards),
        sum(len(board.effects) for board in boards),
    )
    assert not {"internal", "lost"} & set(codes)
    assert quarters[3][0] < quarters[1][0] + (64 << 20) and quarters[3][1] < quarters[1][1] + 40
    assert "were not recorded" not in broker.stop_and_verify()
    for board in boards:
        assert broker.run("audit", "export", board.name, "--format", "raw").stdout == board.printed, board.name
        board.check_writes(broker)
