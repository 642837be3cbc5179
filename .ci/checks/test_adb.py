"""The broker's own adb client against the real adb server."""

import base64
import io

import pytest
from harness import is_listening, until
from phones import SHARED, Adb, Standin, online
from PIL import Image, ImageChops, ImageStat

SCREEN = "en-dialog-edittext"


@pytest.fixture
def rig(lab):
    adb = Adb(lab).start()
    phone, broker = adb.attach(Standin(lab, SCREEN)), adb.broker()
    until("the phone is online", lambda: online(broker))
    return adb, phone, broker


def screenshot(broker):
    shot = broker.data("de_screenshot")
    return Image.open(io.BytesIO(base64.b64decode(shot["jpeg_base64"])))


def test_an_installed_server_is_started_when_none_runs(lab):
    adb = Adb(lab)
    lab.callback(adb.run, "kill-server")
    assert adb.broker(adb="").data("de_list_devices") == {"devices": []}
    assert is_listening(adb.port)


@pytest.mark.standin
@pytest.mark.parametrize("faults", [[], ["foldable"]])
def test_a_screenshot_is_540_wide_and_a_tap_lands_on_the_same_spot(rig, faults):
    _, phone, broker = rig
    phone.set(faults=faults)
    shot, original = screenshot(broker), Image.open(SHARED / f"screens/pairs/{SCREEN}.png").convert("RGB")
    scale = original.width / 540
    assert shot.size == (540, round(original.height / scale))
    assert max(ImageStat.Stat(ImageChops.difference(shot, original.resize(shot.size))).mean) < 3
    broker.data("de_tap", serial=phone.serial, x=150, y=200)
    assert [(tap["x"], tap["y"]) for tap in phone.inputs("tap")] == [(round(150 * scale), round(200 * scale))]
    broker.data("de_swipe", x1=100, y1=800, x2=100, y2=300, duration=0.05)
    broker.data("de_press_key", key="back")
    assert (len(phone.inputs("swipe")), len(phone.inputs("key"))) == (1, 1)
    broker.stop_and_verify()
    # The test of the frame passed on the phone, so the tap took one command.
    assert sum(log.read_text().count("input tap") for log in broker.folder.rglob("*.jsonl")) == 1


@pytest.mark.standin
def test_a_tap_from_before_a_rotation_is_refused(rig):
    _, phone, broker = rig
    screenshot(broker)
    phone.set(faults=["landscape"])
    assert broker.error("stale_frame", "de_tap", x=150, y=200)["effect"] == "none"
    shot = screenshot(broker)
    assert shot.width > shot.height and phone.inputs("tap") == []


@pytest.mark.standin
def test_denied_input_names_the_setting_and_had_no_effect(rig):
    _, phone, broker = rig
    phone.set(faults=["inject_denied"])
    error = broker.error("device_error", "de_tap", x=150, y=200)
    assert error["effect"] == "none" and "Security settings" in error["message"]


@pytest.mark.standin
@pytest.mark.parametrize("fault", ["disconnect", "hang"])
def test_input_that_is_never_acknowledged_is_ambiguous_and_not_repeated(rig, fault):
    _, phone, broker = rig
    phone.set(faults=[fault])
    for _ in range(2):
        assert broker.error("WRITE_AMBIGUOUS", "de_press_key", key="enter", write_id="once")["effect"] == "maybe"
    assert len(phone.inputs("key")) == (fault == "disconnect")


@pytest.mark.standin
def test_phones_are_followed_as_they_and_the_server_come_and_go(lab, rig):
    adb, first, broker = rig
    second = adb.attach(Standin(lab, SCREEN))
    until("both are online", lambda: len(online(broker)) == 2)
    first.set(faults=["hang"])
    listed = {device["serial"]: device for device in broker.data("de_list_devices")["devices"]}
    assert "did not answer" in listed[first.serial]["problem"]
    broker.data("de_screenshot", serial=second.serial)
    adb.process.kill()
    until("the broker has noticed", lambda: not broker.call("de_list_devices")["ok"])
    broker.error("platform_unavailable", "de_screenshot", serial=second.serial)
    adb.start().attach(second)
    until("it is back", lambda: online(broker) == [second.serial])
    broker.error("device_offline", "de_screenshot", serial=first.serial)


@pytest.mark.standin
def test_a_phones_shell_is_a_console(lab):
    adb = Adb(lab).start()
    phone = adb.attach(Standin(lab, SCREEN))
    broker = adb.broker(f'[[uart]]\nname = "shell"\nurl = "adb://{phone.serial}"\n')
    broker.await_connected()
    assert broker.data("serial_send", text="echo sum $((40 + 2))\n", expect=r"sum (\d+)\n")["groups"] == ["42"]
    broker.data("serial_send", text="exit\n")
    until("a new shell is open", lambda: broker.call("serial_connect").get("data", {}).get("connection_epoch") == 2)
