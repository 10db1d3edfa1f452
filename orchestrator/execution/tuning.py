"""The Tune adapter: one Tune trial per job, on workers that are reused."""

import logging
import math
import os
import time
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.execution.cluster import Cluster
from orchestrator.execution.contract import Dispatcher, Slot
from orchestrator.execution.machine import CPU_ADVICE
from orchestrator.execution.placement import Placement
from orchestrator.execution.scaling import Appetite, release, withdraw
from orchestrator.execution.worker import Parcel, SlotWorker
from trainables.errors import SweepError, listed
from trainables.jobs import Failure

_HANG_SECONDS = 120  # without a training step; each retry of a job gets four times as long
_BROKEN_STARTS = 10
_AUTOSCALER_SECONDS = 10  # between questions about nodes that do not come


class _Over(BaseException):
    """Leaves Tune's loop without its closing snapshot and analysis, which nothing here reads."""


@dataclass
class _Seat:
    """A live trial, as last heard from."""

    trial: Trial
    device: str
    limit: float
    heard: float = field(default_factory=time.monotonic)
    pulses: int | None = None
    working: bool = False
    since: float = field(default_factory=time.monotonic)
    dismissed: bool = False

    @property
    def worker(self) -> Any:
        return self.trial.temporary_state.ray_actor


class _Blanks(Searcher):
    """Keeps one trial alive for each slot."""

    def __init__(self) -> None:
        super().__init__()
        self.wanted = 1
        self.live: set[str] = set()

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        if len(self.live) >= self.wanted:
            return None
        self.live.add(trial_id)
        return {}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.live.discard(trial_id)

    def get_state(self) -> dict[str, Any]:
        return {}


