"""A slot as a Tune Trainable.

A trial starts blank and is given its job once its worker is up, so no job waits on a worker that
may never come, and a slot with nothing to do stays warm. The job runs in a thread and never waits
for the driver; each `step` collects what it has sent.
"""

import queue
import socket
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.actor import ActorHandle

from orchestrator.collector import import_for_good
from orchestrator.execution.cache_server import fetch
from orchestrator.execution.contract import Assignment
from orchestrator.execution.slot_gpu import SlotGpu, claim_gpu
from trainables.jobs import Failure, Job, Message, Result, cache_entries

_REPORT_SECONDS = 0.5
_STANDBY_SECONDS = 0.05
_SUSPECT_AFTER = 2  # losses of a job, after which its GPU is tested before each further try


@dataclass(frozen=True)
class Parcel:
    """A step's result. Tune does not look inside."""

    device: str
    place: str  # the same in words
    gpu: SlotGpu | None  # None while it is being checked
    messages: list[Message]
    epochs: float
    pulses: int | None  # rises while the job lives; None without a job
    trouble: str | None = None  # what is wrong with the node, and no fault of the job

    @property
    def ending(self) -> Result | None:
        return (
            self.messages[-1] if self.messages and isinstance(self.messages[-1], Result) else None
        )

    @property
    def gpu_problem(self) -> str | None:
        if isinstance(self.ending, Failure) and self.ending.kind == "bad GPU":
            return self.ending.reason
        return self.gpu.problem if self.gpu else None


class CalledOff(BaseException):
    """Not an Exception, so that no model's handler can swallow it."""


class Line:
    """The Link between a job's thread and the Trainable."""

    def __init__(self, neighbours: int, graphs: bool) -> None:
        self.neighbours, self.graphs = neighbours, graphs
        self.messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.ended = threading.Event()
        self.epochs, self.pulses, self.called_off = 0.0, 0, False
        self.trouble: str | None = None

    def send(self, message: Message) -> None:
        self.messages.put(message)

    def heartbeat(self, epochs: float) -> None:
        if self.called_off:
            raise CalledOff
        self.epochs, self.pulses = epochs, self.pulses + 1


class SlotWorker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        context, gpus = ray.get_runtime_context(), ray.get_gpu_ids()
        self.device = f"{context.get_node_id()}:{gpus}"
        self.place = f"GPU {gpus[0]} of {socket.gethostname()}" if gpus else socket.gethostname()
        self.thread = ThreadPoolExecutor(1)
        self.gpu = self.thread.submit(claim_gpu if gpus else SlotGpu)
        # Every optimiser imports the second at its first step.
        self.thread.submit(import_for_good, "trainables.run_job", "torch._dynamo")
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.line: Line | None = None
        return True

    def _setup_logdir(self) -> None:
        """Nothing is written there, and Tune would leave a folder for each trial on the node."""
        self._logdir: Any = tempfile.gettempdir()

    def begin(self, assignment: Assignment, threads: int, cache_server: ActorHandle | None) -> None:
        check = self.gpu.result().check
        self.line = Line(assignment.neighbours, graphs=check is not None and check.graphs)
        self.thread.submit(self._work, assignment, threads, self.line, cache_server)

    def call_off(self) -> None:
        if self.line is not None:
            self.line.called_off = True

    def step(self) -> dict[str, Any]:
        if (line := self.line) is None:
            if self.iteration:
                time.sleep(_STANDBY_SECONDS)
            gpu = self.gpu.result() if self.gpu.done() else None
            return {"parcel": Parcel(self.device, self.place, gpu, [], 0, None)}
        line.ended.wait(_REPORT_SECONDS)
        messages = [line.messages.get() for _ in range(line.messages.qsize())]
        progress = messages, line.epochs, line.pulses, line.trouble
        parcel = Parcel(self.device, self.place, self.gpu.result(), *progress)
        return {"parcel": parcel, "done": parcel.ending is not None}

    def _work(
        self, assignment: Assignment, threads: int, line: Line, cache_server: ActorHandle | None
    ) -> None:
        ending: Result
        try:
            from trainables.run_job import run_job

            job, gpu = assignment.job, self.gpu.result()
            fault = gpu.fault() if assignment.retries >= _SUSPECT_AFTER else None
            ending = fault or _stock(job, line, cache_server) or run_job(job, line, threads)
        except CalledOff:
            ending = Failure("called off", "no longer needed")
        except BaseException as error:
            ending = Failure("failed", f"the slot broke: {error}", traceback.format_exc())
        line.send(ending)
        line.ended.set()


def _stock(job: Job, line: Line, cache_server: ActorHandle | None) -> Failure | None:
    """Bring this node what the job needs of the driver's cache."""
    try:
        if cache_server is not None:
            fetch(cache_server, cache_entries(job), lambda: line.heartbeat(0))
    except Exception as error:
        reason = f"the node {socket.gethostname()} cannot copy the data: {error}"
        # A full or read-only disk would fail every candidate in turn.
        line.trouble = reason if getattr(error, "errno", None) else None
        return Failure("lost", reason, traceback.format_exc())
    return None
