"""Real U-Boot under QEMU."""

import random
import zlib

import pytest
from harness import powered, u_boot


@pytest.fixture
def rig(lab):
    board = u_boot(lab)
    broker = powered(lab, board)
    assert broker.data("serial_reach", state="bootloader")["steps"] == ["stopped autoboot"]
    return board, broker


def test_autoboot_is_caught_ten_times_of_ten(rig):
    _, broker = rig
    for _ in range(10):
        assert broker.data("serial_reach", state="bootloader", reset=True)["steps"] == ["rebooted", "stopped autoboot"]
    broker.stop_and_verify()
    log = broker.run("audit", "export", "dut").stdout
    assert log.count(b"stop autoboot") == 11 and b"no kernel available" not in log


def test_commands_give_output_and_exit_code(rig):
    _, broker = rig
    for command, output, code in [
        ("echo hello", "hello\n", 0),
        ("false", "", 1),
        ("setenv a 'b  c'\nprintenv a # a comment", "a=b  c\n", 0),
        ("nonsense", "Unknown command 'nonsense' - try 'help'\n", 1),
        ("echo '=> '; echo more", "=> \nmore\n", 0),
    ]:
        ran = broker.data("serial_run", command=command)
        assert (ran["output"], ran["exit_code"]) == (output, code)
    version = broker.data("serial_run", command="version")
    assert version["output"].startswith("U-Boot 20") and version["state"] == "bootloader" and "incidents" not in version
    assert broker.error("device_crashed", "serial_run", command="md 0xffffffffff00 1")["incident"] == "uboot_abort"


def test_a_line_that_would_be_cut_is_never_run(rig):
    _, broker = rig
    for _ in range(2):
        answer = broker.call("serial_run", command="setenv long " + "a" * 588)
        assert answer["error"]["code"] in ("echo_mismatch", "invalid_param") and answer["error"]["effect"] == "none"
    assert broker.data("serial_run", command="printenv long")["exit_code"] == 1
    fits = broker.data("serial_run", command="echo " + "b" * 500)
    assert (fits["output"], fits["exit_code"]) == ("b" * 500 + "\n", 0)


@pytest.mark.parametrize(("protocol", "command"), [("ymodem", "loady"), ("xmodem", "loadx")])
def test_an_upload_has_the_crc32_that_the_board_computes(lab, rig, protocol, command):
    _, broker = rig
    content = random.Random(1).randbytes(70001)
    (lab.folder / "state/files").mkdir(exist_ok=True)
    (lab.folder / "state/files/image.bin").write_bytes(content)
    sent = broker.data(
        "serial_transfer", direction="upload", protocol=protocol, file="image.bin", command=f"{command} 40200000"
    )
    computed = broker.data("serial_run", command=f"crc32 40200000 {len(content):x}")["output"].split()[-1]
    assert computed == sent["checksum"] == f"{zlib.crc32(content):08x}"
