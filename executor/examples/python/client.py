"""A client made from the .proto files with grpcio alone: it defines a job, triggers it, and waits for each run.

usage: QUORON_SERVER=a:7420,b:7420 QUORON_TOKEN=... python client.py NAME...
"""

import itertools
import os
import sys
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import grpc
from quoron.v1.instance_pb2 import Instance
from quoron.v1.instance_service_pb2 import GetInstanceRequest
from quoron.v1.instance_service_pb2_grpc import InstanceServiceStub
from quoron.v1.job_pb2 import Job
from quoron.v1.job_service_pb2 import ApplyJobsRequest, TriggerJobRequest
from quoron.v1.job_service_pb2_grpc import JobServiceStub

Request = TypeVar("Request")
Reply = TypeVar("Reply")

TRIES = 50


class Client:
    """It knows nothing of leaders. It only moves on to another node if its own is down."""

    def __init__(self, servers: list[str], token: str) -> None:
        self.channels = itertools.cycle([grpc.insecure_channel(server) for server in servers])
        self.channel = next(self.channels)
        self.metadata = (("authorization", f"Bearer {token}"),)

    def call(
        self, method: Callable[[grpc.Channel], "grpc.UnaryUnaryMultiCallable[Request, Reply]"], request: Request
    ) -> Reply:
        """A mutation must carry a request id, because a try whose reply was lost may have taken effect."""
        for _ in range(TRIES):
            try:
                return method(self.channel)(request, metadata=self.metadata, timeout=10)
            except grpc.RpcError as error:
                if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    raise
            self.channel = next(self.channels)
            time.sleep(0.1)
        raise ConnectionError("no node of the cluster answers")

    def apply(self, job: Job) -> None:
        self.call(lambda channel: JobServiceStub(channel).ApplyJobs, ApplyJobsRequest(jobs=[job]))

    def trigger(self, job: str, params: dict[str, str]) -> str:
        request = TriggerJobRequest(name=job, params=params, request_id=uuid.uuid4().hex)
        return self.call(lambda channel: JobServiceStub(channel).TriggerJob, request).instance.id

    def wait(self, instance_id: str) -> Instance:
        while True:
            instance = self.call(
                lambda channel: InstanceServiceStub(channel).GetInstance, GetInstanceRequest(id=instance_id)
            )
            if instance.HasField("end_time"):
                return instance
            time.sleep(0.05)


def main(names: list[str]) -> None:
    client = Client(os.environ["QUORON_SERVER"].split(","), os.environ["QUORON_TOKEN"])
    client.apply(Job(name="greet", handler="greet", overlap=Job.OVERLAP_ALLOW, params={"seconds": "0.2"}))
    for name in names:
        instance = client.wait(client.trigger("greet", {"name": name}))
        if instance.state != Instance.SUCCEEDED:
            sys.exit(f"{instance.id}: {instance.reason}")
        print(instance.id, instance.shards[0].attempts[-1].output_tail.decode(), end="", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
