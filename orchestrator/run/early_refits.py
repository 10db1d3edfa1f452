"""Refitting a likely winner while its folds still train.

Finalizing then finds the refit's checkpoint, or trains the refit itself if this one has failed.
"""

from dataclasses import replace

from orchestrator.execution.contract import Assignment
from orchestrator.run.preparing import Prepared
from orchestrator.state.checkpoints import Checkpoints
from orchestrator.state.sweep_state import SweepState
from trainables.jobs import REFIT

_BYTES_PER_WEIGHT = 5  # of a finished trial's checkpoint, with some to spare


class EarlyRefits:
    def __init__(self, prepared: Prepared, state: SweepState, checkpoints: Checkpoints) -> None:
        self.prepared, self.state, self.checkpoints = prepared, state, checkpoints
        self.started: set[int] = set()  # the candidates that have had theirs

    def start(self, number: int | None) -> Assignment | None:
        if number is None or number in self.started:
            return None
        if (number, REFIT) in self.state.running:  # cancelled, but not yet ended
            return None
        candidate, study = self.state.candidates[number], self.prepared.study
        job = self.prepared.train_job(candidate.params, REFIT, study.epochs)
        if job.recipe.patience is not None or not study.has_epochs:
            return None  # its length depends on the folds, or it takes no time
        if self.checkpoints.budget <= _BYTES_PER_WEIGHT * (candidate.parameters or 0):
            return None  # it could not be kept
        self.started.add(number)
        self.state.running[number, REFIT] = 0
        job = replace(job, checkpoint=self.checkpoints.load(number, REFIT), keep_weights=True)
        return Assignment(job, self.prepared.about.name, number, REFIT)

    def start_for_leader(self) -> Assignment | None:
        """When time is short it comes straight after fold 0, as further folds can be left out."""
        state, leader = self.state, self.state.leader
        if leader is None:
            return None
        begun = (leader, 0) in state.running or state.candidates[leader].trial(0).done
        return self.start(leader) if begun else None
