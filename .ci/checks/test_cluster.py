"""Several brokers and a real NATS server."""

import base64
import itertools
import json
import os
import select
import shutil
import signal
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from browser import expect, open_device, shows, signed_in
from harness import PROJECT, Broker, Demo, Pty, certificate, u_boot, until

from cluster import Nats


def phone_host(lab, nats, name):
    """The demo's phone, behind its adb server, as a device of another broker."""
    demo = tomllib.loads((Demo(lab.room("demo")).folder / "state/demo.toml").read_text())
    phone = f'[[phone]]\nname = "pixel"\nserial = "{demo["phone"][0]["serial"]}"\n'
    return nats.host(name, phone, adb=f'server = "{demo["adb"]["server"]}"\nautostart = false')


def pair(lab, config="", devices=2, **options):
    nats, near, far = Nats(lab), Pty(lab), Pty(lab)
    hosts = nats.host("lab1", near.entry("near") + config), nats.host("lab2", far.entry("far"), **options)
    nats.await_whole(devices)
    return nats, near, far, *hosts


def test_three_hosts_are_one_farm(lab):
    # So small that every picture and long read must go in parts.
    nats, board, pty = Nats(lab, "jetstream { store_dir: jetstream }\nmax_payload: 4096"), u_boot(lab), Pty(lab)
    lab1, lab2, lab3 = (
        nats.host("lab1", pty.entry("local")),
        nats.host("lab2", board.entry("uboot")),
        phone_host(lab, nats, "lab3"),
    )
    nats.await_whole(3)
    board.power_on()
    assert lab1.data("serial_reach", port="uboot", state="bootloader")["state"] == "bootloader"
    assert lab3.run("run", "uboot", "echo across-$ver").stdout.startswith(b"across-")
    dump = lab1.data("serial_run", port="uboot@lab2", command="md 0 0x800", max_bytes=1 << 20)["output"]
    assert len(dump.splitlines()) == 512
    picture = lab1.data("de_screenshot")["jpeg_base64"]
    assert picture == lab3.data("de_screenshot")["jpeg_base64"] and len(base64.b64decode(picture)) > 4096
    call = until("it is logged", lambda: [c for c in lab2.records("uboot", "call") if c["tool"] == "serial_reach"])[0]
    assert (call["principal"], call["forwarded_by"]) == ("owner", "lab1")

    lease = lab1.data("lease_acquire", devices=["uboot", "pixel", "local"])
    assert lease["devices"] == ["local", "uboot", "pixel"]
    lab2.error("device_busy", "serial_run", port="uboot", command="version")
    steps = [{"tool": "serial_send", "arguments": {"text": "\r"}}]
    ran = lab3.data("farm_run", lease=lease["lease"], steps=steps)
    assert [(result["devices"], result["ok"]) for result in ran["results"]] == [(["local", "uboot"], True)]
    assert lab2.data("lease_acquire", lease=lease["lease"], ttl_s=900)["expires_at"] > lease["expires_at"]
    assert len(lab3.data("lease_release", lease=lease["lease"])["devices"]) == 3

    pty.print(b"across-here\n")
    found = until(
        "both are found", lambda: (f := lab3.data("farm_search", pattern="^across-"))["counts"].get("local") and f
    )
    assert [match["device"] for match in found["matches"]] == ["uboot", "local"]
    waited = lab3.data("farm_wait", pattern="^across-", mode="all", after={"uboot": 0, "local@lab1": 0})
    assert sorted(waited["cursors"]) == ["local", "uboot"] and len(waited["matches"]) == 2
    assert [port["host"] for port in lab3.data("serial_list_ports")["ports"]] == ["lab1", "lab2"]
    assert [phone["name"] for phone in lab1.data("de_list_devices")["devices"]] == ["pixel"]

    page = signed_in(lab, lab1)
    open_device(page, "uboot@lab2")
    shows(page, "=> ")
    page.keyboard.type("echo typed-$?\n")
    shows(page, "typed-0")
    open_device(page, "pixel@lab3")
    page.get_by_role("button", name="Elements").click()
    page.locator('.element[title*="Counter"]').click()
    until("the app is open", lambda: "counter" in lab3.data("de_foreground_app")["package"])
    lab3.process.kill()
    expect(page.locator("header")).to_contain_text("unreachable")


