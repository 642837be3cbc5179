"""The broker inside a real kernel, on real ttyUSB nodes: QEMU's FTDI adapters under the ftdi_sio driver."""

import json
import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

from harness import BINARY, LOGIN, image, linux, powered, until

CONFIG = """state_dir = "/tmp/state"
allow_write = true
adb.enabled = false
[[uart]]
name = "by-serial"
usb = { serial = "ONE" }
[[uart]]
name = "twin"
usb = { serial = "TWIN" }
"""


def initrd_with_broker(folder):
    root = folder / "root"
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", BINARY], text=True))
    for source, target in [(BINARY, "/bin/dutbroker"), *zip(libraries, libraries, strict=True)]:
        (root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / target[1:])
    (root / "config.toml").write_text(CONFIG)
    archive = subprocess.check_output("find . | cpio -o -H newc --quiet", shell=True, cwd=root)
    (folder / "initrd").write_bytes(Path(image("initrd.cpio")).read_bytes() + archive)
    return folder / "initrd"


class Guest:
    """The broker in the machine, reached through the machine's console by a broker outside."""

    def __init__(self, lab):
        self.lab, self.plugs = lab, 0
        self.machine = linux(lab, "-device", "qemu-xhci,id=usb", initrd=initrd_with_broker(lab.folder))
        self.console = powered(lab, self.machine, LOGIN)
        self.console.data("serial_reach", timeout_ms=120000)
        self.run("for m in usb-common usbcore xhci-hcd xhci-pci usbserial ftdi_sio; do insmod /lib/modules/$m.ko; done")
        self.run("export DUTBROKER_CONFIG=/config.toml; dutbroker serve 2>/tmp/log &")
        self.run("until [ -s /tmp/log ]; do sleep 0.1; done")

    def run(self, command):
        return self.console.data("serial_run", command=command, timeout_ms=120000)["output"]

    def call(self, tool, **arguments):
        answer = json.loads(self.run(f"dutbroker call {tool} {shlex.quote(json.dumps(arguments))} | cat"))
        return answer.get("data") or answer["error"]

    def port(self, name, holds):
        def found():
            return next((p for p in self.call("serial_list_ports")["ports"] if p["name"] == name and holds(p)), None)

        return until(f"{name} is as expected", found)

    def connected(self, name):
        return self.port(name, lambda port: port["status"] == "connected")

    def plug(self, serial, usb_port):
        """Returns the board's end of the line."""
        self.plugs += 1
        path = self.lab.folder / f"line{self.plugs}"
        self.machine.command(f"chardev-add socket,id=line{self.plugs},path={path},server=on,wait=off")
        line = self.lab.enter_context(socket.socket(socket.AF_UNIX))
        line.settimeout(60)
        line.connect(str(path))
        self.machine.command(
            f"device_add usb-serial,id=at{usb_port},port={usb_port},chardev=line{self.plugs},serial={serial}"
        )
        return line

    def unplug(self, usb_port, name):
        self.machine.command(f"device_del at{usb_port}")
        self.port(name, lambda port: port["status"] == "disconnected")

    def exchange(self, name, line, word):
        cursor = self.call("serial_send", port=name, text=word)["cursor"]
        assert line.recv(len(word), socket.MSG_WAITALL) == word.encode()
        line.sendall(word.upper().encode())
        assert self.call("serial_expect", port=name, pattern=word.upper(), after_seq=cursor)["match"]


def test_adapters_are_followed_across_names_and_twins_are_never_guessed(lab):
    guest = Guest(lab)
    line = guest.plug("ONE", 1)
    first = guest.connected("by-serial")
    assert (first["path"], first["vid"], first["serial_number"], first["interface"]) == (
        "/dev/ttyUSB0",
        "0403",
        "ONE",
        0,
    )
    guest.exchange("by-serial", line, "first")
    session = guest.call("serial_connect", port="by-serial")["session_id"]
    assert (
        guest.call("serial_control", port="by-serial", sequence="arduino", break_ms=10, baud_rate=9600)["dtr"] is True
    )
    assert 'dutbroker_line_errors_total{device="by-serial",kind="overrun"} 0' in guest.run(
        "ifconfig lo up; wget -qO- http://127.0.0.1:8033/metrics | grep line_errors"
    )

    # Another adapter takes its node, and it returns in another socket.
    guest.unplug(1, "by-serial")
    guest.plug("TWO", 2)
    assert guest.port("usb-two-if0", lambda port: True)["path"] == "/dev/ttyUSB0"
    guest.call("serial_connect", port="/dev/ttyUSB0")
    line = guest.plug("ONE", 3)
    assert guest.connected("by-serial")["path"] == "/dev/ttyUSB1"
    guest.exchange("by-serial", line, "second")
    again = guest.call("serial_connect", port="by-serial")
    assert (again["session_id"], again["connection_epoch"], again["line"]) == (session, 2, "9600 8N1")

    # A port that was opened by its node is followed too, and not mistaken for the next adapter there.
    guest.call("serial_disconnect", port="twin")
    guest.unplug(2, "usb-two-if0")
    guest.unplug(3, "by-serial")
    guest.plug("TWIN", 1)
    guest.plug("TWIN", 2)
    guest.run("until [ -e /dev/ttyUSB1 ]; do sleep 0.1; done")
    line = guest.plug("TWO", 4)
    assert guest.connected("usb-two-if0")["path"] == "/dev/ttyUSB2"
    guest.exchange("usb-two-if0", line, "third")

    refusal = guest.call("serial_connect", port="twin")
    assert refusal["message"].count("position = ") == 2, refusal
    names = [port["name"] for port in guest.call("serial_list_ports")["ports"]]
    assert len([name for name in names if re.fullmatch(r"usb-\d+-[12]-if0", name)]) == 2, names
