"""A real NATS server, and brokers that meet on it."""

import os
import subprocess

from harness import Broker, free_port, is_listening, until


class Nats:
    def __init__(self, lab, config="jetstream { store_dir: jetstream }", env=None):
        self.lab, self.port, self.env, self.brokers = lab, free_port(), env or {}, []
        (lab.folder / "nats.conf").write_text(config)
        self.start()

    def start(self):
        argv = ["/usr/sbin/nats-server", "-c", "nats.conf", "-a", "127.0.0.1", "-p", self.port, "-l", "nats.log"]
        self.process = self.lab.spawn(*argv, cwd=self.lab.folder, env=os.environ | self.env, stderr=subprocess.STDOUT)
        until("NATS listens", lambda: is_listening(self.port))

    def host(self, name, config="", cluster="", **options):
        own = f'[cluster]\nnats = "nats://127.0.0.1:{self.port}"\nhost = "{name}"\n{cluster}\n'
        self.brokers.append(Broker(self.lab.room(name), own + config, **options))
        return self.brokers[-1]

    def await_whole(self, devices):
        def is_whole(broker):
            status = broker.data("farm_status", limit=0)
            return (len(status["hosts"]), status["connected"], status["unanswered"]) == (len(self.brokers), devices, [])

        until("every host sees every device", lambda: all(map(is_whole, self.brokers)))
