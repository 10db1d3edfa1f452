"""The run's workers: how many there are, which gets a job, and which must go."""

import math
import os
import time
from collections import Counter
from dataclasses import dataclass, field

import ray
from ray.actor import ActorHandle
from ray.exceptions import OutOfMemoryError, RayActorError, RayError

from orchestrator.execution.cluster import Cluster
from orchestrator.execution.contract import Assignment, JobSource, Slot
from orchestrator.execution.machine import CPU_ADVICE
from orchestrator.execution.placement import Placement
from orchestrator.execution.scaling import ScalingPolicy
from orchestrator.execution.worker import StepResult, WorkerInfo
from trainables.errors import SweepError, listed
from trainables.jobs import Failure

_HANG_SECONDS = 120  # without a training step; each retry of a job gets four times as long
_AUTOSCALER_SECONDS = 10  # between questions about nodes that do not come


@dataclass(eq=False)
class Worker:
    info: WorkerInfo
    handle: ActorHandle
    assignment: Assignment | None = None
    delivery: ray.ObjectRef | None = None  # the call that sent it the job
    jobs: int = 0  # that it has finished
    heartbeats: int | None = None
    heard_at: float = field(default_factory=time.monotonic)
    idle_since: float = field(default_factory=time.monotonic)
    leaving: bool = False  # it gets no more jobs, and is killed


