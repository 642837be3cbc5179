"""A person in real Chromium, beside an agent."""

import json
import os
import select
from concurrent.futures import ThreadPoolExecutor

from browser import chromium, expect, open_device, open_tab, shows, signed_in, source_of
from harness import Broker, Demo, Pty, until

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def as_model(broker, tool, **arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    assert '"isError":false' in broker.get("mcp", json.dumps(message).encode())


def at_pty(lab, config=""):
    pty = Pty(lab)
    broker = Broker(lab, pty.entry() + config)
    page = signed_in(lab, broker)
    open_device(page, "dut")
    expect(page.locator(".note")).to_contain_text("connected")
    return pty, broker, page


def got_nothing_else(pty, page):
    """Keys go out in order, so whatever the page had sent would come before this one."""
    page.locator(".xterm").click()
    page.keyboard.type("!")
    assert pty.read(1) == b"!" and not select.select([pty.master], [], [], 0)[0]


def test_a_person_and_an_agent_share_a_board(lab):
    demo = Demo(lab)
    demo.data("serial_reach", port="board-1")
    page = signed_in(lab, demo)
    assert "code" not in page.url
    open_device(page, "board-1")
    shows(page, "# ")
    page.keyboard.type("echo person-$?\n")
    expect(source_of(page, "person-0")).to_have_text("B")
    expect(source_of(page, "echo person")).to_have_text("U")
    as_model(demo, "serial_run", port="board-1", command="echo agent")
    expect(source_of(page, "echo agent")).to_have_text("M")
    entry = page.locator(".activity li", has_text="serial_run")
    expect(entry).to_contain_text("committed")
    expect(entry.locator("[data-actor=model]")).to_have_text("owner")
    page.get_by_role("button", name="Take lease").click()
    expect(page.get_by_role("button", name="Release lease")).to_be_visible()
    demo.error("device_busy", "serial_send", port="board-1", text="x")
    page.locator(".xterm").click()
    page.keyboard.type("echo leased-$?\n")
    shows(page, "leased-0")
    page.get_by_role("button", name="Release lease").click()
    expect(page.get_by_role("button", name="Take lease")).to_be_visible()
    page.get_by_role("link", name="History").click()
    page.get_by_role("button", name="Verify now").click()
    expect(page.get_by_label("Verification")).to_contain_text("Intact")
    page.get_by_label("Caller").fill("model")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("button", name="text", exact=True).click()
    assert "leased-0" in download.value.path().read_text()
    page.get_by_role("button", name="Replay").click()
    page.get_by_label("Position").press("End")
    shows(page, "leased-0")


def test_keys_go_out_as_typed_with_no_local_echo(lab):
    pty, _, page = at_pty(lab)
    for key in ["a", "Tab", "ArrowUp", "Control+c", "Enter"]:
        page.keyboard.press(key)
    page.keyboard.insert_text("中é")
    typed = "a\t\x1b[A\x03\r中é".encode()
    assert pty.read(len(typed)) == typed
    page.get_by_label("Enter sends").select_option("CRLF")
    page.locator(".xterm").click()
    page.keyboard.press("Enter")
    paste = """(area, text) => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text/plain", text);
        area.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }"""
    page.locator(".xterm textarea").evaluate(paste, "0123456789\n" * 4000)
    assert pty.read(2 + 48000) == b"\r\n" + b"0123456789\r\n" * 4000
    assert page.locator(".xterm-rows").text_content().strip() == ""
    page.keyboard.press("Control+]")
    expect(page.get_by_label("Search")).to_be_focused()


def test_a_query_is_answered_once_and_history_never(lab):
    pty, broker, page = at_pty(lab)
    other = open_tab(lab, page.context, f"{broker.url}/#/device/dut")
    expect(page.locator(".activity h2")).to_contain_text("2 watching")
    pty.print(b"\x1b[?1004hask\x1b[6nasked")
    assert pty.read(6) == b"\x1b[1;4R"
    shows(other, "asked")
    got_nothing_else(pty, other)
    page.reload()
    shows(page, "asked")
    got_nothing_else(pty, page)
    other.close()
    page.get_by_role("link", name="Farm").click()
    until("nobody watches", lambda: 'tool="device_watch",code="ok"} 3' in broker.get("metrics"))
    pty.print(b"\x1b[6n while away")
    broker.data("serial_expect", pattern="while away", after_seq=0)
    open_device(page, "dut")
    shows(page, "askasked while away")
    got_nothing_else(pty, page)


def test_it_goes_on_from_its_cursor_after_a_restart_and_shows_a_crash_as_a_gap(lab):
    pty, broker, page = at_pty(lab)
    config = broker.folder / "config.toml"
    config.write_text(config.read_text().replace("127.0.0.1:0", broker.url.removeprefix("http://")))
    pty.print(b"before\r\n")
    shows(page, "before")
    broker.process.kill()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.keyboard.type("# do not ")
    broker.process.wait()
    broker.start(lab, "serve")
    pty.print(b"after\r\n")
    shows(page, "after")
    assert page.locator(".xterm-rows").text_content().count("before") == 1
    expect(page.locator(".note[data-kind=gap]")).to_contain_text("crashed")
    page.keyboard.type("reboot\n")
    got_nothing_else(pty, page)


def test_the_pointer_never_writes_and_a_crash_leaves_the_full_screen(lab):
    pty, _, page = at_pty(lab)
    pty.print(b"\x1b[?1049h\x1b[?1003h\x1b[?1002;1006han editor")
    shows(page, "an editor")
    page.locator(".xterm").click(modifiers=["Alt"])
    page.mouse.move(300, 300)
    page.mouse.wheel(0, -300)
    got_nothing_else(pty, page)
    pty.print(b"\r\n[    9.000000] Kernel panic - not syncing: in the editor\r\n")
    expect(page.locator(".note[data-kind=incident]")).to_be_visible()
    shows(page, "not syncing: in the editor")


def test_a_broken_lease_is_shown_at_once(lab):
    _, broker, page = at_pty(lab)
    page.get_by_role("button", name="Take lease").click()
    expect(page.get_by_role("button", name="Release lease")).to_be_visible()
    expect(page.locator(".xterm textarea")).to_be_focused()
    broker.data("lease_release", device="dut")
    expect(page.get_by_role("button", name="Take lease")).to_be_visible()


def test_markup_stays_text_and_a_held_call_is_approved(lab):
    pty, broker, page = at_pty(
        lab, f'labels = {{ a = "{MARKUP}" }}\n[[guard]]\npattern = "erase"\naction = "approve"\n'
    )
    pty.print(MARKUP.encode())
    with ThreadPoolExecutor() as pool:
        held = pool.submit(broker.data, "serial_send", text=f"erase {MARKUP}")
        expect(page.locator(".approval")).to_contain_text(MARKUP)
        page.get_by_role("button", name="Approve").click()
        assert held.result()["phase"] == "committed"
    broker.data("serial_mark", label=MARKUP)
    page.get_by_role("button", name="Hex").click()
    expect(page.locator(".hex")).to_contain_text("3c 69 6d 67")
    for place in [".xterm-rows", ".activity", ".labels", ".gutter"]:
        expect(page.locator(place)).to_contain_text(MARKUP)
    for view in ["Audit", "Farm"]:
        assert page.locator("main img, main b:text('bold')").count() == 0
        page.get_by_role("link", name=view).click()
        expect(page.locator("main")).to_contain_text(MARKUP)


def test_a_viewer_sees_and_has_no_controls(lab):
    (lab.folder / "guest.token").write_text("guest-secret\n")
    pty = Pty(lab)
    broker = Broker(lab, pty.entry() + '[[token]]\nname = "guest"\ntoken_file = "guest.token"\n')
    page = open_tab(lab, chromium(lab).new_context(), broker.url)
    page.get_by_label("Token").fill("guest-secret")
    page.keyboard.press("Enter")
    open_device(page, "dut")
    pty.print(b"hello\x1b[6n")
    shows(page, "hello")
    page.keyboard.type("x")
    assert page.locator("main button").all_text_contents() == ["Activity", "Times", "Hex"]
    assert "guest-secret" not in page.evaluate("JSON.stringify(localStorage)")
    broker.data("serial_send", text="!")
    assert pty.read(1) == b"!"


def test_a_discovered_port_is_connected_with_its_line_settings(lab):
    pty = Pty(lab)
    os.symlink(pty.path, lab.folder / "ttyNEW")
    broker = Broker(lab, allow=[str(lab.folder / "ttyNEW")])
    page = signed_in(lab, broker)
    page.get_by_label("Baud rate").fill("9600")
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("header")).to_contain_text("9600 8N1")


def test_the_phone_is_tapped_and_is_captured_only_while_watched(lab):
    demo = Demo(lab)
    page = signed_in(lab, demo)
    expect(page.locator(".thumbnail img")).to_be_visible()
    open_device(page, "phone-1")
    page.get_by_role("button", name="Elements").click()
    page.locator('.element[title*="Counter"]').click()
    until("the app is open", lambda: "counter" in demo.data("de_foreground_app")["package"])
    box = page.locator(".glass").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 400)
    page.mouse.down()
    page.mouse.move(box["x"] + 100, box["y"] + 100)
    page.mouse.up()
    expect(page.locator(".activity li", has_text="de_swipe")).to_contain_text("ok")
    page.get_by_role("button", name="Home").click()
    until("it is home", lambda: "counter" not in demo.data("de_foreground_app")["package"])
    page.get_by_role("link", name="Audit").click()
    # A call is recorded when it is over.
    until("both streams have ended", lambda: 'tool="de_watch",code="ok"} 2' in demo.get("metrics"))
