"""`--repeats`: training a finished sweep's winner again with further seeds, and testing each."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from orchestrator.execution.contract import Assignment, Slot
from orchestrator.run.deadline import Deadline
from orchestrator.run.finalization import training_job
from orchestrator.run.preparing import Prepared
from orchestrator.run.retries import Remedy
from orchestrator.run.running import Running
from orchestrator.search.cost_model import Work
from orchestrator.state.sweep_state import SweepState
from orchestrator.state.workspace import SweepFolder
from trainables import jobs
from trainables.evidence import Evidence
from trainables.inference.calibration import Calibration


def missing_repeats(state: SweepState, seeds: int) -> list[int]:
    """Their numbers from 1, as the winner's own model is the first of the `seeds`."""
    finished = state.won is not None and state.sweep_status(alive=False) == "finished"
    return [each for each in range(1, seeds) if each not in state.repeats] if finished else []


def objection_to_repeats(state: SweepState, folder: SweepFolder) -> str | None:
    study = state.about.study
    if study.is_ensemble:
        return "an ensemble's members are not trained again"
    if not study.has_epochs:
        return "a head on frozen features is the same with every seed"
    if not state.about.images.test:
        return "it has no test images to score them on"
    if state.cut_short:
        return "its winner was cut short to meet --time"
    if not folder.winner(state.winner_key or "").exists():
        return "its winner's files are gone"
    return None


class Repeating(Running):
    """The sweep stays finished meanwhile, and keeps each seed as soon as it is tested."""

    def __init__(
        self, prepared: Prepared, seeds: int, deadline: Deadline, note: Callable[[str], None]
    ) -> None:
        super().__init__(prepared, deadline, note)
        best = self.state.best()
        assert best is not None
        self.best, self.waiting = best, missing_repeats(self.state, seeds)
        self.under_way: set[int] = set()
        self.furthest: Counter[int] = Counter()  # each repeat's epochs
        self.left_out = 0  # seeds for which there was no time
        self.problem: str | None = None  # why a seed could not be trained
        files = prepared.folder.winner(best.key)
        self.test_rows = Evidence.load(files / "evidence").test_rows
        card = json.loads((files / "model/card.json").read_bytes())
        self.calibration = Calibration(**card["calibration"])

    @property
    def over(self) -> bool:
        return self.problem is not None or not (self.waiting or self.under_way)

    def next_job(self) -> Assignment | None:
        if self.waiting and not self._has_time(self.best.training_seconds * self.deadline.slowdown):
            self._leave_the_rest()
        if not self.waiting:
            return None
        self.under_way.add(repeat := self.waiting.pop(0))
        number, fold = self.best.number, _fold_of(repeat)
        ending = self.state.full_ending
        final = replace(
            training_job(self.prepared, self.state.candidates[number], ending.final_fold, ending),
            seed=self._seed(repeat),
            checkpoint=self.checkpoints.load(number, fold),
        )
        job = jobs.RepeatJob(final, self.test_rows, self.calibration)
        return Assignment(job, self.name, number, fold)

    def wants(self, assignment: Assignment) -> bool:
        return isinstance(assignment.job, jobs.RepeatJob) and not self.over and self._has_time(0)

    def receive(
        self, assignment: Assignment, slot: Slot, message: jobs.Message, shared: bool
    ) -> Remedy | None:
        trial, repeat = (assignment.candidate or 0, assignment.fold), _repeat_of(assignment)
        if isinstance(message, jobs.Result):
            self.state.running.pop(trial, None)
            self.state.activities.pop(trial, None)
        if not isinstance(job := assignment.job, jobs.RepeatJob):  # but one of the search's last
            return None
        match message:
            case jobs.Epoch(epoch):
                if epoch > self.furthest[repeat]:  # and not one redone after a lost worker
                    self.furthest[repeat] = epoch
                    self.retries.progressed(assignment)
                text = f"training the winner with seed {job.final.seed}"
                self.state.activities[trial] = jobs.Activity(text, epoch / job.final.epochs)
            case jobs.Snapshot(checkpoint):
                self.checkpoints.save(*trial, checkpoint)
            case jobs.RepeatResult() | jobs.Failure("diverged"):
                result = message if isinstance(message, jobs.RepeatResult) else None
                self.writer.write_repeat(repeat, job.final.seed, result)
                self.checkpoints.drop(*trial)
                self.under_way.remove(repeat)
            case jobs.Failure("cancelled"):
                self.under_way.remove(repeat)
                self.left_out += 1
                self._leave_the_rest()
            case jobs.Failure() as failure:
                return self._take_failure(assignment, slot, failure)
        return None

    def demand(self) -> int:
        return len(self.waiting) + len(self.under_way)

    def work_left(self) -> Work:
        seconds, epochs = self.best.training_seconds, self.prepared.study.epochs
        done = sum(self.state.running.values()) / epochs
        return Work(max(self.demand() - done, 0) * seconds)

    def _take_failure(
        self, assignment: Assignment, slot: Slot, failure: jobs.Failure
    ) -> Remedy | None:
        repeat = _repeat_of(assignment)
        remedy = self.retries.remedy(assignment, slot, failure)
        if remedy is None:
            self.problem = f"seed {self._seed(repeat)} could not be trained: {failure.reason}"
        elif remedy == "retry":
            self.under_way.remove(repeat)
            self.waiting.insert(0, repeat)
        return remedy

    def _seed(self, repeat: int) -> int:
        return self.prepared.study.search.seed + repeat

    def _has_time(self, seconds: float) -> bool:
        return seconds <= self.deadline.left + self.deadline.grace

    def _leave_the_rest(self) -> None:
        self.left_out += len(self.waiting)
        self.waiting.clear()


def _fold_of(repeat: int) -> int:
    """What keys a repeat's job and checkpoint: a number below REFIT and RUSHED."""
    return jobs.RUSHED - repeat


def _repeat_of(assignment: Assignment) -> int:
    return jobs.RUSHED - assignment.fold
