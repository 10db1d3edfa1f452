"""One running sweep: turns the ladder's tasks into jobs, and their results into the ledger."""

import errno
import json
import os
import shutil
import statistics
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orchestrator.run.constraints import size_filter
from orchestrator.run.deadline import Deadline
from orchestrator.run.forecast import Forecast
from orchestrator.run.preparing import Prepared
from orchestrator.run.probing import make_probe
from orchestrator.search.history import History
from orchestrator.search.ladder import Task
from orchestrator.search.sampler import Sampler
from orchestrator.state.checkpoints import Checkpoints
from orchestrator.state.summary import SweepStatus
from orchestrator.study.files import dump_yaml
from trainables import jobs
from trainables.atomic import write_atomically

HOPELESS_AFTER = 5  # failed candidates, with no success
MAX_LOSSES = 5  # of one trial's worker, with no epoch gained in between


@dataclass
class Ticket:
    """A job that has been handed out."""

    driver: "Driver"
    job: jobs.Job
    number: int | None = None  # None for a probe
    fold: int = 0
    neighbours: int = 1  # the most jobs that may run on its device
    shared: bool = False  # whether others have
    epochs: float = 0


class Driver:
    def __init__(self, prepared: Prepared, candidates: int | None, deadline: Deadline) -> None:
        self.prepared, self.candidates, self.deadline = prepared, candidates, deadline
        if prepared.stored is None:
            prepared.create()
        self.ledger = prepared.folder.ledger()
        self.history = prepared.stored or History.replay(self.ledger)
        self.ladder, study = self.history.ladder, prepared.study
        self.accepts = size_filter(prepared)
        self.sampler = Sampler(study.space, study.search, self.accepts)
        self.checkpoints = Checkpoints(
            prepared.folder.path,
            study.search.checkpoint_gb * 1e9,
            lambda n: (n not in self.ladder.climbing, self.ladder.climbers[n].rank),
        )
        self.forecast = Forecast(self.history)
        deadline.forecasts.append(self.forecast)
        self.probing = self.concluding = self.used_up = self.out_of_time = False
        self.losses: Counter[tuple[int, int]] = Counter()
        self.crowding: dict[int, int] = {}  # candidate -> the most jobs that its device can take
        self.first_failure: jobs.Failure | None = None

    def log(self, kind: str, **data: Any) -> None:
        """Write first, act second."""
        self.history.apply(self.ledger.append(kind, data))

    def start(self, **facts: Any) -> None:
        """After a sweep that ended without a winner, the cause may have been mended outside it."""
        again = self.history.state(alive=True) == "failed"
        self.log("started", candidates=self.candidates, **facts)
        for climber in self.ladder.climbers if again else ():
            if climber.failure == "failed":
                self.log("pardoned", number=climber.number)

    def end(self, state: SweepStatus, error: str | None = None) -> None:
        if self.history.ended is None:
            out_of_time = self.out_of_time or self.ladder.hurried
            self.log("ended", state=state, error=error, out_of_time=out_of_time)

    # The ladder's Host

    def propose(self) -> bool:
        count = len(self.history.params)
        if self.used_up or (self.candidates is not None and count >= self.candidates):
            return False
        if self.ladder.leader is not None and not self.affords(count):
            return False
        params = self.sampler.propose(self.history.params, self.ladder.climbers)
        self.used_up = params is None
        if params is not None:
            self.log("proposed", number=count, params=params)
        return params is not None

    def promote(self, number: int, rung: int) -> None:
        self.log("promoted", number=number, rung=rung)

    def affords(self, number: int) -> bool:
        allowed = self.deadline.allows(self.forecast, number)
        self.out_of_time |= not allowed
        return allowed

    # Handing out

    def next_ticket(self) -> Ticket | None:
        if self.history.ended is not None or self.concluding:
            return None
        if self.forecast.typical is None and not self.probing:
            self.probing = True
            return Ticket(self, make_probe(self.prepared, self.accepts, self.candidates))
        if (task := self.ladder.next_task(self)) is not None:
            return self._ticket(task)
        return None if self.ladder.busy else self._conclude()

    def ticket_ahead(self, leader_only: bool) -> Ticket | None:
        task = self.ladder.task_ahead(leader_only)
        return None if task is None else self._ticket(task)

    def _ticket(self, task: Task) -> Ticket:
        one_split = self.prepared.study.data.folds == 1  # then a fold's model is the final one
        return Ticket(self, self._trial(*task, keep_weights=one_split), task.number, task.fold)

    def wants(self, ticket: Ticket) -> bool:
        if self.history.ended is not None:
            return False
        if isinstance(ticket.job, jobs.TrainJob) and ticket.number is not None:
            return not self.concluding and self.ladder.wants(ticket.number)
        return True

    def _trial(self, number: int, fold: int, epochs: int, **extra: Any) -> jobs.TrainJob:
        checkpoint, params = self.checkpoints.load(number, fold), self.history.params[number]
        return self.prepared.trial(params, fold, epochs, checkpoint=checkpoint, **extra)

    def _conclude(self) -> Ticket | None:
        number, won = self.ladder.winner, self.history.won
        if number is None:
            self._give_up("no candidate could be trained")
            return None
        if won is not None and won["number"] == number:
            self.end("finished")
            return None
        study, split = self.prepared.study, self.prepared.split
        folds = range(study.data.folds)
        trial = self._trial(number, jobs.REFIT if len(folds) > 1 else 0, study.epochs)
        if trial.fold == jobs.REFIT and trial.recipe.patience is not None:
            best_epochs = self.history.efforts[number].best_epochs.values()
            trial = replace(trial, epochs=round(statistics.median(best_epochs)))
        rows = np.concatenate([split.validation(fold) for fold in folds])
        logits = np.concatenate([self.checkpoints.load_logits(number, fold) for fold in folds])
        self.concluding = True
        job = jobs.Conclusion(trial, split.sides, rows, logits, study.data.name is not None)
        return Ticket(self, job, number, trial.fold)

    # Taking in

    def receive(self, ticket: Ticket, message: jobs.Message) -> None:
        number, fold = ticket.number, ticket.fold
        failure = message if isinstance(message, jobs.Failure) else None
        if failure and failure.kind == "disk full":  # no candidate's fault
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), failure.reason)
        if failure and failure.kind == "bad GPU":  # nor is this, so another GPU gets the job
            self._take_back(ticket)
        elif number is None:  # if the probe failed, the first trial will too, and say why
            self.forecast.probed = message if isinstance(message, jobs.ProbeResult) else None
        elif (failure and failure.kind == "called off") or not self._keeps(ticket, number):
            if isinstance(message, jobs.Result):
                self.ladder.release(number, fold)
        elif isinstance(message, jobs.Epoch):
            self._epoch(number, fold, message, ticket.shared)
        elif isinstance(message, jobs.Snapshot):
            self.checkpoints.save(number, fold, message.checkpoint)
        elif isinstance(message, jobs.TrainResult):
            self._result(number, fold, message)
        elif isinstance(message, jobs.Concluded):
            assert isinstance(ticket.job, jobs.Conclusion)
            self._win(number, message, len(ticket.job.trial.train))
        elif failure:
            self._failure(number, fold, failure, ticket.neighbours)

    def _take_back(self, ticket: Ticket) -> None:
        if ticket.number is None:
            self.probing = False
            return
        self.ladder.release(ticket.number, ticket.fold)
        self.concluding &= not isinstance(ticket.job, jobs.Conclusion)

    def _keeps(self, ticket: Ticket, number: int) -> bool:
        """Work that was done before a call-off arrived still counts, while the search is open."""
        closing = self.history.ended is not None or self.concluding or self.ladder.hurried
        return self.wants(ticket) or not (closing or self.ladder.climbers[number].failure)

    def _epoch(self, number: int, fold: int, epoch: jobs.Epoch, shared: bool) -> None:
        if epoch.number > self.history.efforts[number].epochs[fold]:  # not a repeat after a loss
            del self.losses[number, fold]
            facts = {"seconds": epoch.seconds, "shared": shared, "metrics": epoch.metrics}
            self.log("epoch", number=number, fold=fold, epoch=epoch.number, **facts)

    def _result(self, number: int, fold: int, outcome: jobs.TrainResult) -> None:
        if outcome.logits is not None:
            self.checkpoints.save_logits(number, fold, outcome.logits)
        if outcome.checkpoint is not None:
            self.checkpoints.save(number, fold, outcome.checkpoint)
        facts = {k: v for k, v in vars(outcome).items() if k not in ("logits", "checkpoint")}
        self.log("result", number=number, fold=fold, **facts)
        if outcome.checkpoint is None and outcome.done:
            self.checkpoints.drop(number, fold)

    def _win(self, number: int, winner: jobs.Concluded, training_images: int) -> None:
        folder, former = self.prepared.folder, self.history.won
        study = self.prepared.winning_study(self.history.params[number])
        epochs = [event.data for event in self.ledger.epochs_of(number)]
        curves = [{"fold": e["fold"], "epoch": e["epoch"], **e["metrics"]} for e in epochs]
        files = winner.files | {
            "evidence/study.yaml": dump_yaml(study).encode(),
            "evidence/curves.json": json.dumps(curves).encode(),
        }
        for name, content in files.items():
            write_atomically(folder.winner(number) / name, content)
        facts = {key: value for key, value in vars(winner).items() if key != "files"}
        self.log("won", number=number, training_images=training_images, **facts)
        self.checkpoints.drop(number, jobs.REFIT)
        if former is not None:
            shutil.rmtree(folder.winner(former["number"]), ignore_errors=True)
        self.end("finished")

    def _failure(self, number: int, fold: int, failure: jobs.Failure, neighbours: int) -> None:
        self.ladder.release(number, fold)
        self.concluding = False
        self.losses[number, fold] += failure.kind == "lost"
        # A worker that dies again and again has often been killed for its memory.
        if failure.kind == "out of memory" or self.losses[number, fold] > 2:
            self.crowding[number] = max(neighbours // 2, 1)
        if failure.kind == "out of memory" and neighbours > 1:
            return
        if failure.kind == "lost" and self.losses[number, fold] < MAX_LOSSES:
            return
        state = "diverged" if failure.kind == "diverged" else "failed"
        facts = {"reason": failure.reason, "traceback": failure.traceback}
        self.log("failed", number=number, fold=fold, state=state, **facts)
        self.checkpoints.drop_candidate(number)
        self.first_failure = self.first_failure or failure
        first = [climber.failure for climber in self.ladder.climbers[:HOPELESS_AFTER]]
        if first == ["failed"] * HOPELESS_AFTER and not self.history.results:
            self._give_up(f"the first {HOPELESS_AFTER} candidates all failed")

    def _give_up(self, why: str) -> None:
        reasons = [effort.reason for effort in self.history.efforts if effort.reason]
        if not self.history.params:
            why = "search.max_parameters ruled out every candidate"
        trace = self.first_failure.traceback.strip() if self.first_failure else ""
        self.end("failed", "\n".join(filter(None, [": ".join([why, *reasons[:1]]), trace])))
