"""Chromium, signed in to the console. It needs chromium on the PATH."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, dev):
    """Opens a page that has followed the link which `quoron dev` prints. Any error of the script fails the test."""
    errors, contexts = [], []

    def visit(path, **options):
        contexts.append(browser.new_context(**{"timezone_id": "Asia/Shanghai", **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog))
        page.goto(dev.find(r"Console: +(\S+)"))
        page.wait_for_url("**/ns/default")
        page.goto(dev.url(path))
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def screenshots(tmp_path):
    return Path(os.environ.get("SCREENSHOTS", tmp_path))
