"""Triggers through the example client, one call at a time. python.sh runs it."""

import os
import time

from client import Client
from quoron.v1.job_pb2 import Job

client = Client(os.environ["QUORON_SERVER"].split(","), os.environ["QUORON_TOKEN"])
client.apply(Job(name="timed", handler="none", overlap=Job.OVERLAP_ALLOW))
for calls in (1000, 10_000):
    began = time.perf_counter()
    for number in range(calls):
        client.trigger("timed", {"number": str(number)})
    print(f"python: {calls} triggers, {(time.perf_counter() - began) / calls * 1000:.2f} ms each")