class _Scheduler(FIFOScheduler):
    controller: Any = None

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        """Tune keeps every finished trial and scans them all at each step, so drop them."""
        controller = self.controller = tune_controller._tune_controller
        controller._trials[:] = [each for each in controller._trials if not each.is_finished()]
        for finished in (controller._stopped_trials, controller._trials_to_cache):
            finished.clear()
        controller._trial_metadata.clear()

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest gets a freed worker. An older one would give up the worker that is starting
        for it, so among short trials no new worker would ever get as far as its first.
        """
        trials = reversed(tune_controller.get_trials())
        return next((trial for trial in trials if trial.status == Trial.PENDING), None)


class _Switchboard(tune.Callback):
    """Connects workers to the dispatcher."""

    def __init__(self, dispatcher: Dispatcher, cluster: Cluster, blanks: _Blanks) -> None:
        self.dispatcher, self.cluster, self.blanks = dispatcher, cluster, blanks
        self.scheduler, self.appetite = _Scheduler(), Appetite(cluster.idle_seconds())
        self.seats: dict[str, _Seat] = {}
        self.placement = Placement()
        self.reshaped: Cluster | None = None  # to start again with, unless a job has begun
        self.begun = False
        self.asked_autoscaler = time.monotonic()
        self.hang_seconds = float(os.environ.get("SWEEP_HANG_SECONDS", _HANG_SECONDS))
        self.broken_starts = 0
        self.error: Exception | None = None  # Tune would wrap it, so it is raised between steps

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        try:
            going = self.error is None and self.dispatcher.tick(self._usable_slots())
        except Exception as error:
            self.error, going = error, False
        if not going or self.reshaped is not None:
            raise _Over
        self._scale(min(self.cluster.target(), self.dispatcher.demand()))
        self._explain_missing_nodes()
        for seat in self.seats.values():
            if time.monotonic() - seat.heard > seat.limit:
                seat.heard = time.monotonic()
                ray.kill(seat.worker)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any
    ) -> None:
        try:
            self._receive(trial, result.pop("parcel"))
        except Exception as error:
            self.error = error

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.seats.pop(trial.trial_id, None)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        seat, cause = self.seats.pop(trial.trial_id, None), trial.get_error()
        try:
            if seat is not None and seat.working:
                lost = Failure("lost", "its worker died or hung", str(cause))
                self.dispatcher.report(trial.trial_id, [lost], 0)
            self.broken_starts += seat is None
            if self.broken_starts > _BROKEN_STARTS + self.blanks.wanted:
                raise SweepError(f"Ray cannot start a worker:\n{cause}")
        except Exception as error:
            self.error = error

    def _retired(self) -> list[str]:
        """What is wrong with each retired GPU whose node is still up."""
        return [why for gpu, why in self.placement.retired.items() if self.cluster.is_up(gpu)]

    def _usable_slots(self) -> int:
        layout, nodes, retired = self.cluster.layout, self.cluster.nodes(), self._retired()
        if not retired:
            return layout.count(nodes)
        if (gpus := sum(node.gpus for node in nodes) - len(retired)) <= 0:
            advice = f"Once that is fixed, the same command resumes. {CPU_ADVICE}"
            raise SweepError(listed("no GPU is left that can train", [*retired, advice]))
        return min(layout.count(nodes), gpus * layout.per_gpu)

    def _explain_missing_nodes(self) -> None:
        waiting = len(self.seats) < self.blanks.wanted
        if waiting and time.monotonic() - self.asked_autoscaler > _AUTOSCALER_SECONDS:
            for failure in self.cluster.launch_failures():
                self.dispatcher.note(failure)
            self.asked_autoscaler = time.monotonic()

    def _scale(self, slots: int) -> None:
        """Give up the slots that there is no work for, so that their nodes can go."""
        now, layout = time.monotonic(), self.cluster.layout
        most = layout.workers(slots, self.cluster.nodes())
        # A retired GPU keeps its idle workers, or Ray would put the next ones there again.
        parked = len(self._retired()) * layout.per_gpu
        seats = [seat for seat in self.seats.values() if not seat.dismissed]
        seats = [seat for seat in seats if seat.device not in self.placement.retired]
        idle = [seat for seat in seats if not seat.working]
        longest = max((now - seat.since for seat in idle), default=0)
        wanted = self.appetite.wanted(most, len(seats) - len(idle), longest)
        self.blanks.wanted = wanted + parked
        if (surplus := len(self.blanks.live) - self.blanks.wanted) > 0:
            withdraw(self.scheduler.controller, surplus)
        stale = [seat for seat in idle if now - seat.since > self.appetite.idle_seconds]
        for seat in stale[: max(len(seats) - wanted, 0)]:
            seat.dismissed = True
            ray.kill(seat.worker)

    def _receive(self, trial: Trial, parcel: Parcel) -> None:
        if parcel.trouble is not None:
            raise SweepError(f"{parcel.trouble}. Once that is fixed, the same command resumes.")
        self.broken_starts = 0
        seat = self.seats.setdefault(trial.trial_id, _Seat(trial, parcel.device, self.hang_seconds))
        if parcel.pulses is None or parcel.pulses != seat.pulses:
            seat.heard, seat.pulses = time.monotonic(), parcel.pulses
        if parcel.gpu is None or self.reshaped is not None:
            return
        self._judge_gpu(parcel)
        if not seat.working or parcel.ending is not None:
            self.placement.has_room(seat.device, time.monotonic())
        if seat.working:
            if not self.dispatcher.report(trial.trial_id, parcel.messages, parcel.epochs):
                seat.worker.call_off.remote()
        elif self.reshaped is None and self._may_start(seat):
            self._start(seat)

    def _judge_gpu(self, parcel: Parcel) -> None:
        """Retire a GPU that cannot train, and fit the slots to the first one that can."""
        if parcel.gpu_problem is not None and parcel.device not in self.placement.retired:
            self.placement.retired[parcel.device] = f"{parcel.place}: {parcel.gpu_problem}"
            self.dispatcher.note(f"No longer using {parcel.place}: {parcel.gpu_problem}")
        if parcel.gpu is None or (check := parcel.gpu.check) is None:
            return
        if not check.graphs:
            self.dispatcher.note(f"CUDA graphs are off on {check.device}: {check.graph_fault}.")
        cluster = self.cluster if self.begun else self.cluster.for_gpus_that_run(check.trials)
        if cluster.layout != self.cluster.layout:
            self.dispatcher.note(f"As measured on its GPUs, training on {cluster.describe()}.")
            self.reshaped = cluster

    def _may_start(self, seat: _Seat) -> bool:
        layout = self.cluster.layout
        if seat.dismissed or not layout.per_gpu:
            return not seat.dismissed
        jobs = Counter(each.device for each in self.seats.values() if each.working)
        up = sum(node.gpus for node in self.cluster.nodes())
        expected = min(up, self.blanks.wanted // layout.per_gpu) - len(self._retired())
        room = jobs.total() < self.cluster.target()  # there may be more workers than slots
        return room and self.placement.admits(seat.device, jobs, expected, time.monotonic())

    def _start(self, seat: _Seat) -> None:
        cluster = self.cluster
        neighbours = cluster.neighbours(seat.device, self.blanks.wanted)
        gpu, lent = bool(cluster.layout.per_gpu), math.isfinite(self.appetite.idle_seconds)
        slot = Slot(seat.trial.trial_id, seat.device, neighbours, gpu, lent)
        if (assignment := self.dispatcher.assign(slot)) is not None:
            seat.working, seat.limit = True, self.hang_seconds * 4**assignment.retries
            self.begun, threads = True, cluster.threads(assignment.last)
            # Calls to an actor keep their order, so this arrives before Tune's next step.
            seat.worker.begin.remote(assignment, threads, cluster.cache_server())


def run_tune(dispatcher: Dispatcher, cluster: Cluster) -> Cluster | None:
    """Returns early, with the cluster laid out anew, if a self-check calls for other slots."""
    blanks = _Blanks()
    switchboard = _Switchboard(dispatcher, cluster, blanks)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    try:
        # Ray announces a dead worker on standard output, which is for results.
        silence = mock.patch("ray._private.worker.print_to_stdstream")
        # The variables that Tune adds would make Ray start new workers beside its idle ones.
        none: Any = {"DEFAULT_ENV_VARS": {}, "ENV_VARS_TO_PROPAGATE": ()}
        plain = mock.patch.multiple("ray.tune.execution.class_cache", **none)
        # Tune's own callbacks would write files for every trial, and keep each in memory.
        bare = mock.patch("ray.tune.tune._create_default_callbacks", return_value=[switchboard])
        with suppress(_Over), silence, plain, bare, warnings.catch_warnings(action="ignore"):
            tune.run(
                SlotWorker,
                search_alg=blanks,
                scheduler=switchboard.scheduler,
                num_samples=-1,
                reuse_actors=True,
                resources_per_trial=cluster.layout.resources,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                storage_path=str(cluster.storage),
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
    finally:
        if switchboard.scheduler.controller is not None:
            release(switchboard.scheduler.controller)
    if switchboard.error is not None:
        raise switchboard.error
    return switchboard.reshaped
