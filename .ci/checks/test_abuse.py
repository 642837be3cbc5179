"""Clients and boards at their worst, against a broker whose memory is capped. A neighbour must notice nothing."""

import contextlib
import copy
import json
import os
import random
import re
import resource
import socket
import threading
from pathlib import Path

import pytest
from harness import Broker, Lab, Pty, until
from witness import Witness


@pytest.fixture
def farm(lab):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    wild, calm = Pty(lab), Witness(lab, "calm")
    os.symlink(wild.path, lab.folder / "wild")
    broker = Broker(lab, f'[[uart]]\nname = "wild"\npath = "wild"\n{calm.entry("calm")}')
    resource.prlimit(broker.process.pid, resource.RLIMIT_DATA, (768 << 20,) * 2)
    neighbour, stop = copy.copy(broker), threading.Event()
    neighbour.token = broker.run("token", "create", "calm", "--role", "operator").stdout.decode().strip()
    descriptors = broker.figure("process_open_fds")

    def work():
        while not stop.wait(0.02):
            calm.say()
            calm.write(neighbour)

    (worker := threading.Thread(target=work)).start()
    yield broker, wild
    stop.set()
    worker.join()
    until("descriptors are given back", lambda: broker.figure("process_open_fds") < descriptors + 8)
    print(re.search("VmHWM.*", Path(f"/proc/{broker.process.pid}/status").read_text()).group())
    assert "were not recorded" not in broker.stop_and_verify()
    assert set(calm.effects.values()) <= {"done"}
    calm.check_writes(broker)
    assert broker.run("audit", "export", "calm", "--format", "raw").stdout == calm.printed


def send(stack, broker, path, body, length=None):
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(60)
    client.connect(("127.0.0.1", int(broker.url.rsplit(":")[-1])))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {broker.token}\r\n"
    head += "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
    with contextlib.suppress(ConnectionError):
        client.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
    return client


def status(client):
    with contextlib.suppress(ConnectionError):
        return client.recv(12)[9:].decode()


def print_all(pty, text):
    view = memoryview(text)
    while view:
        view = view[os.write(pty.master, view[:65536]) :]


@pytest.mark.parametrize("path", ["/api/tools/serial_read", "/mcp"])
def test_a_thousand_clients_ask_for_the_most_and_never_read(farm, path):
    broker, wild = farm
    print_all(wild, b"some output\r\n" * 200_000)
    request = {"port": "wild", "after_seq": 0, "max_bytes": 1 << 20, "max_lines": 100_000, "format": "hex"}
    if path == "/mcp":
        request = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "serial_read", "arguments": request},
        }
    with contextlib.ExitStack() as stack:
        clients = [send(stack, broker, path, json.dumps(request).encode()) for _ in range(1000)]
        assert {"200"} <= set(map(status, clients)) <= {"200", "429"}


def test_a_thousand_clients_never_finish_the_largest_request(farm):
    with contextlib.ExitStack() as stack:
        clients = [send(stack, farm[0], "/api/tools/serial_send", bytes((1 << 20) - 1), 1 << 20) for _ in range(1000)]
        assert {"408"} <= set(map(status, clients)) <= {"408", "429", None, ""}


def test_a_thousand_clients_wait_for_the_costliest_pattern_and_vanish(farm):
    broker, wild = farm
    with contextlib.ExitStack() as stack:
        for number in range(1000):
            request = {"port": "wild", "pattern": rf"[ab]*a[ab]{{20}}c\w{{10}}{number}", "timeout_ms": 3_600_000}
            send(stack, broker, "/api/tools/serial_expect", json.dumps(request).encode())
        until("waits are refused", lambda: 'tool="serial_expect",code="rate_limited"} 744' in broker.get("metrics"))
        print_all(wild, bytes(random.Random(1).choices(b"ab", k=20_000)))
    until("all are cancelled", lambda: 'tool="serial_expect",code="cancelled"} 256' in broker.get("metrics"))


@pytest.mark.parametrize("kind", ["no newline", "random", "endless escape", "endless title", "panics"])
def test_a_board_prints_without_end(farm, kind):
    broker, wild = farm
    start, piece = {
        "no newline": (b"", b"x" * (1 << 20)),
        "random": (b"", random.Random(1).randbytes(1 << 20)),
        "endless escape": (b"\x1b[", b"1;" * (1 << 19)),
        "endless title": (b"\x1b]0;", b"t" * (1 << 20)),
        "panics": (b"", b"[    1.000000] Kernel panic - not syncing: again\r\nU-Boot 2024.01 (Jan 01 2024)\r\n" * 3000),
    }[kind]
    print_all(wild, text := start + piece * 24 + b"\r\n\r\nthe end\r\n")
    until("all of it is heard", lambda: "the end" in broker.data("serial_read", port="wild")["text"])
    broker.data("serial_screen", port="wild")
    assert broker.data("farm_search", devices=["wild"], pattern="^the end")["counts"] == {"wild": 1}
    assert broker.figure("process_resident_memory_bytes") < 128 << 20
    until("all of it is logged", lambda: broker.run("audit", "export", "wild", "--format", "raw").stdout == text)


def test_quick_replugs(farm, lab):
    """REPLUGS=1000 is the long run."""
    broker, link = farm[0], lab.folder / "wild"
    for number in range(int(os.environ.get("REPLUGS", 20))):
        with Lab(lab.folder) as plug:
            link.unlink()
            link.symlink_to((pty := Pty(plug)).path)
            if number == 0:
                broker.data("serial_disconnect", port="wild")
                broker.data("serial_connect", port="wild")
            pty.print(f"plug {number};".encode())
            until("it is heard", lambda n=number: f"plug {n};" in broker.data("serial_read", port="wild")["text"])
            link.unlink()
            link.symlink_to(lab.folder / "nothing")
