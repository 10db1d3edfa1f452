"""How many slots to hold.

A trial that waits for a slot is what asks the autoscaler for a node. Unlike a standing request
for resources, it overwrites no one else's, and it ends with the driver even under `kill -9`.
"""

import shutil
from pathlib import Path
from typing import Any


class Appetite:
    """All slots until some stay idle; then those at work and a spare, doubling as work returns."""

    def __init__(self, idle_seconds: float) -> None:
        self.idle_seconds = idle_seconds
        self.ceiling: int | None = None

    def wanted(self, most: int, working: int, longest_idle: float) -> int:
        if longest_idle > self.idle_seconds:
            self.ceiling = working + 1
        elif self.ceiling is not None and working >= self.ceiling:
            self.ceiling = 2 * working
        return max(min(most, self.ceiling or most), 1)


def withdraw(controller: Any, count: int) -> None:
    """Take back up to so many trials that still wait for a node, which Tune has no call for."""
    waiting = [each for each in controller._pending_trials if not _has_worker(controller, each)]
    for trial in waiting[:count]:
        if trial in controller._staged_trials:
            controller._unstage_trial_with_resources(trial)
        # As `stop_trial` does, but without the callbacks, one of which prints to standard output.
        controller._search_alg.on_trial_complete(trial.trial_id)
        controller._schedule_trial_stop(trial)
        controller._live_trials.discard(trial)


def _has_worker(controller: Any, trial: Any) -> bool:
    actor = controller._trial_to_actor.get(trial)
    return actor is not None and controller._actor_manager.is_actor_started(actor)


def release(controller: Any) -> None:
    """Free an experiment's workers, reservations and files."""
    controller._actor_manager.cleanup()
    staging = Path(controller._storage.experiment_driver_staging_path)
    shutil.rmtree(staging.parent, ignore_errors=True)
