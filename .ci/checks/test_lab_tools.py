"""lrzsz, ser2net, pyserial and labgrid."""

import base64
import json
import os
import random
import statistics
import subprocess
import termios
import time

import pytest
import serial
from harness import Broker, Pty, free_port, is_listening, powered, u_boot, until
from labgrid import Target
from labgrid.driver import SerialDriver, UBootDriver
from labgrid.resource import NetworkSerialPort, RawSerialPort

# Over 255 blocks, so that their numbers wrap.
CONTENT = random.Random(1).randbytes(300_001)
EVERY_BYTE = bytes(range(256)) + b"\xff\xff\r\0\r\n"


@pytest.fixture
def line(lab):
    pty = Pty(lab)
    broker = Broker(lab, pty.entry())
    (lab.folder / "state/files").mkdir()
    (lab.folder / "board").mkdir()

    def start(command):
        # Through pipes, because on a pty's master lrzsz would set and flush the modes of the broker's own end.
        pipeline = f"cat | {command} | cat"
        ends = {"stdin": pty.master, "stdout": pty.master, "stderr": subprocess.DEVNULL}
        shell = lab.spawn("sh", "-c", pipeline, cwd=lab.folder / "board", start_new_session=True, **ends)
        lab.callback(os.killpg, shell.pid, 15)

    return broker, start


@pytest.mark.parametrize(("protocol", "receiver"), [("ymodem", "rb"), ("xmodem", "rx f"), ("xmodem-1k", "rx -c f")])
def test_lrzsz_receives(lab, line, protocol, receiver):
    broker, start = line
    (lab.folder / "state/files/f").write_bytes(CONTENT)
    start(f"({receiver}; touch ended)")
    broker.data("serial_transfer", direction="upload", protocol=protocol, file="f")
    until("lrzsz has ended", (lab.folder / "board/ended").exists)
    got = (lab.folder / "board/f").read_bytes()
    assert (got if protocol == "ymodem" else got.rstrip(b"\x1a")) == CONTENT


@pytest.mark.parametrize(("protocol", "sender"), [("ymodem", "sb -k f"), ("xmodem", "sx f"), ("xmodem-1k", "sx -k f")])
def test_lrzsz_sends(lab, line, protocol, sender):
    broker, start = line
    (lab.folder / "board/f").write_bytes(CONTENT)
    start(sender)
    broker.data("serial_transfer", direction="download", protocol=protocol, file="f")
    got = (lab.folder / "state/files/f").read_bytes()
    assert (got if protocol == "ymodem" else got.rstrip(b"\x1a")) == CONTENT


def ser2net(lab, path, accepter):
    port = free_port()
    config = lab.folder / "ser2net.yaml"
    config.write_text(
        f"connection: &dut\n  accepter: {accepter},127.0.0.1,{port}\n  connector: serialdev,{path},115200n81,local\n"
    )
    lab.spawn("ser2net", "-n", "-u", "-c", config, "-P", lab.folder / "ser2net.pid")
    until("ser2net listens", lambda: is_listening(port))
    return port


@pytest.mark.parametrize(("scheme", "accepter"), [("tcp", "tcp"), ("rfc2217", "telnet(rfc2217),tcp")])
def test_ser2net_carries_every_byte_both_ways(lab, scheme, accepter):
    pty = Pty(lab)
    port = ser2net(lab, pty.path, accepter)
    broker = Broker(lab, f'[[uart]]\nname = "dut"\nurl = "{scheme}://127.0.0.1:{port}"\n')

    def is_through():
        os.write(pty.master, b".")
        return broker.data("serial_read", wait_ms=100)["text"].endswith(".")

    until("ser2net has opened its port for the broker", is_through)
    cursor = broker.data("serial_send", data_base64=base64.b64encode(EVERY_BYTE).decode())["cursor"]
    os.write(pty.master, pty.read(len(EVERY_BYTE)))
    broker.data("serial_expect", data_base64=base64.b64encode(EVERY_BYTE).decode(), after_seq=cursor)
    if scheme == "rfc2217":
        assert broker.data("serial_control", baud_rate=9600)["baud_rate"] == 9600
        assert termios.tcgetattr(pty.port)[5] == termios.B9600
    else:
        broker.error("unsupported", "serial_control", baud_rate=9600)


def test_pyserial_uses_the_export_as_it_would_a_terminal_server(lab):
    pty, port = Pty(lab), free_port()
    broker = Broker(lab, f'{pty.entry()}rfc2217_listen = "127.0.0.1:{port}"\n')
    with serial.serial_for_url(f"rfc2217://127.0.0.1:{port}", 115200, timeout=30) as client:
        client.write(EVERY_BYTE)
        os.write(pty.master, pty.read(len(EVERY_BYTE)))
        assert client.read(len(EVERY_BYTE)) == EVERY_BYTE
        client.baudrate, client.dtr = 460800, False
        client.send_break(0.01)
        client.reset_input_buffer()
        assert termios.tcgetattr(pty.port)[5] == termios.B460800 and client.cts is False
    until("the rate is put back", lambda: termios.tcgetattr(pty.port)[5] == termios.B115200)
    broker.stop_and_verify()
    assert b'"principal":"rfc2217"' in broker.run("audit", "export", "dut", "--format", "jsonl").stdout


def labgrid_u_boot(board, resource, **where):
    target = Target("dut")
    resource(target, name=None, **where)
    target.activate(SerialDriver(target, name=None))
    driver = UBootDriver(target, name=None, prompt="=> ")
    board.power_on()
    target.activate(driver)
    return target, driver


def test_labgrid_drives_u_boot_through_the_export(lab):
    board, port = u_boot(lab), free_port()
    broker = Broker(lab, f'{board.entry()}rfc2217_listen = "127.0.0.1:{port}"\n')
    target, driver = labgrid_u_boot(board, NetworkSerialPort, host="127.0.0.1", port=port)
    assert driver.run("echo through") == (["through"], [], 0) and driver.run("false")[2] == 1
    target.deactivate_all_drivers()
    assert broker.data("serial_run", command="echo shared")["output"] == "shared\n"


def median_ms(run):
    times = []
    for number in range(50):
        began = time.perf_counter()
        assert run(f"echo {number}") == str(number)
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def test_serial_run_and_labgrid_agree_and_their_times_are_printed(lab, capsys):
    board = u_boot(lab)
    target, driver = labgrid_u_boot(board, RawSerialPort, port=board.pty)
    theirs = median_ms(lambda command: driver.run_check(command)[0])
    target.deactivate_all_drivers()
    broker = powered(lab, board)
    relay = lab.spawn(*broker.argv, "mcp", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}

    def serial_run(command):
        params = {"name": "serial_run", "arguments": {"command": command}, "_meta": meta}
        relay.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": command, "method": "tools/call", "params": params}) + "\n"
        )
        return json.loads(relay.stdout.readline())["result"]["structuredContent"]["data"]["output"].strip()

    ours = median_ms(serial_run)
    with capsys.disabled():
        print(f"\nper command on U-Boot: serial_run {ours:.2f} ms, labgrid {theirs:.2f} ms")
