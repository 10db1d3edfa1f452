"""A slot's process, as a Tune Trainable that is reused from trial to trial.

A job runs in a thread of its own, so that it never waits for the driver. Each `step` hands Tune
what the job has sent: one result for each epoch, and a heartbeat when there has been none.
"""

import math
import socket
import threading
import time
import traceback
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.actor import ActorHandle

from orchestrator.collector import import_and_freeze
from orchestrator.execution.cache_server import fetch
from orchestrator.execution.contract import Assignment
from orchestrator.execution.slot_gpu import SlotGpu, claim_gpu
from trainables.jobs import (
    Cancelled,
    Epoch,
    Failure,
    Job,
    Load,
    Message,
    Result,
    TrainJob,
    cache_entries,
)

STEP_RESULT = "sweep_step"  # the key of the StepResult in each of Tune's results
_REPORT_SECONDS = 0.5
_LOAD_SECONDS = 1.5
_WAITING_SHARE = 0.12  # of its time: a thread that works less is waiting, as for a download
_STANDBY_SECONDS = 0.05
_SUSPECT_AFTER = 2  # losses of a job, after which its GPU is tested before each further try


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    device: str  # equal for workers that share a GPU, or a machine's cores
    place: str  # the same in words
    gpu: SlotGpu | None  # None while it is being checked


@dataclass(frozen=True)
class StepResult:
    """What the driver needs of a step, beside the metrics that Tune and its callbacks read."""

    worker: WorkerInfo
    handle: ActorHandle | None = None  # sent once, with the worker's first step
    messages: tuple[Message, ...] = ()
    epochs: float = 0  # how far the job is
    heartbeats: int | None = None  # rises while the job makes progress; None without a job
    node_problem: str | None = None  # what is wrong with the node, through no fault of the job

    @property
    def result(self) -> Result | None:
        return next((each for each in self.messages if isinstance(each, Result)), None)

    @property
    def has_epoch(self) -> bool:
        return any(isinstance(each, Epoch) for each in self.messages)


class ThreadLink:
    """The Link between a job's thread and the Trainable."""

    def __init__(self, neighbours: int, graphs: bool) -> None:
        self.neighbours, self.graphs = neighbours, graphs
        self.messages: deque[Message] = deque()
        self.ended = threading.Event()
        self.epochs, self.heartbeats, self.cancelled = 0.0, 0, False
        self.node_problem: str | None = None
        self.clocks: tuple[float, float] | None = None  # when the load was last measured

    def send(self, message: Message) -> None:
        self.messages.append(message)

    def heartbeat(self, epochs: float) -> None:
        if self.cancelled:
            raise Cancelled
        self.epochs, self.heartbeats = epochs, self.heartbeats + 1
        self._measure_load()

    def _measure_load(self) -> None:
        """While a job's thread is at work, it loses time only to other processes."""
        wall, worked = time.monotonic(), time.thread_time()
        if self.clocks is not None:
            if (elapsed := wall - self.clocks[0]) < _LOAD_SECONDS:
                return
            if (share := (worked - self.clocks[1]) / elapsed) > _WAITING_SHARE:
                self.send(Load(1 / share))
        self.clocks = wall, worked

    def take(self) -> tuple[Message, ...]:
        """The oldest messages, with at most one epoch among them."""
        taken: list[Message] = []
        has_epoch = False
        while self.messages and not (has_epoch and isinstance(self.messages[0], Epoch)):
            taken.append(self.messages.popleft())
            has_epoch |= isinstance(taken[-1], Epoch)
        return tuple(taken)


