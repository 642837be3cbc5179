"""A real adb server of our own, which looks for no other device, and stand-in phones behind it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from harness import Broker, free_port, is_listening, until

SHARED = Path(__file__).resolve().parents[3] / "shared"


class Adb:
    def __init__(self, lab):
        self.lab, self.port = lab, free_port()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(lab.folder), "ANDROID_ADB_SERVER_PORT": str(self.port)}
        self.env |= {"ADB_EMU": "0", "ADB_MDNS": "0", "ADB_USB": "0", "ADB_LOCAL_TRANSPORT_MAX_PORT": "1"}

    def start(self):
        self.process = self.lab.spawn("adb", "nodaemon", "server", env=self.env, stderr=subprocess.DEVNULL)
        until("adb listens", lambda: is_listening(self.port))
        return self

    def run(self, *words):
        subprocess.run(["adb", *words], env=self.env, check=True, capture_output=True, timeout=60)

    def attach(self, phone):
        self.run("connect", phone.serial)
        self.run("-s", phone.serial, "wait-for-device")
        return phone

    def broker(self, config="", adb="autostart = false"):
        return Broker(self.lab, config, f'server = "127.0.0.1:{self.port}"\n{adb}', self.env)


class Standin:
    def __init__(self, lab, screen, *options):
        self._log, self._control = lab.folder / f"inputs-{id(self)}", lab.folder / f"control-{id(self)}"
        files = ["--screens", SHARED / "screens", "--log", self._log, "--control", self._control]
        argv = [sys.executable, "-m", "standin_phone", "--port", 0, "--screen", screen, *files, *options]
        self.process = lab.spawn(*argv, cwd=SHARED, stdout=subprocess.PIPE, text=True)
        self.serial = self.process.stdout.readline().strip()
        assert self.serial, "the stand-in phone did not start"

    def set(self, **control):
        self._control.write_text(json.dumps(control))

    def inputs(self, event):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]


def online(broker):
    answer = broker.call("de_list_devices")
    return [device["serial"] for device in answer.get("data", {}).get("devices", []) if device["online"]]
