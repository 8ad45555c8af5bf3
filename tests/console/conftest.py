"""A `quoron dev` cluster, and Chromium signed in to it. It needs quoron and chromium on the PATH."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


class Dev:
    def __init__(self, home):
        self.env = dict(os.environ, XDG_STATE_HOME=str(home))
        self.log = home / "dev.log"
        self.process = subprocess.Popen(
            ["quoron", "dev", "--port", "17430"], env=self.env, cwd=home, stdout=self.log.open("w")
        )

    def find(self, pattern):
        for _ in range(600):
            if found := re.findall(pattern, self.log.read_text()):
                return found[-1]
            time.sleep(0.1)
        raise TimeoutError(pattern)

    def cli(self, *arguments, text=None):
        return subprocess.check_output(["quoron", *arguments], env=self.env, input=text, text=True).strip()

    def apply(self, yaml, namespace):
        self.cli("apply", "-f", "-", "-n", namespace, text=yaml)

    def url(self, path):
        return self.find(r"Console: +(http://[^/]+)") + path


@pytest.fixture(scope="session")
def dev(tmp_path_factory):
    dev = Dev(tmp_path_factory.mktemp("dev"))
    yield dev
    dev.process.terminate()
    dev.process.wait()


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