class WorkerPool:
    def __init__(self, controller: JobSource, cluster: Cluster) -> None:
        self.controller, self.cluster = controller, cluster
        self.scaling, self.placement = ScalingPolicy(cluster.idle_seconds()), Placement()
        self.workers: dict[str, Worker] = {}
        self.wanted = 1  # workers, including those that are still to start
        self.has_started_jobs = False
        self.new_layout: Cluster | None = None  # to start again with, as a GPU's self-check asks
        self.asked_autoscaler_at = time.monotonic()
        self.hang_seconds = float(os.environ.get("SWEEP_HANG_SECONDS", _HANG_SECONDS))

    def tick(self) -> bool:
        """False when the pool has no more to do."""
        if not self.controller.tick(self._usable_slots()) or self.new_layout is not None:
            return False
        self._scale(min(self.cluster.target(), self.controller.demand()))
        self._explain_missing_nodes()
        for worker in self.workers.values():
            losses = worker.assignment.losses if worker.assignment else 0
            if time.monotonic() - worker.heard_at > self.hang_seconds * 4**losses:
                worker.heard_at = time.monotonic()
                ray.kill(worker.handle)
        return True

    def receive(self, step: StepResult) -> Worker:
        if step.node_problem is not None:
            raise SweepError(f"{step.node_problem}. Once that is fixed, the same command resumes.")
        if step.handle is not None:
            self.workers[step.worker.id] = Worker(step.worker, step.handle)
        worker = self.workers[step.worker.id]
        worker.info = step.worker
        if step.heartbeats is None or step.heartbeats != worker.heartbeats:
            worker.heard_at, worker.heartbeats = time.monotonic(), step.heartbeats
        self._check_gpu(step)
        if worker.assignment is not None:
            self._report(worker, step)
        elif worker.leaving:
            # Had it been killed as its job ended, Tune would have handed it to the next trial.
            ray.kill(worker.handle)
        return worker

    def give_job(self, worker: Worker) -> bool:
        """Start a job on an idle worker, if there is one for it."""
        info, cluster = worker.info, self.cluster
        if worker.leaving or info.gpu is None or self.new_layout is not None:
            return False
        if cluster.layout.per_gpu and not self._gpu_has_turn(info.device):
            return False
        slot = Slot(
            id=info.id,
            device=info.device,
            neighbours=cluster.neighbours(info.device, self.wanted),
            gpu=bool(cluster.layout.per_gpu),
            autoscaled=math.isfinite(self.scaling.idle_seconds),
            new=not worker.jobs,
        )
        if (assignment := self.controller.assign(slot)) is None:
            return False
        worker.assignment, self.has_started_jobs = assignment, True
        threads = cluster.threads(assignment.whole_machine)
        worker.delivery = worker.handle.start_job.remote(
            assignment, threads, cluster.cache_server()
        )
        return True

    def lose(self, worker: Worker, cause: str) -> None:
        del self.workers[worker.info.id]
        if worker.assignment is not None:
            lost = Failure("lost", "its worker died or hung", cause)
            self.controller.report(worker.info.id, [lost], 0)

    def close(self) -> None:
        """Tune would wait for each worker to stop, and one may be in the middle of a long step."""
        for worker in self.workers.values():
            ray.kill(worker.handle)

    def _report(self, worker: Worker, step: StepResult) -> None:
        if step.heartbeats is None:
            self._explain_missing_job(worker)
            return
        if not self.controller.report(worker.info.id, list(step.messages), step.epochs):
            worker.handle.cancel_job.remote()
        if (result := step.result) is not None:
            worker.assignment = worker.delivery = None
            worker.jobs, worker.idle_since = worker.jobs + 1, time.monotonic()
            # What it holds may have leaked from earlier jobs, and only a new process is free of it.
            worker.leaving = isinstance(result, Failure) and result.kind == "out of memory"

    def _explain_missing_job(self, worker: Worker) -> None:
        """Calls to a worker keep their order, so the one that sent the job has failed."""
        assert worker.delivery is not None
        try:
            ray.get(worker.delivery)
        except (RayActorError, OutOfMemoryError):
            return  # the worker has died, which Tune will report
        except RayError as error:
            raise SweepError(
                f"{worker.info.place} cannot read its job. Every node needs the same versions of "
                f"sweep and its libraries. Once it has them, the same command resumes.\n{error}"
            ) from None

    def _scale(self, slots: int) -> None:
        """Give up the workers that there is no work for, so that their nodes can go."""
        now, layout = time.monotonic(), self.cluster.layout
        most = layout.workers(slots, self.cluster.nodes())
        usable = [
            worker
            for worker in self.workers.values()
            if not worker.leaving and worker.info.device not in self.placement.retired
        ]
        idle = [worker for worker in usable if worker.assignment is None]
        longest_idle = max((now - worker.idle_since for worker in idle), default=0)
        wanted = self.scaling.wanted(most, len(usable) - len(idle), longest_idle)
        # A retired GPU keeps its idle workers, or Ray would put the next ones there again.
        self.wanted = wanted + len(self._retired_gpus()) * layout.per_gpu
        unused = [each for each in idle if now - each.idle_since > self.scaling.idle_seconds]
        for worker in unused[: max(len(usable) - wanted, 0)]:
            worker.leaving = True

    def _explain_missing_nodes(self) -> None:
        due = time.monotonic() - self.asked_autoscaler_at > _AUTOSCALER_SECONDS
        if due and len(self.workers) < self.wanted:
            for failure in self.cluster.launch_failures():
                self.controller.note(failure)
            self.asked_autoscaler_at = time.monotonic()

    def _retired_gpus(self) -> list[str]:
        """What is wrong with each retired GPU whose node is still up."""
        return [why for gpu, why in self.placement.retired.items() if self.cluster.is_up(gpu)]

    def _usable_slots(self) -> int:
        layout, nodes, retired = self.cluster.layout, self.cluster.nodes(), self._retired_gpus()
        if not retired:
            return layout.count(nodes)
        if (gpus := sum(node.gpus for node in nodes) - len(retired)) <= 0:
            advice = f"Once that is fixed, the same command resumes. {CPU_ADVICE}"
            raise SweepError(listed("no GPU is left that can train", [*retired, advice]))
        return min(layout.count(nodes), gpus * layout.per_gpu)

    def _check_gpu(self, step: StepResult) -> None:
        """Retire a GPU that cannot train, and fit the slots to the first one that can."""
        info, result = step.worker, step.result
        if info.gpu is None or self.new_layout is not None:
            return
        broke = isinstance(result, Failure) and result.kind == "bad GPU"
        problem = result.reason if isinstance(result, Failure) and broke else info.gpu.problem
        if problem is not None and info.device not in self.placement.retired:
            self.placement.retired[info.device] = f"{info.place}: {problem}"
            self.controller.note(f"No longer using {info.place}: {problem}")
        if (check := info.gpu.check) is None:
            return
        if not check.graphs:
            self.controller.note(f"CUDA graphs are off on {check.device}: {check.graph_fault}.")
        if not self.has_started_jobs:
            cluster = self.cluster.for_gpus_that_run(check.trials)
            if cluster.layout != self.cluster.layout:
                self.controller.note(f"As measured on its GPUs, training on {cluster.describe()}.")
                self.new_layout = cluster

    def _gpu_has_turn(self, device: str) -> bool:
        layout, now = self.cluster.layout, time.monotonic()
        self.placement.has_room(device, now)
        jobs = Counter(each.info.device for each in self.workers.values() if each.assignment)
        up = sum(node.gpus for node in self.cluster.nodes())
        expected = min(up, self.wanted // layout.per_gpu) - len(self._retired_gpus())
        has_slot = jobs.total() < self.cluster.target()  # there may be more workers than slots
        return has_slot and self.placement.admits(device, jobs, expected, now)
