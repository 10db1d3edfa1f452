"""Finalizing a winner, as a series of jobs: the refit, the test, and the files that are kept."""

import json
import statistics
from dataclasses import replace
from typing import Any

import numpy as np

from orchestrator.run.preparing import Prepared
from orchestrator.state.checkpoints import Checkpoints, FoldLogits
from orchestrator.state.search_state import CandidateState, Ending
from orchestrator.state.summary import winner_key
from orchestrator.study.files import dump_yaml
from orchestrator.wording import plural
from trainables.atomic import remove, staged
from trainables.jobs import (
    REFIT,
    RUSHED,
    ArtifactsJob,
    ArtifactsResult,
    EvaluationJob,
    EvaluationResult,
    Job,
    Rush,
    RushedResult,
    TrainJob,
    TrainResult,
)
from trainables.metrics import merit

WinnerResult = TrainResult | RushedResult | EvaluationResult | ArtifactsResult


def training_job(prepared: Prepared, winner: CandidateState, fold: int, ending: Ending) -> TrainJob:
    """A refit has no validation images for `patience`, so it takes the folds' best length."""
    job = prepared.train_job(winner.params, fold, prepared.study.epochs)
    if fold != REFIT or job.recipe.patience is None:
        return job
    scores = [winner.trial(each).latest for each in ending.fold_ids]
    best_epochs = [score.best_epoch for score in scores if score is not None]
    return replace(job, epochs=round(statistics.median(best_epochs)))


class Finalization:
    """A job that fails is tried again by itself. A later run starts from the refit's checkpoint."""

    def __init__(
        self,
        prepared: Prepared,
        winner: CandidateState,
        ending: Ending,
        saved: Checkpoints,
        logits: FoldLogits,
        train_sample: int,
    ) -> None:
        self.prepared, self.winner, self.ending = prepared, winner, ending
        self.checkpoints, self.train_sample = saved, train_sample
        self.folds = ending.fold_ids
        self.final_fold = ending.final_fold
        self.logits = {fold: logits.load(winner.number, fold) for fold in range(ending.folds)}
        self.weights: bytes | None = None  # the final model's checkpoint
        self.rush: Rush | None = None  # planned when a rushed trial is handed out
        self.rushed: RushedResult | None = None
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
            split, standard = self.prepared.split, self.prepared.study.data.name is not None
            validated = np.concatenate([self.prepared.rows(fold)[1] for fold in self.folds])
            rows = validated[:: final.stride]
            logits = np.concatenate([each for each in self.logits.values() if each is not None])
            job = EvaluationJob(final, split.fold_ids, rows, logits, standard, self.train_sample)
            return job, final.fold
        return ArtifactsJob(final, self.test.evidence, self.test.calibration), final.fold

    def take(self, fold: int, result: WinnerResult) -> None:
        self.failures = []
        if isinstance(result, RushedResult):
            self.rushed, result = result, result.trained
        if isinstance(result, EvaluationResult):
            self.test = result
        elif isinstance(result, ArtifactsResult):
            self.artifacts = result
        else:
            if fold != REFIT:
                self.logits[fold] = result.logits
            if fold == self.final_fold:
                self.weights = result.checkpoint or b""  # an ensemble has none of its own

    def write_files(self, revision: int) -> dict[str, Any]:
        """Store the winner's model and evidence, and return the data of the `won` event."""
        assert self.test is not None and self.artifacts is not None
        number, study = self.winner.number, self.prepared.winning_study(self.winner.params)
        curves = [
            {"fold": fold, "epoch": epoch.number, **epoch.metrics}
            for fold, trial in self.winner.trials.items()
            for epoch in trial.curve
            if fold in (*self.folds, self.final_fold)
        ]
        files = self.artifacts.files | {
            "evidence/study.yaml": dump_yaml(study).encode(),
            "evidence/curves.json": json.dumps(curves).encode(),
        }
        folder = self.prepared.folder.winner(winner_key(number, revision))
        remove(folder)  # of a run that was killed before it recorded the winner
        with staged(folder) as partial:
            for name, content in files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(content)
        return {
            "number": number,
            "revision": revision,
            "test": self.test.scores,
            "test_images": len(self.test.evidence.test_rows),
            "training_images": len(self._training(self.final_fold).train),
            "latency_ms": self.artifacts.latency_ms,
            "latency_range_ms": self.artifacts.latency_range_ms,
            "input_sizes": self.artifacts.input_sizes,
            "device": self.artifacts.device,
        }

    def shortcuts(self, earlier_seconds: float) -> dict[str, Any]:
        """For the `won` event, if a deadline has left out any of the study's plan.

        `earlier_seconds` are those of the training that a rush went on from.
        """
        study = self.prepared.study
        total, left_out = study.data.folds, []
        if self.rushed is not None:
            trained, epochs = self.rushed.trained, self.rushed.epochs
            facts = {"folds": [trained.score], "parameters": trained.parameters, "epochs": epochs}
            facts["training_seconds"] = self.rushed.seconds + earlier_seconds
            if epochs < study.epochs:
                shown = round(epochs, 1 if epochs > 1 else 2)
                left_out.append(f"trained for {shown:g} of {plural(study.epochs, 'epoch')}")
        else:
            scores = (self.winner.trial(fold).latest for fold in self.folds)
            metric = self.prepared.about.metric
            facts = {"folds": [merit(metric, each.score) for each in scores if each]}
            facts["training_seconds"] = self.winner.trial(self.final_fold).seconds
        if len(self.folds) < total:
            left_out.append(f"validated on {len(self.folds)} of {total} folds")
        if self.rush is not None and self.rush.stride > 1:
            left_out.append(f"scored on one in {self.rush.stride} validation and test images")
        if total > 1 and not self.ending.refit:
            left_out.append("not refitted on all images")
        return facts | {"ending": self.ending, "shortened": ", ".join(left_out) or None}

    def _training(self, fold: int) -> TrainJob:
        job = training_job(self.prepared, self.winner, fold, self.ending)
        final = fold == self.final_fold
        checkpoint = (final and self.weights) or self.checkpoints.load(self.winner.number, fold)
        if fold == RUSHED:  # it goes on from an earlier rush, or else from the search's trial
            checkpoint = checkpoint or self.checkpoints.load(self.winner.number, 0)
            job = replace(job, rush=self.rush)
        return replace(job, checkpoint=checkpoint, keep_weights=final)
