"""The Tune adapter. Each job is a Tune trial, which takes over the worker that was just freed.

Tune keeps only one idle worker, and a new one takes seconds to import torch. So a worker without a
job runs a *standby* trial, which does nothing until there is one. New workers start in standby too,
so no job ever waits for a node that may not come.
"""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from shutil import rmtree
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.execution import ray_internals
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.contract import Assignment, JobSource
from orchestrator.execution.pool import Worker, WorkerPool
from orchestrator.execution.user_callbacks import UserCallbacks
from orchestrator.execution.worker import STEP_RESULT, SlotWorker, StepResult
from trainables.environment import environment
from trainables.errors import SweepError

_FAILED_STARTS = 10  # of workers in a row, beyond one for each that is wanted
_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # which would write files for every trial
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "2",  # anything over 1 makes Tune call `train_buffered`
}


def config_of(assignment: Assignment | None) -> dict[str, Any]:
    """A trial of the search has its searched values. Other jobs have only their kind."""
    if assignment is None:
        return {"job": "standby"}
    if assignment.params is None:
        return {"job": type(assignment.job).__name__, "sweep": assignment.sweep}
    whose = {"sweep": assignment.sweep, "candidate": assignment.candidate, "fold": assignment.fold}
    return assignment.params | whose


class TuneTrials:
    """What the searcher, scheduler, stopper and callback share: which trial has which worker."""

    def __init__(self, pool: WorkerPool, keep_finished: bool) -> None:
        self.pool, self.keep_finished = pool, keep_finished
        self.workers: dict[str, Worker] = {}  # by trial id
        self.unstarted: dict[str, None] = {}  # standby trials without a worker yet, oldest first
        self.freed: Worker | None = None  # whose trial has just ended
        self.successor: str | None = None  # the trial that is to take that worker over
        self.over = False
        self.error: Exception | None = None

    @contextmanager
    def ending_run_on_error(self) -> Iterator[None]:
        """Tune would wrap an error or blame a trial, so it ends the run and is raised after it."""
        try:
            yield
        except Exception as error:
            self.over, self.error = True, self.error or error

    @property
    def surplus(self) -> int:
        return len(self.workers) + len(self.unstarted) - self.pool.wanted


class _TuneComponent:
    """The base of the four objects that Tune is given."""

    def __init__(self, trials: TuneTrials) -> None:
        super().__init__()
        self.trials = trials

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles them to restore an experiment, but a sweep resumes from its ledger."""
        return {}


class JobSearcher(_TuneComponent, Searcher):
    def suggest(self, trial_id: str) -> Any:
        trials = self.trials
        if trials.over:
            return Searcher.FINISHED
        if (worker := trials.freed) is not None:
            trials.workers[trial_id], trials.freed, trials.successor = worker, None, trial_id
        elif trials.surplus < 0:
            trials.unstarted[trial_id] = None
        else:
            return None
        return config_of(worker.assignment if worker else None)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass  # the callback sees to that, since it is also given the trial

    def get_state(self) -> dict[str, Any]:
        return {}


class HandoverScheduler(_TuneComponent, FIFOScheduler):
    """Gives a freed worker to the trial that was made for it. The ladder does the pruning."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        trials = self.trials
        for trial_id in list(trials.unstarted)[::-1][: max(trials.surplus, 0)]:
            if (trial := _find(tune_controller, trial_id)).status == Trial.PENDING:
                del trials.unstarted[trial_id]
                tune_controller.stop_trial(trial)  # so that the autoscaler stops looking for a node
        successor, trials.successor = trials.successor, None
        if successor is not None and not trials.keep_finished:
            ray_internals.forget_finished_trials(tune_controller)
        return None if successor is None else _find(tune_controller, successor)


def _find(tune_controller: Any, trial_id: str) -> Trial:
    return next(
        each for each in reversed(tune_controller.get_trials()) if each.trial_id == trial_id
    )


class StandbyStopper(_TuneComponent, tune.Stopper):
    """Ends a standby trial once its worker has a job, and all trials when the run is over.

    Tune shows each result to the stopper first, so this is also where the pool receives it.
    """

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        trials, step = self.trials, result[STEP_RESULT]
        with trials.ending_run_on_error():
            if not trials.over:
                trials.unstarted.pop(trial_id, None)
                expected = trials.workers.get(trial_id)
                worker = trials.workers[trial_id] = trials.pool.receive(step)
                if expected and expected is not worker:  # Tune has replaced one that died
                    trials.pool.lose(expected, "it was lost between two trials")
                if worker.assignment is None and trials.pool.give_job(worker):
                    return True
        return False

    def stop_all(self) -> bool:
        return self.trials.over


