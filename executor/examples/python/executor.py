"""An executor made from the .proto files with grpcio alone. docs/protocol.md explains each step.

usage: QUORON_SERVER=a:7420,b:7420 QUORON_TOKEN=... python executor.py
"""

import asyncio
import itertools
import os
import random
import socket
import sys
import uuid
from collections.abc import Awaitable, Callable

import grpc
from quoron.v1 import executor_service_pb2 as pb
from quoron.v1.executor_service_pb2_grpc import ExecutorServiceStub
from quoron.v1.instance_pb2 import Attempt

Handler = Callable[[pb.Assignment], Awaitable[str]]
Stream = grpc.aio.StreamStreamCall[pb.WorkRequest, pb.WorkResponse]

SLOTS = 16
SILENCE_SECONDS = 3
REFUSALS = (
    grpc.StatusCode.ALREADY_EXISTS,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
)


class Executor:
    """What it holds outlives every stream, so a lost connection loses no work."""

    def __init__(self, handlers: dict[str, Handler]) -> None:
        self.handlers = handlers
        self.incarnation = uuid.uuid4().hex
        self.cluster_id = ""
        self.last_token = 0
        self.running: dict[int, asyncio.Task[str]] = {}
        self.results: dict[int, pb.AttemptResult] = {}
        self.has_news = asyncio.Event()

    async def run(self, servers: list[str], token: str) -> None:
        for server in itertools.cycle(servers):
            try:
                async with grpc.aio.insecure_channel(server) as channel:
                    await self.converse(
                        ExecutorServiceStub(channel).Work(metadata=[("authorization", f"Bearer {token}")])
                    )
            except grpc.aio.AioRpcError as error:
                if error.code() in REFUSALS:
                    sys.exit(f"the cluster refused this executor: {error.details()}")
            except (TimeoutError, asyncio.InvalidStateError):
                pass
            await asyncio.sleep(random.uniform(0.1, 0.5))

    async def converse(self, stream: Stream) -> None:
        register = pb.Register(
            id=f"{socket.gethostname()}-{self.incarnation[:6]}",
            incarnation=self.incarnation,
            slots=SLOTS,
            handlers=list(self.handlers),
            cluster_id=self.cluster_id,
            last_token=self.last_token,
            held_tokens=[*self.running, *self.results],
        )
        await asyncio.wait_for(stream.write(pb.WorkRequest(register=register)), SILENCE_SECONDS)
        reporter = None
        try:
            while isinstance(response := await asyncio.wait_for(stream.read(), SILENCE_SECONDS), pb.WorkResponse):
                self.receive(response)
                # Only after the welcome, which says whether the results still belong to this cluster.
                reporter = reporter or asyncio.create_task(self.report(stream))
        finally:
            if reporter:
                reporter.cancel()
                await asyncio.gather(reporter, return_exceptions=True)

    async def report(self, stream: Stream) -> None:
        """Sends each result once on this stream, and a heartbeat at least each second."""
        sent: set[int] = set()
        while True:
            self.has_news.clear()
            unsent = [result for token, result in self.results.items() if token not in sent]
            sent = set(self.results)
            await stream.write(pb.WorkRequest(reports=pb.Reports(results=unsent)))
            await stream.write(pb.WorkRequest(heartbeat=pb.Heartbeat()))
            try:
                await asyncio.wait_for(self.has_news.wait(), 1)
            except TimeoutError:
                pass

    def receive(self, response: pb.WorkResponse) -> None:
        if response.HasField("welcome") and response.welcome.cluster_id != self.cluster_id:
            self.cluster_id, self.last_token, self.running, self.results = response.welcome.cluster_id, 0, {}, {}
        for assignment in response.assignments:
            if assignment.token > self.last_token:
                self.last_token = assignment.token
                self.start(assignment)
        for token in response.stop_tokens:
            if token in self.running:
                self.running[token].cancel()
        for token in response.acknowledged_tokens:
            self.results.pop(token, None)

    def start(self, assignment: pb.Assignment) -> None:
        async def work() -> str:
            return await self.handlers[assignment.handler](assignment)

        self.running[assignment.token] = asyncio.create_task(work())
        self.running[assignment.token].add_done_callback(lambda task: self.finish(assignment.token, task))

    def finish(self, token: int, task: asyncio.Task[str]) -> None:
        if self.running.get(token) is not task:
            return
        del self.running[token]
        if task.cancelled():
            result = pb.AttemptResult(token=token, outcome=Attempt.STOPPED)
        elif error := task.exception():
            result = pb.AttemptResult(token=token, outcome=Attempt.FAILED, message=repr(error))
        else:
            result = pb.AttemptResult(token=token, outcome=Attempt.SUCCEEDED, output_tail=task.result().encode())
        self.results[token] = result
        self.has_news.set()


async def greet(assignment: pb.Assignment) -> str:
    print(f"started {assignment.instance}", flush=True)
    await asyncio.sleep(float(assignment.params.get("seconds", "0")))
    return f"hello, {assignment.params['name']}\n"


if __name__ == "__main__":
    asyncio.run(Executor({"greet": greet}).run(os.environ["QUORON_SERVER"].split(","), os.environ["QUORON_TOKEN"]))
