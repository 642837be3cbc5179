"""dutbroker and its serial peers, behind one face. Only dutbroker and conserver write a log."""

import contextlib
import os
import signal
import subprocess

from clients import Stdio
from harness import BINARY, Broker, Lab, Pty, free_port, until


def broker_for(lab: Lab, ptys: list[Pty], config: str = "") -> Broker:
    broker = Broker(lab, "".join(pty.entry(f"p{number}") for number, pty in enumerate(ptys)) + config)
    broker.await_connected()
    return broker


class Dutbroker:
    program = BINARY

    def __init__(self, lab: Lab, ptys: list[Pty]) -> None:
        self.broker = broker_for(lab, ptys)
        self.pid, self.call = self.broker.process.pid, Stdio(lab, *self.broker.argv, "mcp")

    def exchange(self, text: str, answer: str) -> None:
        self.call("serial_send", {"port": "p0", "text": text, "expect": answer})

    def wait_for(self, text: str) -> None:
        self.call("serial_expect", {"port": "p0", "pattern": text, "after_seq": 0, "timeout_ms": 600_000})


class Crate:
    program = "serial-mcp"

    def __init__(self, lab: Lab, ptys: list[Pty]) -> None:
        self.call = Stdio(lab, self.program, env={"PATH": os.environ["PATH"], "HOME": str(lab.folder)})
        self.pid = self.call.process.pid
        self.first, *_ = (self.call("open", {"port": pty.path})["connection_id"] for pty in ptys)

    def exchange(self, text: str, answer: str) -> None:
        request = {"connection_id": self.first, "data": text, "match": {"pattern": answer}, "timeout_ms": 9000}
        assert self.call("transact", request)["read"]["matched"]


class PyPi:
    program = "serial_mcp"

    def __init__(self, lab: Lab, ptys: list[Pty]) -> None:
        env = {"PATH": os.environ["PATH"], "HOME": str(lab.folder), "SERIAL_MCP_MAX_CONNECTIONS": "9999"}
        self.call = Stdio(lab, self.program, env=env)
        self.pid = self.call.process.pid
        self.first, *_ = (self.call("serial.open", {"port": pty.path})["connection_id"] for pty in ptys)

    def exchange(self, text: str, answer: str) -> None:
        self.call("serial.write", {"connection_id": self.first, "data": text})
        self.wait_for(answer)

    def wait_for(self, text: str) -> None:
        request = {"connection_id": self.first, "delimiter": text, "max_bytes": 1 << 20, "timeout_ms": 9000}
        while text not in self.call("serial.read_until", request)["data"]:
            pass


class Conserver:
    program = "conserver"

    def __init__(self, lab: Lab, ptys: list[Pty]) -> None:
        self.log, config = lab.folder / "p0", lab.folder / "conserver.cf"
        common = f"default * {{ master 127.0.0.1; type device; baud 115200; parity none; logfile {lab.folder}/&; }}\n"
        ports = "".join(f"console p{number} {{ device {pty.path}; }}\n" for number, pty in enumerate(ptys))
        config.write_text(f"config * {{ sslrequired no; }}\naccess * {{ trusted 127.0.0.1; }}\n{common}{ports}")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
        self.pid = lab.spawn(self.program, "-C", config, "-M", "127.0.0.1", "-p", free_port(), **quiet).pid
        lab.callback(os.killpg, self.pid, signal.SIGTERM)
        until("it logs", lambda: sum(path.stat().st_size > 0 for path in lab.folder.glob("p*")) == len(ptys))

    def wait_for(self, text: str) -> None:
        def has_come() -> bool:
            with self.log.open("rb") as log:
                with contextlib.suppress(OSError):
                    log.seek(-100, os.SEEK_END)
                return text.encode() in log.read()

        until("it is logged", has_come, 600)