def test_a_name_on_two_hosts_is_ambiguous_and_a_dead_hosts_devices_stay_listed(lab):
    nats, ptys = Nats(lab), [Pty(lab), Pty(lab)]
    lab1, lab2 = nats.host("lab1", ptys[0].entry()), nats.host("lab2", ptys[1].entry())
    nats.await_whole(2)
    for tool, arguments in [("serial_send", {"port": "dut", "text": "x"}), ("lease_acquire", {"devices": ["dut"]})]:
        assert lab1.error("ambiguous_target", tool, **arguments)["candidates"] == ["dut@lab1", "dut@lab2"]
    lab1.data("serial_send", port="dut@lab2", text="2")
    lab1.data("serial_send", port="dut@lab1", text="1")
    assert [pty.read(1) for pty in ptys] == [b"1", b"2"]
    first = lab1.data("farm_status", limit=1)
    second = lab1.data("farm_status", limit=1, after=first["next"])
    assert ([page["devices"][0]["host"] for page in (first, second)], second["next"]) == (["lab1", "lab2"], None)
    twin = Broker(
        lab.room("twin"), f'[cluster]\nnats = "127.0.0.1:{nats.port}"\nhost = "lab2"\n{Pty(lab).entry("odd")}'
    )
    until("the twin stays out", lambda: "Another broker is called lab2" in (twin.folder / "broker.log").read_text())
    assert lab1.data("farm_status")["total"] == 2
    lab2.stop_and_verify()
    lab2.start(lab, "serve")
    nats.await_whole(2)
    assert [device["name"] for device in lab1.data("farm_status")["devices"]] == ["dut", "dut"]
    twin.stop_and_verify()
    lab2.process.kill()
    for broker in lab1, nats.host("lab3"):
        status = broker.data("farm_status")
        assert [device["status"] for device in status["devices"]] == ["connected", "unreachable"]
        assert status["unanswered"] == broker.data("farm_search", pattern="x")["unanswered"] == ["lab2"]
        assert broker.error("device_offline", "serial_send", port="dut@lab2", text="x")["effect"] == "none"
    lab1.error("device_offline", "lease_acquire", devices=["*"])
    assert lab1.data("farm_status")["leased"] == 0


def test_the_owner_applies_its_policy_and_the_forwarder_its_tokens(lab):
    _, _, far, lab1, lab2 = pair(lab, writes=False)
    assert "device's host is read-only" in lab1.error("write_disabled", "serial_send", port="far", text="x")["message"]
    assert "cluster.role" in lab1.error("device_not_allowed", "approve", host="lab2")["message"]
    far.print(b"private\n")
    lab1.data("serial_expect", port="far", pattern="private", after_seq=0)
    lab1.token = lab1.run("token", "create", "narrow", "--devices", "*@lab1").stdout.decode().strip()
    lab1.error("device_not_allowed", "serial_read", port="far@lab2")
    lab1.error("device_not_found", "serial_read", port="far")
    for tool, arguments in [("farm_status", {}), ("serial_list_ports", {}), ("farm_search", {"pattern": "private"})]:
        assert '"far"' not in json.dumps(lab1.data(tool, **arguments))
    lab2.stop_and_verify()


def test_a_lease_is_all_or_nothing_and_a_dead_requesters_runs_out(lab):
    nats, _, _, lab1, lab2 = pair(lab)
    lab3 = nats.host("lab3")
    nats.await_whole(2)
    blocker = lab2.data("lease_acquire", devices=["far"])["lease"]
    for request in {"devices": ["near", "far"]}, {"count": 2}:
        lab3.error("device_busy", "lease_acquire", **request)
        assert lab3.data("farm_status")["leased"] == 1
    lab3.data("lease_release", lease=lab3.data("lease_acquire", count=1)["lease"])
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(lab3.data, "lease_acquire", devices=["near", "far"], wait_s=60, ttl_s=2)
        until("it is queued", lambda: "dutbroker_lease_requests_waiting 1" in lab2.get("metrics"))
        lab1.data("lease_release", lease=blocker)
        assert queued.result()["devices"] == ["near", "far"]
    lab3.process.kill()
    assert len(lab1.data("lease_acquire", count=2, wait_s=60)["devices"]) == 2


def test_nothing_is_claimed_or_left_held_that_was_lost_with_nats(lab):
    nats, _, _, lab1, lab2 = pair(lab, '[[board]]\nname = "kit"\nuarts = ["near"]\n', devices=3)
    lab1.data("serial_send", port="far", text="x", write_id="sent")
    blocker = lab2.data("lease_acquire", devices=["far"])["lease"]
    lab1.error("invalid_param", "serial_mark", port="near", label=f"I hold {blocker}")
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(lab1.error, "device_offline", "lease_acquire", devices=["far"], wait_s=60, ttl_s=86400)
        until("it is queued", lambda: lab2.figure("lease_requests_waiting"))
        nats.process.kill()
        lab2.data("lease_release", lease=blocker)
        queued.result()
    lab1.error("WRITE_AMBIGUOUS", "serial_send", port="far", text="x", write_id="sent")
    waited = lab2.error("device_offline", "farm_wait", devices=["kit"], pattern="x", mode="all")
    assert waited["missing"] == {"device_offline": ["near"]}
    shutil.rmtree(lab.folder / "jetstream")
    nats.start()
    until("it is given back", lambda: lab2.data("farm_status", devices=["far"])["leased"] == 0, 20)
    until("the checkpoints are back", lambda: lab2.run("audit", "verify", "--cluster").returncode == 0)


def test_a_caller_who_goes_away_cancels_its_call_on_the_other_host(lab):
    _, _, _, lab1, lab2 = pair(lab)
    for count, victim in enumerate([None, lab1.process], 1):
        caller = lab.spawn(*lab1.argv, "call", "serial_expect", '{"port": "far", "pattern": "x", "timeout_ms": 600000}')
        until("it waits", lambda n=count: len(lab2.records("far", "expect")) == 2 * n - 1)
        (victim or caller).kill()
        until("it is cancelled", lambda n=count: [c["code"] for c in lab2.records("far", "call")] == ["cancelled"] * n)