class SlotWorker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        context, gpus = ray.get_runtime_context(), ray.get_gpu_ids()
        self.id, self.device = uuid.uuid4().hex, f"{context.get_node_id()}:{gpus}"
        self.place = f"GPU {gpus[0]} of {socket.gethostname()}" if gpus else socket.gethostname()
        self.unsent_handle: ActorHandle | None = context.current_actor
        self.link: ThreadLink | None = None
        self.unvalidated: dict[str, float] = {}
        self.thread = ThreadPoolExecutor(1)
        self.gpu = self.thread.submit(claim_gpu if gpus else SlotGpu)
        # Every optimiser imports the second at its first step.
        self.thread.submit(import_and_freeze, "trainables.run_job", "torch._dynamo")
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.metrics: dict[str, float] = {}  # of the trial's latest epoch
        with suppress(OSError):  # Tune makes a folder for each trial, and nothing is written there
            Path(self.logdir).rmdir()
        return True

    def start_job(self, assignment: Assignment, threads: int, cache: ActorHandle | None) -> None:
        """Jobs come this way because Tune copies and logs a config, and they hold checkpoints."""
        if isinstance(job := assignment.job, TrainJob):
            # For epochs without a validation, as a CSV logger takes its columns from the first.
            self.unvalidated = {
                f"val_{name}": math.nan for name in ("loss", "accuracy", job.metric)
            }
        check = self.gpu.result().check
        self.link = ThreadLink(assignment.neighbours, graphs=check is not None and check.graphs)
        self.thread.submit(self._work, assignment, threads, self.link, cache)

    def cancel_job(self) -> None:
        if self.link is not None:
            self.link.cancelled = True

    def train_buffered(self, *limits: Any) -> list[dict[str, Any]]:
        """Tune calls this for the next results. Those of quick epochs travel together."""
        if self.link is not None:
            self.link.ended.wait(_REPORT_SECONDS)
        elif self.iteration:
            time.sleep(_STANDBY_SECONDS)
        results = [self.train()]
        while self.link is not None and self.link.messages:
            results.append(self.train())
        return results

    def step(self) -> dict[str, Any]:
        gpu = self.gpu.result() if self.gpu.done() else None
        worker = WorkerInfo(self.id, self.device, self.place, gpu)
        if (link := self.link) is None:
            handle, self.unsent_handle = self.unsent_handle, None
            return {STEP_RESULT: StepResult(worker, handle)}
        progress = link.take(), link.epochs, link.heartbeats, link.node_problem
        step = StepResult(worker, None, *progress)
        for message in step.messages:
            if isinstance(message, Epoch):
                self.metrics = (
                    self.unvalidated
                    | message.metrics
                    | {
                        "training_iteration": message.number,
                        "epoch_seconds": message.seconds,
                    }
                )
        if step.result is not None:
            self.link = None
        # Tune adds these times up, so a step without a new epoch has none.
        seconds = self.metrics["epoch_seconds"] if step.has_epoch else 0
        return {
            **self.metrics,
            "time_this_iter_s": seconds,
            "done": step.result is not None,
            STEP_RESULT: step,
        }

    def _work(
        self, assignment: Assignment, threads: int, link: ThreadLink, cache: ActorHandle | None
    ) -> None:
        result: Result
        try:
            from trainables.run_job import run_job

            job, gpu = assignment.job, self.gpu.result()
            fault = gpu.fault() if assignment.losses >= _SUSPECT_AFTER else None
            result = fault or _copy_entries(job, link, cache) or run_job(job, link, threads)
        except Cancelled:
            result = Failure("cancelled", "no longer needed")
        except BaseException as error:
            result = Failure("failed", f"the slot broke: {error}", traceback.format_exc())
        link.send(result)
        link.ended.set()


def _copy_entries(job: Job, link: ThreadLink, cache: ActorHandle | None) -> Failure | None:
    """Bring this node what the job needs of the driver's cache."""
    try:
        if cache is not None:
            fetch(cache, cache_entries(job), lambda: link.heartbeat(0))
    except Exception as error:
        reason = f"the node {socket.gethostname()} cannot copy the data: {error}"
        # A full or read-only disk would fail every candidate in turn.
        link.node_problem = reason if getattr(error, "errno", None) else None
        return Failure("lost", reason, traceback.format_exc())
    return None