class TuneCallback(_TuneComponent, tune.Callback):
    """Keeps the pool going, and tells the user's callbacks about the trials of the search."""

    def __init__(self, trials: TuneTrials, users: UserCallbacks) -> None:
        super().__init__(trials)
        self.users = users
        self.failed_starts = 0
        self.scratch: Path | None = None  # Tune's folder for this experiment

    def setup(self, *details: Any, **info: Any) -> None:
        self._tell("setup", *details, **info)

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with self.trials.ending_run_on_error():
            self.trials.over = self.trials.over or not self.trials.pool.tick()
        self._tell("on_step_begin", iteration=iteration, trials=self.users.trials)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._tell("on_step_end", iteration=iteration, trials=self.users.trials)
        if self.trials.over:
            self.trials.pool.close()
            with self.trials.ending_run_on_error():
                self.users.end_open_trials(iteration)

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.scratch = ray_internals.scratch_folder(trial)
        if "candidate" in trial.config:
            with self.trials.ending_run_on_error():
                self.users.start_trial(iteration, trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any
    ) -> None:
        step: StepResult = result.pop(STEP_RESULT)
        self.failed_starts = 0
        with self.trials.ending_run_on_error():
            self.users.report(iteration, trial, result, step)

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        if (worker := self.trials.workers.pop(trial.trial_id, None)) is not None:
            self.trials.freed = worker
        with self.trials.ending_run_on_error():
            self.users.end_trial(iteration, trial)
        with suppress(OSError):  # unless a user's callback has written there
            Path(str(trial.local_path)).rmdir()

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        worker, cause = self.trials.workers.pop(trial.trial_id, None), str(trial.get_error())
        self.trials.unstarted.pop(trial.trial_id, None)
        with self.trials.ending_run_on_error():
            self.users.end_trial(iteration, trial, failed=True)
            if worker is not None:
                self.trials.pool.lose(worker, cause)
            self.failed_starts += worker is None
            if self.failed_starts > _FAILED_STARTS + self.trials.pool.wanted:
                raise SweepError(f"Ray cannot start a worker:\n{cause}")

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        self._tell("on_experiment_end", trials=self.users.trials)

    def _tell(self, hook: str, *details: Any, **info: Any) -> None:
        with self.trials.ending_run_on_error():
            self.users.call(hook, *details, **info)


class _NoProgress(TrialProgressCallback):
    """In place of Tune's own, which prints to standard output."""

    def on_trial_result(self, *details: Any, **info: Any) -> None:
        pass

    on_trial_complete = on_trial_error = on_trial_result


def _trial_name(trial: Trial) -> str:
    config = trial.config
    if "candidate" not in config:
        return config["job"]
    return f"{config['sweep']} #{config['candidate']} fold {config['fold']}"


def _folder_name(trial: Trial) -> str:
    if "candidate" not in trial.config:
        return f".{trial.trial_id}"  # hidden, as nothing is logged there
    return f"{_trial_name(trial).replace('/', '-')} {trial.trial_id}"


def run_tune(
    controller: JobSource, cluster: Cluster, callbacks: Sequence[Any], logs: Path
) -> Cluster | None:
    """Returns early, with a new layout, if a GPU's self-check calls for other slots."""
    trials = TuneTrials(WorkerPool(controller, cluster), keep_finished=bool(callbacks))
    callback = TuneCallback(trials, UserCallbacks(callbacks))
    # At each of its own snapshots, Tune copies the trials' folders to the storage path.
    settings = _SETTINGS | {"TUNE_GLOBAL_CHECKPOINT_S": "auto" if callbacks else "1000000000"}
    worker: Any = tune.with_resources(SlotWorker, cluster.layout.resources)
    worker.__qualname__ = SlotWorker.__name__  # which `ps` and Ray's dashboard show
    if callbacks:  # Ray's MLflow logger points this at its own store, so it is put back afterwards
        settings["MLFLOW_TRACKING_URI"] = os.environ.get("MLFLOW_TRACKING_URI", "")
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with (
            environment(settings),
            ray_internals.without_worker_notices(),
            ray_internals.without_callback_statistics(),
            ray_internals.without_tune_variables(),
            ray_internals.with_memory_kills_as_deaths(),
            warnings.catch_warnings(action="ignore"),
        ):
            tune.Tuner(
                worker,
                tune_config=tune.TuneConfig(
                    search_alg=JobSearcher(trials),
                    scheduler=HandoverScheduler(trials),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=_trial_name,
                    trial_dirname_creator=_folder_name,
                ),
                run_config=tune.RunConfig(
                    name=f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}",
                    storage_path=str(logs if callbacks else cluster.storage),
                    stop=StandbyStopper(trials),
                    callbacks=[callback, _NoProgress()],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                ),
            ).fit()
    finally:
        logger.setLevel(level)
        if callback.scratch is not None:
            rmtree(callback.scratch, ignore_errors=True)
    if trials.error is not None:
        raise trials.error
    return trials.pool.new_layout
