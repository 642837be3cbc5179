"""Starts the broker and its real counterparts, all on loopback and all ended with the test."""

import contextlib
import json
import os
import re
import select
import socket
import subprocess
import time
import tty
import urllib.request
from pathlib import Path

BINARY = os.environ["DUTBROKER"]
PROJECT = Path(__file__).parents[2]
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(what, holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Lab(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def room(self, name):
        """A lab with a folder of its own, which ends with this one."""
        (self.folder / name).mkdir()
        return self.enter_context(Lab(self.folder / name))

    def spawn(self, *argv, **options):
        process = self.enter_context(subprocess.Popen([str(word) for word in argv], **options))
        self.callback(process.terminate)
        return process


class Broker:
    """`config` is TOML, and may go on with the [adb] table. Writes are on."""

    def __init__(self, lab, config="", adb="enabled = false", env=None, allow=(), writes=True, starts=True):
        self.folder = lab.folder
        self.argv = [BINARY, "--config", str(self.folder / "config.toml")]
        own = f'state_dir = "state"\nhttp.listen = "127.0.0.1:0"\nserial.allow = {list(allow)}\n'
        own += "allow_write = true\n" * writes
        (self.folder / "config.toml").write_text(f"{own}[adb]\n{adb}\n{config}")
        if starts:
            self.start(lab, "serve", env=env)

    def start(self, lab, *words, env=None):
        log = self.folder / "broker.log"
        with log.open("w") as output:
            self.process = lab.spawn(*self.argv, *words, stdout=output, stderr=output, env=env)

        def address():
            if self.process.poll() is not None:
                raise ChildProcessError(log.read_text())
            return re.search(r"http://127\.0\.0\.1:\d+(?=[./])", log.read_text())

        self.url = until("the broker listens", address).group()
        self.token = (self.folder / "state/token").read_text().strip()

    def get(self, path, body=None):
        kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        request = urllib.request.Request(f"{self.url}/{path}", body, {"Authorization": f"Bearer {self.token}", **kinds})
        with HTTP.open(request, timeout=300) as response:
            return response.read().decode()

    def call(self, tool, /, **arguments):
        return json.loads(self.get(f"api/tools/{tool}", json.dumps(arguments).encode()))

    def data(self, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert answer["ok"], answer
        return answer["data"]

    def error(self, code, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert not answer["ok"] and answer["error"]["code"] == code, answer
        return answer["error"]

    def run(self, *words):
        return subprocess.run([*self.argv, *map(str, words)], capture_output=True, timeout=120, check=False)

    def records(self, device, kind):
        lines = self.run("audit", "export", device, "--format", "jsonl").stdout.splitlines()
        return [json.loads(line) for line in lines if f'"kind":"{kind}"'.encode() in line[:40]]

    def figure(self, name):
        return float(re.search(rf"^dutbroker_{name} (.*)", self.get("metrics"), re.M).group(1))

    def verify(self):
        report = self.run("audit", "verify")
        assert report.returncode == 0 and b"intact: " in report.stdout, report
        return report.stdout.decode()

    def await_connected(self):
        until(
            "the ports are open",
            lambda: {p["status"] for p in self.data("serial_list_ports")["ports"]} == {"connected"},
        )

    def stop_and_verify(self):
        self.process.terminate()
        assert self.process.wait(10) == 0
        return self.verify()


def certificate(folder, name):
    """Its own authority, for 127.0.0.1."""
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
    facts = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE", "-subj", "/CN=lab"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *facts], capture_output=True, check=True
    )
    return folder / f"{name}.crt"


class Demo(Broker):
    def __init__(self, lab, binary=BINARY):
        self.folder = lab.folder
        self.argv = [binary, "--config", str(self.folder / "state/demo.toml")]
        self.start(lab, "demo", "--port", "0", "--state-dir", self.folder / "state")


def image(name):
    return str(Path(os.environ["BOARD_IMAGES"]) / name)


class Qemu:
    """A machine that is powered off, with its console on a pty."""

    def __init__(self, lab, program, *options):
        self._monitor = socket.socket(socket.AF_UNIX)
        lab.callback(self._monitor.close)
        path = lab.folder / f"monitor-{id(self)}"
        common = ["-accel", "tcg", "-nic", "none", "-display", "none", "-S", "-serial", "pty"]
        lab.spawn(
            program,
            *options,
            *common,
            "-monitor",
            f"unix:{path},server,nowait",
            stdout=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
        )
        until("QEMU listens", lambda: self._monitor.connect_ex(str(path)) == 0)
        self._answer()
        self.pty = re.search(r"/dev/pts/\d+", self.command("info chardev")).group()

    def _answer(self):
        text = b""
        while not text.endswith(b"\n(qemu) "):
            piece = self._monitor.recv(65536)
            assert piece, "QEMU has ended"
            text += piece
        return text.decode()

    def command(self, line):
        self._monitor.sendall(f"{line}\n".encode())
        return self._answer()

    def entry(self, name="dut"):
        return f'[[uart]]\nname = "{name}"\npath = "{self.pty}"\n'

    def power_on(self):
        # QEMU drops output until it finds the pty open. It looks once a second, and has no event for that.
        time.sleep(1.5)
        self.command("cont")


def u_boot(lab):
    return Qemu(
        lab, "qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a57", "-m", "256", "-bios", image("u-boot.bin")
    )


def linux(lab, *options, initrd=None):
    """It reboots a second after a panic."""
    boot = ["-kernel", image("vmlinuz"), "-initrd", initrd or image("initrd.cpio")]
    arguments = "console=ttyS0,115200 panic=1 sysrq_always_enabled printk.devkmsg=on"
    (lab.folder / "password").write_text("open-sesame\n")
    return Qemu(lab, "qemu-system-x86_64", "-m", "512", *boot, "-append", arguments, *options)


LOGIN = 'login = { user = "root", password_file = "password" }\n'


def microbit(lab):
    return Qemu(lab, "qemu-system-arm", "-M", "microbit", "-device", f"loader,file={image('microbit.hex')}")


def powered(lab, board, config=""):
    broker = Broker(lab, board.entry() + config)
    broker.await_connected()
    board.power_on()
    return broker


class Pty:
    """A line whose far end is `master`."""

    def __init__(self, lab):
        self.master, port = os.openpty()
        lab.callback(os.close, self.master)
        lab.callback(os.close, port)
        tty.setraw(port)
        self.port, self.path = port, os.ttyname(port)

    def entry(self, name="dut"):
        return f'[[uart]]\nname = "{name}"\npath = "{self.path}"\n'

    def print(self, text):
        os.write(self.master, text)

    def read(self, count):
        got = b""
        while len(got) < count:
            assert select.select([self.master], [], [], 60)[0], f"only {got!r} came"
            got += os.read(self.master, count - len(got))
        return got
