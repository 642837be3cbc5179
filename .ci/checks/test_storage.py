"""A disk that fails, fills up or loses power, and a clock that steps back. POWER_CUTS=200 is the long run."""

import contextlib
import itertools
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Broker, Lab, Pty, until
from witness import Witness, attempt

SMALL_SEGMENTS = "[audit]\nsegment_kib = 4\n"


@pytest.fixture(scope="module")
def bad_disk(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("shim") / "bad_disk.so", Path(__file__).with_name("bad_disk.rs")
    subprocess.run(
        ["clippy-driver", "-Dwarnings", "-O", "--edition=2024", "--crate-type=cdylib", source, "-o", library],
        check=True,
    )
    return lambda lab, plan: {"LD_PRELOAD": str(library), "BAD_DISK": f"{lab.folder}/state {plan}"}


def a_days_work(broker, board):
    for _ in range(2):
        board.say(60)
        lease = attempt(broker, "lease_acquire", devices=["dut"], ttl_s=0.1).get("data", {}).get("lease")
        board.write(broker, lease=lease)
        attempt(broker, "lease_release", lease=lease)
        board.mark(broker)


@pytest.mark.parametrize("span", ["once", "always"])
@pytest.mark.parametrize("call", ["write", "sync", "rename"])
def test_every_nth_call_may_fail(lab, bad_disk, call, span):
    for number in itertools.count(1):
        (lab.folder / str(number)).mkdir()
        with Lab(lab.folder / str(number)) as room:
            board = Witness(room, "dut")
            broker = Broker(room, board.entry() + SMALL_SEGMENTS, starts=False)
            # It may refuse to start, but only for the cause that it was given.
            try:
                broker.start(room, "serve", env=bad_disk(room, f"{call} {number} {span}"))
            except ChildProcessError as refusal:
                assert "Input/output error" in str(refusal)
            else:
                a_days_work(broker, board)
                broker.process.terminate()
                assert broker.process.wait(10) in (0, 1)
                broker.verify()
            broker.start(room, "serve")
            for text in list(board.effects):
                board.write(broker, text)
            a_days_work(broker, board)
            broker.stop_and_verify()
            board.check_writes(broker)
            board.check_output(broker)
            if not (room.folder / "state.hit").exists():
                break
    print(call, span, number - 1)
    assert number > 4


def cut_power(state, synced, dice):
    notes = state.with_suffix(".synced")
    for length, path in (line.split(" ", 1) for line in notes.read_text().splitlines()):
        synced[path] = max(int(length), synced.get(path, 0))
    for path in state.glob("audit/*/*.jsonl"):
        content = path.read_bytes()
        kept = min(synced.get(str(path), 0), len(content))
        start = dice.choice([kept, dice.randint(kept, len(content)), len(content)])
        hole = min(512, len(content) - start)
        ending = dice.choice(
            [b"", bytes(len(content) - start), (b"\0" + dice.randbytes(511))[:hole] + content[start + hole :]]
        )
        path.write_bytes(content[:start] + ending)
        synced[str(path)] = start + len(ending)
    notes.unlink()


def test_a_power_cut_is_no_tampering_and_tampering_after_one_still_shows(lab, bad_disk):
    board, dice, synced, env = Witness(lab, "dut"), random.Random(1), {}, bad_disk(lab, "nothing 1 once")
    broker = Broker(lab, board.entry() + SMALL_SEGMENTS, env=env)
    for cut in range(int(os.environ.get("POWER_CUTS", 15))):
        for _ in range(dice.randint(1, 4)):
            a_days_work(broker, board)
        if cut % 10 == 5:
            signed = lab.folder / "state/audit/_broker/checkpoint.json"
            old = signed.read_bytes()
            until("a checkpoint is signed", lambda old=old, file=signed: file.read_bytes() != old)
            a_days_work(broker, board)
        broker.process.kill()
        broker.process.wait()
        cut_power(lab.folder / "state", synced, dice)
        broker.verify()
        broker.start(lab, "serve", env=env)
    assert "torn by a crash" in broker.stop_and_verify()
    board.check_writes(broker, are_logged=False)
    for path in dice.sample(
        [path for path in sorted(lab.folder.glob("state/audit/dut/*.jsonl")) if path.stat().st_size], 15
    ):
        content, place = path.read_bytes(), dice.randrange(path.stat().st_size)
        for altered in content[:place], content[:place] + bytes([0 if content[place] else 1]) + content[place + 1 :]:
            path.write_bytes(altered)
            assert broker.run("audit", "verify").returncode == 1, (path, place)
        path.write_bytes(content)


def test_an_edit_after_a_crash_is_not_taken_for_a_torn_end(lab):
    broker = Broker(lab, Pty(lab).entry())
    broker.data("serial_send", text="rm -rf", write_id="1")
    broker.process.kill()
    broker.process.wait()
    (segment,) = lab.folder.glob("state/audit/dut/*")
    segment.write_text(segment.read_text().replace("rm -rf", "ls -la"))
    broker.start(lab, "serve")
    broker.process.terminate()
    broker.process.wait()
    assert b"altered" in broker.run("audit", "verify").stdout


def test_a_clock_that_steps_back_hides_nothing_and_shortens_no_wait(lab, bad_disk):
    board = Witness(lab, "dut")
    broker = Broker(lab, board.entry(), env=bad_disk(lab, "clock 400 always"))
    a_days_work(broker, board)
    broker.data("lease_acquire", devices=["dut"], ttl_s=3, wait_s=10)
    assert not (lab.folder / "state.hit").exists()
    while not (lab.folder / "state.hit").exists():
        board.mark(broker)
    until("the lease has run out", lambda: broker.data("farm_status")["leased"] == 0, 15)
    a_days_work(broker, board)
    broker.error("timeout", "serial_expect", pattern="never", timeout_ms=50)
    assert broker.data("farm_search", pattern="^line")["counts"] == {"dut": board.printed.count(b"\n")}
    broker.stop_and_verify()
    board.check_writes(broker)
    board.check_output(broker)


def test_a_filesystem_that_is_really_full(lab):
    (disk := lab.folder / "state").mkdir()
    board = Witness(lab, "dut")
    broker = Broker(lab, board.entry(), starts=False)
    # In a mount namespace of its own, which ends with it.
    script = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    outside, broker.argv = (
        broker.argv,
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk, *broker.argv],
    )
    (disk / "token").write_text("the real one is inside")
    broker.start(lab, "serve")
    inside = Path(f"/proc/{broker.process.pid}/root{disk}")
    broker.token, broker.argv = (inside / "token").read_text().strip(), outside
    a_days_work(broker, board)
    with contextlib.suppress(OSError):
        (inside / "ballast").write_bytes(bytes(8 << 20))

    def is_refused():
        board.say(60)
        board.write(broker)
        return list(board.effects.values())[-1] == "none"

    until("writes are refused", is_refused)
    assert "audit" in broker.data("serial_read")["problem"]
    board.print(b"still heard")
    board.printed += b"still heard"
    broker.data("serial_expect", pattern="still heard", after_seq=board.cursor)
    (inside / "ballast").unlink()
    until("writes are taken again", lambda: not is_refused())
    handle = os.open(inside, os.O_RDONLY)
    broker.process.terminate()
    assert broker.process.wait(10) == 0
    shutil.rmtree(disk)
    shutil.copytree(f"/proc/self/fd/{handle}", disk)
    os.close(handle)
    assert "were not recorded" not in broker.verify()
    board.check_writes(broker)
    board.check_output(broker)
