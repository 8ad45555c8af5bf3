"""An executor on pyxxl: ADMIN_URL PORT TOKEN. test_executors.py says what its handler does."""

import asyncio
import sys

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, port, token = sys.argv[1:]
runner = PyxxlRunner(
    ExecutorConfig(
        xxl_admin_baseurl=f"{admin}/api/",
        executor_app_name="app",
        executor_listen_host="127.0.0.1",
        executor_listen_port=int(port),
        access_token=token,
    )
)


def note(line):
    with open("runs", "a") as runs:
        print(line, file=runs)


@runner.register(name="work")
async def work():
    run = g.xxl_run_data
    note(f"start {run.broadcastIndex}/{run.broadcastTotal}")
    g.logger.info("got %s", run.executorParams)
    await asyncio.sleep(int(run.executorParams.split()[0]))
    note("end")
    if "fail" in run.executorParams:
        raise ValueError("it went wrong")
    return {"any": "object"}


runner.run_executor()
