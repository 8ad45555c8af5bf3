"""A `quoron dev` cluster. It needs quoron on the PATH."""

import os
import re
import subprocess
import time

import pytest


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


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    dev = Dev(tmp_path_factory.mktemp("dev"))
    yield dev
    dev.process.terminate()
    dev.process.wait()
