"""The web console in headless Chromium."""

import shutil

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


def chromium(lab):
    playwright = lab.enter_context(sync_playwright())
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
    lab.callback(browser.close)
    return browser


def open_tab(lab, context, url):
    """A script error, a broken content security policy or a request to another site fails the test."""
    page, faults, site = context.new_page(), [], "/".join(url.split("/")[:3])
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith((site, "blob:")) or faults.append(request.url))

    def check():
        assert not faults

    lab.callback(check)
    page.goto(url)
    return page


def signed_in(lab, broker, **options):
    context = chromium(lab).new_context(**{"viewport": {"width": 1280, "height": 760}, **options})
    page = open_tab(lab, context, broker.run("link").stdout.decode().strip())
    expect(page.get_by_role("link", name="Farm")).to_be_visible()
    return page


def open_device(page, name):
    page.get_by_role("link", name="Farm").click()
    page.locator(f'a[href="#/device/{name}"]').click()


def shows(page, text):
    expect(page.locator(".xterm-rows")).to_contain_text(text)


def source_of(page, text):
    """The gutter's mark beside the first row that has `text`."""
    shows(page, text)
    rows = [row.replace("\xa0", " ") for row in page.locator(".xterm-rows > div").all_text_contents()]
    return page.locator(".source").nth(next(index for index, row in enumerate(rows) if text in row))
