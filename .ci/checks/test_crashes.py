"""SIGKILL at random moments under load. CRASH_ROUNDS=1000 is the long run."""

import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Broker, Lab
from witness import Witness, attempt

ROUNDS = int(os.environ.get("CRASH_ROUNDS", 20))


# Each round verifies all the logs, so a long run starts afresh now and then.
@pytest.mark.parametrize("first", range(0, ROUNDS, 50))
def test_no_crash_breaks_a_promise(lab, first):
    boards, dice = [Witness(lab, name) for name in ("free", "busy", "leased", "churn")], random.Random(first)
    broker = Broker(lab, "".join(board.entry(board.name) for board in boards) + "[audit]\nsegment_kib = 32\n")
    lease = broker.data("lease_acquire", devices=["leased"], ttl_s=86400)
    churn = {"handle": None, "is_certain": True}

    def work(board, stop):
        arguments = {"lease": lease["lease"]} if board.name == "leased" else {}
        board.settle(broker, **arguments)
        while not stop.is_set():
            board.say(100 if board.name == "busy" else 1)
            board.write(broker, **arguments)
            board.mark(broker)

    def take_and_release(stop):
        while not stop.is_set() and churn["is_certain"]:
            held = churn["handle"]
            request = ("lease_release", {"lease": held}) if held else ("lease_acquire", {"devices": ["churn"]})
            answer = attempt(broker, request[0], **request[1])
            churn.update(handle=answer.get("data", {}).get("lease"), is_certain=answer["ok"])
            stop.wait(0.03)

    for _ in range(min(50, ROUNDS - first)):
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            jobs = [*(pool.submit(work, board, stop) for board in boards[:3]), pool.submit(take_and_release, stop)]
            stop.wait(dice.uniform(0, 0.25))
            broker.process.kill()
            stop.set()
            [job.result() for job in jobs]
        broker.process.wait()
        broker.verify()
        if dice.random() < 0.2:
            with Lab(lab.folder) as early:
                starting = early.spawn(*broker.argv, "serve", stderr=subprocess.DEVNULL)
                threading.Event().wait(dice.uniform(0, 0.02))
                starting.kill()
        broker.start(lab, "serve")
        leases = {device["name"]: device.get("lease") for device in broker.data("farm_status")["devices"]}
        assert leases["leased"]["expires_at"] == lease["expires_at"] and not leases["free"]
        assert not churn["is_certain"] or bool(leases["churn"]) == bool(churn["handle"])
        broker.call("lease_release", device="churn")
        churn.update(handle=None, is_certain=True)
    broker.stop_and_verify()
    for board in boards[:3]:
        board.check_writes(broker)
        board.check_output(broker)
        print(board.name, len(board.effects), "writes,", list(board.effects.values()).count("maybe"), "ambiguous")
