"""Opens saved pages in Chromium. A console error or a request fails the test."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

DEBIAN_CHROMIUM = Path("/usr/lib/chromium/chromium-headless-shell")


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=DEBIAN_CHROMIUM if DEBIAN_CHROMIUM.exists() else None
        )


@pytest.fixture
def show(browser, tmp_path):
    complaints = []
    pages = []

    def open_page(name="report.html", fragment="", width=1280, **options):
        address = (tmp_path / name).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        pages.append(page)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == address or complaints.append(request.url))
        page.goto(address + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []
