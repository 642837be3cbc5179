"""`setup` against the makers' real wheels, and OCR with the real models."""

import asyncio
import os
import re
import subprocess
import zipfile

import pytest
from harness import BINARY, until
from phones import Adb, Standin, online

from mcp import Client, StdioServerParameters


def test_setup_takes_the_jar_from_its_wheel_and_says_what_it_exposes(lab):
    env = os.environ | {"XDG_DATA_HOME": str(lab.folder)}
    said = subprocess.run([BINARY, "setup", "uiautomator2"], env=env, check=True, capture_output=True, text=True).stdout
    assert "no password" in said and "classes.dex" in zipfile.ZipFile(lab.folder / "dutbroker/u2.jar").namelist()


def test_a_wheel_with_another_hash_is_refused(lab):
    with zipfile.ZipFile(lab.folder / "uiautomator2-3.7.1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("uiautomator2/assets/u2.jar", "other")
        wheel.writestr("uiautomator2-3.7.1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr(
            "uiautomator2-3.7.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: uiautomator2\nVersion: 3.7.1\n"
        )
    env = os.environ | {"XDG_DATA_HOME": str(lab.folder), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(lab.folder)}
    result = subprocess.run([BINARY, "setup", "uiautomator2"], env=env, check=False, capture_output=True, text=True)
    assert result.returncode == 1 and "SHA-256" in result.stderr and not (lab.folder / "dutbroker").exists()


async def search_and_claim(config):
    async with Client(StdioServerParameters(command=BINARY, args=["--config", config, "mcp"])) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.structured_content["data"]

        await call("de_open_app", package="demo.search")
        await call("de_tap_text", text="Search here")
        await call("de_type_text", text="咖啡")
        await call("de_press_key", key="enter")
        await call("de_wait_until", condition="result for 咖啡", timeout=60)
        assert "coupon" not in (await call("de_ui_tree"))["outline"]
        tapped = await call("de_tap_text", text="Get the coupon", then="outline")
        assert tapped["via"] == "ocr" and "Coupon claimed" in tapped["outline"]


def test_the_official_client_taps_a_label_that_only_ocr_can_see(lab, ocr_models):
    log, env = lab.folder / "log", {"HOME": str(lab.folder), "XDG_DATA_HOME": str(ocr_models.parents[1])}
    output = lab.enter_context(log.open("w"))
    lab.spawn(BINARY, "demo", "--port", 0, "--state-dir", lab.folder / "demo", env=env, stdout=output, stderr=output)
    until("the demo listens", lambda: "http://127.0.0.1" in log.read_text())
    asyncio.run(search_and_claim(str(lab.folder / "demo/demo.toml")))


@pytest.mark.standin
def test_real_screenshots_are_read_in_both_languages_and_only_once(lab, ocr_models):
    adb = Adb(lab).start()
    phone, broker = adb.attach(Standin(lab, "zh-crash-dialog")), adb.broker(f'[ocr]\nmodels = "{ocr_models}"\n')
    until("the phone is online", lambda: online(broker))
    for screen, words in [("zh-crash-dialog", "关闭应用"), ("en-dialog-edittext", "Set BibTeX file path")]:
        phone.set(screen=screen)
        left, top, right, bottom = next(line["box"] for line in broker.data("de_ocr")["lines"] if words in line["text"])
        tapped = broker.data("de_find_and_tap", target=words, by="ocr")
        assert left < tapped["x"] < right and top < tapped["y"] < bottom
    assert re.search(r"^dutbroker_ocr_reads_total 2$", broker.get("metrics"), re.MULTILINE)
