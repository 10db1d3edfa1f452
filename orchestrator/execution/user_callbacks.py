"""A user's own Tune callbacks. They see the trials of the search, and one result for each epoch."""

from collections.abc import Sequence
from typing import Any

from ray.tune.experiment import Trial

from orchestrator.execution.worker import StepResult
from trainables.jobs import Failure


class UserCallbacks:
    def __init__(self, callbacks: Sequence[Any]) -> None:
        self.callbacks = callbacks
        self.trials: list[Trial] = []  # all that they have seen
        self.open: set[Trial] = set()

    def call(self, hook: str, *details: Any, **info: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*details, **info)

    def start_trial(self, iteration: int, trial: Trial) -> None:
        if self.callbacks:
            self.trials.append(trial)
            self.open.add(trial)
            self.call("on_trial_start", iteration=iteration, trials=self.trials, trial=trial)

    def report(self, iteration: int, trial: Trial, result: dict, step: StepResult) -> None:
        if trial in self.open and step.has_epoch:
            self.call(
                "on_trial_result",
                iteration=iteration,
                trials=self.trials,
                trial=trial,
                result=result,
            )
        if isinstance(step.result, Failure) and step.result.kind != "cancelled":
            self.end_trial(iteration, trial, failed=True)

    def end_trial(self, iteration: int, trial: Trial, failed: bool = False) -> None:
        if trial in self.open:
            self.open.remove(trial)
            hook = "on_trial_error" if failed else "on_trial_complete"
            self.call(hook, iteration=iteration, trials=self.trials, trial=trial)

    def end_open_trials(self, iteration: int) -> None:
        """Tune tells no callback about the trials that it stops when a run ends."""
        for trial in list(self.open):
            self.end_trial(iteration, trial)
