"""Every phone tool and every fault through the real adb server, by stock adb and through uiautomator2's protocol."""

import json
import xml.etree.ElementTree as xml
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import until
from phones import SHARED, Adb, Standin, online

pytestmark = pytest.mark.standin
DIALOG = "en-dialog-edittext"
PEER_TREE_BYTES = 36598


class Rig:
    def __init__(self, lab, way, models):
        self.agent, self.adb = way == "agent", Adb(lab).start()
        self.phone = self.adb.attach(Standin(lab, DIALOG))
        # The stand-in runs no jar.
        (lab.folder / "u2.jar").write_text("jar")
        settings = "autostart = false\nlogcat = true\n" + ('agent_jar = "u2.jar"' if self.agent else "")
        self.broker = self.adb.broker(f'[ocr]\nmodels = "{models}"\n', settings)
        self.data, self.error = self.broker.data, self.broker.error
        until("the phone is online", lambda: online(self.broker))
        self.data("de_ui_tree")
        until("logcat runs", lambda: self.data("de_logcat")["lines"])

    def field(self):
        return next(e for e in self.data("de_ui_tree", format="json")["elements"] if "EditText" in e["class"])


@pytest.fixture(params=["stock", "agent"])
def rig(request, lab, ocr_models):
    return Rig(lab, request.param, ocr_models)


def test_every_real_tree_is_small_and_loses_no_label(rig):
    size = 0
    for path in (SHARED / "screens").rglob("*.xml"):
        rig.phone.set(screen=path.stem)
        answer = rig.broker.call("de_ui_tree")
        size += len(json.dumps(answer, ensure_ascii=False, separators=(",", ":")).encode())
        labels = [node.get(key, "") for node in xml.parse(path).iter("node") for key in ("text", "content-desc")]
        # uiautomator2 prints an emoji as dots.
        kept = [" ".join(label.split()) for label in labels if not rig.agent or max(label, default="") <= "\uffff"]
        assert [label for label in kept if label not in answer["data"]["outline"]] == [], path.stem
    assert 0 < size <= 0.6 * PEER_TREE_BYTES


def test_every_tool(rig):
    assert rig.data("de_screenshot", annotate=True)["width"] == 540
    assert rig.data("de_find_and_tap", target=rig.field()["ref"], by="ref")["via"] == "tree"
    assert rig.phone.inputs("tap")[-1]["via"] == ("u2" if rig.agent else "input")
    for text in ["""it's "100%s" $(touch /sdcard/x) `id` & \\ ;""", "b"]:
        assert rig.data("de_type_text", text=text)["verified"] and rig.field()["text"] == text
    assert "input 'b c'" in rig.data("de_type_text", text=" c", clear_first=False, then="outline")["outline"]
    secret = rig.data("de_type_text", text="open-sesame", secret=True, write_id="w", then="outline")
    rig.data("de_logcat", after_seq=secret["cursor"], pattern=r"\*{11}")
    if rig.agent:
        assert rig.data("de_type_text", text="你好 שלום 😀")["verified"]
        rig.data("de_set_clipboard", text="剪贴板 😀")
        assert rig.data("de_read_clipboard")["text"] == "剪贴板 😀"
    else:
        assert rig.error("unsupported", "de_type_text", text="你好")["effect"] == "none"
    x, y = (rig.data("de_tap_text", text="cancel")[key] for key in "xy")
    assert rig.data("de_tap", x=x, y=y + 30, snap=True, hold_ms=50)["snapped_to"]["y"] == y
    rig.data("de_swipe", x1=100, y1=800, x2=100, y2=300, duration=0.05)
    assert rig.data("de_sleep", then="screenshot")["black"] and rig.data("de_screen_state")["screen_state"] == "off"
    cursor = rig.data("de_wake")["cursor"]
    assert rig.data("de_logcat", after_seq=cursor, pattern="WAKEUP")["match"] == "WAKEUP"
    package = rig.data("de_foreground_app")["package"]
    assert package in rig.data("de_list_apps")["packages"] and package in rig.data("de_list_apps", all=True)["packages"]
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(rig.data, "de_wait_until", condition="BibTeX", gone=True, timeout=60) for _ in range(3)]
        rig.data("de_stop_app", package=package)
        assert all(wait.result()["gone"] for wait in waits)
    rig.data("de_open_app", package=package)
    assert rig.data("de_wait_until", condition="BibTeX")["via"] == "tree"
    # The stand-in takes the file, and has no installer.
    (rig.broker.folder / "state/files").mkdir()
    (rig.broker.folder / "state/files/a.apk").write_bytes(b"PK\3\4" + bytes(300_000))
    assert "Unknown command: install" in rig.error("device_error", "de_install_app", file="a.apk")["message"]
    assert rig.broker.run("doctor", "--phone", rig.phone.serial).returncode == 0
    rig.broker.stop_and_verify()
    assert not any(b"sesame" in log.read_bytes() for log in (rig.broker.folder / "state/audit").rglob("*.jsonl"))