@pytest.mark.parametrize("victim", ["nats", "owner", "stalled"])
def test_no_write_is_repeated_and_every_effect_is_true_when_a_part_dies(lab, victim):
    nats, near, far, lab1, lab2 = pair(lab)
    answers, heard, numbers, stop = {}, bytearray(), itertools.count(), threading.Event()

    def write(is_keyed):
        while not stop.is_set():
            text = f"<{next(numbers)}>"
            answers[text] = lab1.call("serial_send", port="far", text=text, write_id=text if is_keyed else None)

    def listen():
        while not stop.is_set():
            heard.extend(os.read(far.master, 65536) if select.select([far.master], [], [], 0.05)[0] else b"")

    def count(effect):
        return sum(answer.get("error", {"effect": "done"})["effect"] == effect for answer in list(answers.values()))

    with ThreadPoolExecutor(9) as pool:
        lab.callback(stop.set)
        jobs = [pool.submit(listen), *(pool.submit(write, index % 2) for index in range(8))]
        try:
            until("writes flow", lambda: count("done") > 200)
            process = lab2.process if victim == "owner" else nats.process
            process.send_signal(signal.SIGSTOP if victim == "stalled" else signal.SIGKILL)
            until("answers are lost, and then writes are refused", lambda: count("maybe") and count("none"))
            lab1.data("serial_send", port="near", text="still")
            assert near.read(5) == b"still"
            {
                "nats": nats.start,
                "owner": lambda: lab2.start(lab, "serve"),
                "stalled": lambda: process.send_signal(signal.SIGCONT),
            }[victim]()
            done = count("done")
            until("writes flow again", lambda: count("done") > done + 200)
        finally:
            stop.set()
        [job.result() for job in jobs]
    lab1.data("serial_send", port="far", text="<end>")
    while not heard.endswith(b"<end>"):
        heard.extend(far.read(1))
    times = {f"{word}>": 0 for word in heard.decode().split(">")}
    assert len(times) - 1 == heard.count(b">"), "a write was repeated"
    for text, answer in answers.items():
        effect = answer.get("error", {"effect": "done"})["effect"]
        if effect == "maybe":
            assert answer["error"]["code"] == "WRITE_AMBIGUOUS"
            status = lab1.call("write_status", device="far", write_id=answer["error"]["write_id"])
            assert status["ok"] or "safe to repeat" in status["error"]["message"], status
            effect = status["data"]["effect"] if status["ok"] else "none"
            assert effect != "maybe" or victim == "owner"
        assert effect == "maybe" or (text in times) == (effect == "done"), (text, answer)
    lab2.stop_and_verify()


def test_a_history_that_was_rewritten_and_signed_again_is_caught(lab):
    _, _, far, _, lab2 = pair(lab)
    lab2.stop_and_verify()
    state, earlier = lab2.folder / "state", lab.folder / "earlier"
    shutil.copytree(state, earlier)
    for text in "what really happened", "what is claimed instead, at greater length":
        shutil.rmtree(state)
        shutil.copytree(earlier, state)
        lab2.start(lab, "serve")
        lab2.data("serial_mark", port="far", label=text)
        until("it is in the cluster", lambda: "dutbroker_cluster_connected 1" in lab2.get("metrics"))
        lab2.stop_and_verify()
        report = lab2.run("audit", "verify", "--cluster")
        assert report.returncode == ("claimed" in text), report
    assert b"far/00000002" in report.stdout and b"rewritten since it was signed" in report.stdout


def test_the_documented_permissions_suffice_over_tls_and_keep_a_host_to_its_name(lab):
    authority = certificate(lab.folder, "nats")
    config = (PROJECT / "config/nats.conf").read_text().replace("/var/lib/nats", "jetstream")
    nats, pty = Nats(lab, config, {"LAB1_PASSWORD": "first", "LAB2_PASSWORD": "second"}), Pty(lab)
    for user, password in ("lab1", "first"), ("lab2", "second"):
        (lab.folder / f"{user}.secret").write_text(f"{password}\r\n")

    def access(user):
        return f'user = "{user}"\npassword_file = "../{user}.secret"\ntls_ca = "{authority}"'

    lab1, lab2 = nats.host("lab1", cluster=access("lab1")), nats.host("lab2", pty.entry(), access("lab2"))
    nats.await_whole(1)
    lab1.data("serial_send", text="x")
    assert pty.read(1) == b"x"
    until("a checkpoint is there", lambda: lab2.run("audit", "verify", "--cluster").returncode == 0)
    assert "Violation" not in (lab.folder / "nats.log").read_text()
    impostor = nats.host("lab3", cluster=access("lab1"))
    until("it is refused", lambda: "Violation" in (impostor.folder / "broker.log").read_text())
    assert list(lab1.data("farm_status")["hosts"]) == ["lab1", "lab2"]
