"""Writing what happens in a sweep to its folder: events, checkpoints, logits and the winner."""

import shutil
from typing import Any

import numpy as np

from orchestrator.run.finalization import Finalization
from orchestrator.run.preparing import Prepared
from orchestrator.state.checkpoints import Checkpoints, FoldLogits
from orchestrator.state.sweep_state import SweepState
from trainables import jobs
from trainables.atomic import staged


class SweepWriter:
    def __init__(self, prepared: Prepared) -> None:
        if prepared.stored is None:
            prepared.create()
        self.folder = prepared.folder
        self.ledger = self.folder.ledger()
        self.state = state = prepared.stored or SweepState.read(self.ledger)
        self.checkpoints = Checkpoints(
            self.folder.path,
            prepared.study.search.checkpoint_gb * 1e9,
            lambda number: (number not in state.unfinished, state.candidates[number].rank),
        )
        self.logits = FoldLogits(self.folder.path)

    def log(self, kind: str, **data: Any) -> None:
        """Every change of the state is written to the ledger first."""
        self.state.apply(self.ledger.append(kind, data))

    def write_epoch(self, number: int, fold: int, epoch: jobs.Epoch, shared: bool) -> None:
        facts = {"seconds": epoch.seconds, "shared": shared, "metrics": epoch.metrics}
        self.log("epoch", number=number, fold=fold, epoch=epoch.number, **facts)

    def write_trial(self, number: int, fold: int, result: jobs.TrainResult, scored: bool) -> None:
        """Its score joins the search only if it is `scored`."""
        if result.logits is not None:
            self.logits.save(number, fold, result.logits)
        if result.checkpoint is not None:
            self.checkpoints.save(number, fold, result.checkpoint)
        if scored:
            facts = {k: v for k, v in vars(result).items() if k not in ("logits", "checkpoint")}
            self.log("result", number=number, fold=fold, **facts)
        if result.checkpoint is None and result.done:
            self.checkpoints.drop(number, fold)

    def write_failure(self, number: int, fold: int, failure: jobs.Failure) -> None:
        status = "diverged" if failure.kind == "diverged" else "failed"
        facts = {"reason": failure.reason, "traceback": failure.traceback}
        self.log("failed", number=number, fold=fold, state=status, **facts)
        if status == "diverged":  # a failed one may be retried, and then goes on from there
            self.checkpoints.drop_candidate(number)

    def write_winner(self, finalization: Finalization) -> None:
        state, winner = self.state, finalization.winner
        former = state.winner_key
        facts = finalization.write_files(revision=state.winners.count(winner.number))
        if finalization.ending == state.full_ending:
            self.log("won", **facts)
            self.checkpoints.drop(winner.number, jobs.REFIT)
            self.checkpoints.drop(winner.number, jobs.RUSHED)
        else:  # a run with more time goes on from its checkpoints
            earlier = state.last_rush(winner.number)["training_seconds"] or winner.trial(0).seconds
            self.log("won", **facts, **finalization.shortcuts(earlier))
        if former is not None:
            for files in (self.folder.winner(former), self.folder.repeats(former)):
                shutil.rmtree(files, ignore_errors=True)

    def write_repeat(self, repeat: int, seed: int, result: jobs.RepeatResult | None) -> None:
        """One that diverged has no result."""
        if result is not None:
            file = self.folder.repeats(self.state.winner_key or "") / f"{seed}.npy"
            with staged(file) as partial, partial.open("wb") as stream:
                np.save(stream, result.probabilities)
        self.log("repeated", repeat=repeat, seed=seed, test=result.scores if result else None)