def test_a_busy_foldable_turned_or_forbidding_phone(rig):
    rig.phone.set(faults=["never_idle", "foldable"])
    if not rig.agent:
        assert "de_ocr" in rig.error("device_error", "de_ui_tree")["message"]
    assert rig.data("de_tap_text", text="cancel")["via"] == ("tree" if rig.agent else "ocr")
    upright = rig.data("de_ui_tree" if rig.agent else "de_screenshot")["frame"]
    rig.phone.set(faults=["landscape"])
    rig.error("stale_frame", "de_tap", x=10, y=10, frame=upright)
    left, top, right, bottom = rig.field()["bounds"]
    rig.data("de_tap", x=(left + right) / 2, y=(top + bottom) / 2)
    assert rig.field()["focused"]
    rig.phone.set(faults=["inject_denied"])
    for tool, arguments in [("de_tap_text", {"text": "cancel"}), ("de_type_text", {"text": "x"}), ("de_wake", {})]:
        error = rig.error("device_error", tool, **arguments)
        assert error["effect"] == "none" and "Security settings" in error["message"]
    assert len(rig.phone.inputs("tap")) == 2


def test_a_hung_phone_is_reported_as_such_and_not_as_missing_text(rig):
    rig.phone.set(faults=["hang"])
    with ThreadPoolExecutor() as pool:
        key = pool.submit(rig.broker.call, "de_press_key", key="enter")
        assert "hung" in rig.error("timeout", "de_wait_until", condition="x", timeout=1)["message"]
        assert key.result()["error"]["code"] == "WRITE_AMBIGUOUS"
    rig.phone.set(faults=[])
    assert rig.field()


def test_after_a_dropped_link_nothing_is_repeated_and_logcat_goes_on(rig):
    rig.data("de_press_key", key="tab")
    rig.data("de_logcat", after_seq=0, pattern="TAB")
    rig.phone.set(faults=["disconnect"])
    answer = rig.broker.call("de_press_key", key="enter")
    assert answer["ok"] or answer["error"]["code"] == "WRITE_AMBIGUOUS"
    until("it is back", lambda: rig.broker.call("de_ui_tree")["ok"])
    rig.data("de_logcat", after_seq=0, pattern="ENTER")
    assert [key["name"] for key in rig.phone.inputs("key")] == ["TAB", "ENTER"]
    assert sum("StandinPhone" in line for line in rig.data("de_logcat")["lines"]) == 2


def test_another_holder_of_the_automation_slot_is_named(lab, ocr_models):
    rig = Rig(lab, "stock", ocr_models)
    command = "echo x >/sdcard/j; CLASSPATH=/sdcard/j app_process / com.wetest.uia2.Main -p 7000"
    lab.spawn("adb", "shell", command, env=rig.adb.env)
    error = until("the slot is taken", lambda: rig.broker.call("de_ui_tree").get("error"))
    assert error["code"] == "device_busy" and "UiAutomation" in error["message"]


def test_configured_network_phones_of_every_release_are_connected(lab):
    adb, phones = Adb(lab).start(), [Standin(lab, DIALOG, "--api", api) for api in range(25, 37)]
    broker = adb.broker("".join(f'[[phone]]\nname = "p{n}"\nserial = "{p.serial}"\n' for n, p in enumerate(phones)))
    until("all are online", lambda: len(online(broker)) == len(phones))
    apps = {broker.data("de_foreground_app", serial=phone.serial)["package"] for phone in phones}
    assert apps == {"com.cgogolin.library"}
    adb.run("disconnect", phones[0].serial)
    until("it is connected again", lambda: broker.call("de_screen_state", serial="p0")["ok"])
