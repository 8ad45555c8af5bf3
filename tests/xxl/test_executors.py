"""The bridge, against executors that others have written. It needs quoron-executor and rust-executor on the PATH.

Each executor is the app `app`, and has a handler `work` whose parameter is `SECONDS [fail] ...`. The handler appends
`start INDEX/TOTAL` to the file `runs`, logs `got PARAMETER`, sleeps, appends `end`, and fails with
"it went wrong" if told to. To try another executor, put its command in XXL_EXECUTOR.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

EXECUTORS = {"pyxxl": [sys.executable, Path(__file__).with_name("python_executor.py")], "rust": ["rust-executor"]}
if other := os.environ.get("XXL_EXECUTOR"):
    EXECUTORS = {"other": shlex.split(other)}
# xxljob-sdk-rs answers /kill and /log, but does neither.
WITH_KILL_AND_LOG = [name for name in EXECUTORS if name != "rust"]


def until(check):
    for _ in range(900):
        if result := check():
            return result
        time.sleep(0.1)
    raise TimeoutError


class Setup:
    def __init__(self, dev, home, command):
        self.dev, self.home, self.command = dev, home, command
        self.namespace = home.name
        settings = {"QUORON_TOKEN": dev.find(r"Token: +(\S+)"), "QUORON_XXL_TOKEN": "secret"}
        flags = ["--server", dev.find(r"Servers: +(\S+)"), "--namespace", self.namespace, "--data-dir", "bridge"]
        log = home / "bridge.log"
        self.bridge = subprocess.Popen(
            ["quoron-executor", "xxl-bridge", "--listen", "127.0.0.1:17440", *flags],
            env=os.environ | settings,
            cwd=home,
            stderr=log.open("w"),
        )
        until(lambda: "has started" in log.read_text())
        self.start_executor()

    def start_executor(self):
        arguments = ["http://127.0.0.1:17440/xxl-job-admin", "17441", "secret"]
        self.executor = subprocess.Popen([*self.command, *arguments], cwd=self.home)

    def cli(self, *arguments):
        return self.dev.cli(*arguments, "-n", self.namespace)

    def run(self, param, **keys):
        job = {"name": "a", "group": "app", "handler": "work", "params": {"param": param}, **keys}
        self.dev.apply(json.dumps(job, ensure_ascii=False), self.namespace)
        return self.cli("run", "a")

    def ended(self, instance):
        def show():
            shown = json.loads(self.cli("instance", "show", instance, "-o", "json"))
            return "endTime" in shown and shown

        return until(show)

    def runs(self):
        (self.home / "runs").touch()
        return (self.home / "runs").read_text().splitlines()


@pytest.fixture
def setup(dev, tmp_path_factory, request):
    setup = Setup(dev, tmp_path_factory.mktemp("xxl"), EXECUTORS[request.param])
    yield setup
    for process in [setup.executor, setup.bridge]:
        process.kill()
        process.wait()


@pytest.mark.parametrize("setup", EXECUTORS, indirect=True)
def test_shards_run_side_by_side_and_a_failure_says_why(setup):
    assert setup.ended(setup.run("3", shards=3))["state"] == "SUCCEEDED"
    assert sorted(setup.runs()[:3]) == ["start 0/3", "start 1/3", "start 2/3"] and setup.runs()[3:] == ["end"] * 3
    assert "it went wrong" in setup.ended(setup.run("0 fail", retry={"attempts": 2, "backoff": "0s"}))["reason"]
    assert setup.runs()[6:] == ["start 0/1", "end"] * 2


@pytest.mark.parametrize("setup", WITH_KILL_AND_LOG, indirect=True)
def test_logs_are_live_and_a_kill_or_a_timeout_ends_only_its_own_run(setup):
    kept = setup.run("6 报表 😀", overlap="allow")
    until(lambda: "got 6 报表 😀" in setup.cli("instance", "logs", kept))
    cancelled = setup.run("600", overlap="allow", kill_grace="10m")
    until(lambda: len(setup.runs()) >= 2)
    setup.cli("instance", "cancel", cancelled)
    timed_out = setup.run("600", overlap="allow", kill_grace="10m", timeout="1s")
    states = [setup.ended(instance)["state"] for instance in [kept, cancelled, timed_out]]
    assert states == ["SUCCEEDED", "CANCELLED", "TIMED_OUT"] and setup.runs().count("end") == 1
    assert "got 600" in setup.cli("instance", "show", timed_out)
    assert setup.cli("instance", "logs", kept).count("got 6") == 1
    assert "not found" in setup.ended(setup.run("0", handler="absent"))["reason"]


@pytest.mark.parametrize("setup", EXECUTORS, indirect=True)
def test_a_dead_executor_is_noticed_and_its_run_does_not_stay_running(setup):
    instance = setup.run("600", on_lost="fail")
    until(setup.runs)
    setup.executor.kill()
    until(lambda: "UNHEALTHY" in setup.cli("executor", "list"))
    setup.start_executor()
    assert "stopped or restarted" in setup.ended(instance)["reason"]
    assert setup.ended(setup.run("0"))["state"] == "SUCCEEDED"
