"""Finalizing a winner, as a series of jobs: the refit, the test, and the files that are kept."""

import json
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.run.preparing import Prepared
from orchestrator.state.checkpoints import Checkpoints, FoldLogits
from orchestrator.state.search_state import CandidateState
from orchestrator.study.files import dump_yaml
from trainables.atomic import remove, staged
from trainables.jobs import (
    REFIT,
    ArtifactsJob,
    ArtifactsResult,
    EvaluationJob,
    EvaluationResult,
    Job,
    TrainJob,
    TrainResult,
)

MAX_TRIES = 3  # of each job


class Finalization:
    """A job that fails is tried again by itself. A later run starts from the refit's checkpoint."""

    def __init__(
        self, prepared: Prepared, winner: CandidateState, saved: Checkpoints, logits: FoldLogits
    ) -> None:
        self.prepared, self.winner, self.checkpoints = prepared, winner, saved
        self.folds = range(prepared.study.data.folds)
        self.final_fold = REFIT if len(self.folds) > 1 else 0  # one split needs no refit
        self.logits = {fold: logits.load(winner.number, fold) for fold in self.folds}
        self.weights: bytes | None = None  # the final model's checkpoint
        self.test: EvaluationResult | None = None
        self.artifacts: ArtifactsResult | None = None
        self.failures: list[str] = []  # the kinds of the present job's

    def next_job(self) -> tuple[Job, int]:
        """The job, and the fold whose model it trains or uses."""
        for fold, logits in self.logits.items():
            if logits is None:  # their file was damaged, so the fold is trained again
                return self._training(fold), fold
        final = self._training(self.final_fold)
        if self.weights is None:
            return final, final.fold
        if self.test is None:
            split, published = self.prepared.split, self.prepared.study.data.name is not None
            rows = np.concatenate([split.validation(fold) for fold in self.folds])
            logits = np.concatenate([each for each in self.logits.values() if each is not None])
            return EvaluationJob(final, split.fold_ids, rows, logits, published), final.fold
        return ArtifactsJob(final, self.test.evidence, self.test.calibration), final.fold

    def take(self, fold: int, result: TrainResult | EvaluationResult | ArtifactsResult) -> None:
        self.failures = []
        if isinstance(result, EvaluationResult):
            self.test = result
        elif isinstance(result, ArtifactsResult):
            self.artifacts = result
        else:
            if fold != REFIT:
                self.logits[fold] = result.logits
            if fold == self.final_fold:
                self.weights = result.checkpoint

    def write_files(self) -> dict[str, Any]:
        """Store the winner's model and evidence, and return the data of the `won` event."""
        assert self.test is not None and self.artifacts is not None
        number, study = self.winner.number, self.prepared.winning_study(self.winner.params)
        curves = [
            {"fold": fold, "epoch": epoch.number, **epoch.metrics}
            for fold, trial in self.winner.trials.items()
            for epoch in trial.curve
        ]
        files = self.artifacts.files | {
            "evidence/study.yaml": dump_yaml(study).encode(),
            "evidence/curves.json": json.dumps(curves).encode(),
        }
        folder = self.prepared.folder.winner(number)
        remove(folder)  # of a run that was killed before it recorded the winner
        with staged(folder) as partial:
            for name, content in files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(content)
        return {
            "number": number,
            "test": self.test.scores,
            "test_images": len(self.test.evidence.test_rows),
            "training_images": len(self._training(self.final_fold).train),
            "latency_ms": self.artifacts.latency_ms,
            "device": self.artifacts.device,
        }

    def _training(self, fold: int) -> TrainJob:
        job = self.prepared.train_job(self.winner.params, fold, self.prepared.study.epochs)
        if fold == REFIT and job.recipe.patience is not None:
            scores = [self.winner.trial(each).latest for each in self.folds]
            best_epochs = [score.best_epoch for score in scores if score is not None]
            job = replace(job, epochs=round(statistics.median(best_epochs)))
        final = fold == self.final_fold
        checkpoint = (final and self.weights) or self.checkpoints.load(self.winner.number, fold)
        return replace(job, checkpoint=checkpoint, keep_weights=final)
