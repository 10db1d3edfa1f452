"""A sweep as `show --json` prints it and as MLflow's `summary.json` keeps it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, field_validator, model_validator

from orchestrator.state.search_state import CandidateStatus, Rung, rank_key
from orchestrator.study.schema import BACKBONE, Study
from trainables.metrics import merit
from trainables.models.catalogue import with_legacy_size
from trainables.models.options import Origin

SweepStatus = Literal["running", "finished", "interrupted", "failed"]


class Images(BaseModel):
    train: int  # all that are not test images
    test: int


class DataFacts(BaseModel):
    name: str
    fingerprint: str
    test_fingerprint: str  # equal for sweeps that are tested on the same images
    validation_fingerprint: str | None = None  # likewise for each fold; None up to version 0.2
    multilabel: bool
    complete: bool = False  # neither limited nor a sample of a standard data set
    validation_images: int  # in the first fold
    notes: list[str]


class About(BaseModel):
    """What is settled when a sweep is created."""

    id: str
    name: str
    owner: str
    metric: str
    images: Images
    classes: list[str]
    data: DataFacts
    origin: Origin
    study: Study
    rungs: list[Rung]

    def model_name(self, params: dict[str, Any] | None) -> str:
        """For frozen features the backbone's, which may be searched: then at these values."""
        if members := self.study.members:
            return " + ".join(each.title for each in members)
        name, searched = self.study.model["name"], BACKBONE in self.study.space.dimensions
        if self.origin == "frozen" and (params is not None or not searched):
            name = self.study.fixed_at(params or {})["model"]["backbone"]
        return Path(name).name  # without `timm/`, or the folder of a user's file

    @field_validator("study", mode="before")
    @classmethod
    def _read_data_as_then(cls, study: Any) -> Any:
        """A study that version 0.2 stored has no keys for reading data. Fill in how it read."""
        data = study.get("data", {}) if isinstance(study, dict) else {}
        if "layout" in data or not data.get("path"):
            return study
        keys = {"subfolders": "pooled"}
        if Path(data["path"]).suffix.lower() not in (".csv", ".tsv", ".txt", ".npz"):
            keys |= {"layout": "class-folders", "masks": "keep"}
        return study | {"data": data | keys}

    @field_validator("study")
    @classmethod
    def _size_model_as_then(cls, study: Study) -> Study:
        """A stored sweep keeps the input size that its checkpoints and scores were made with."""
        return study.model_copy(update={"model": with_legacy_size(study.model)})


class CandidateSummary(BaseModel):
    number: int
    params: dict[str, Any]
    state: CandidateStatus
    folds: list[float]  # the finished folds' scores
    epochs: int  # trained over all folds, without the refit
    rung_scores: list[float]  # at each rung that it completed
    rung_seconds: list[float]  # the sweep's running time when it did
    loss: float | None  # at the last of them
    seconds: float  # of slot time
    parameters: int | None
    reason: str | None  # why it failed or diverged
    audited: bool = False  # whether it was pruned, and then continued to check early stopping

    def gap_to(self, leader: "CandidateSummary") -> float | None:
        """Its score less the leader's, at its last rung: the most that both have trained."""
        rung = len(self.rung_scores) - 1
        if self.number == leader.number or not 0 <= rung < len(leader.rung_scores):
            return None
        return self.rung_scores[rung] - leader.rung_scores[rung]


class Baseline(BaseModel):
    """The constant answer that the training images suggest, scored by the sweep's metric."""

    answer: str  # in words
    images: str  # that it and the winner were scored on: "test", or else "validation"
    score: float
    guess: float  # the same, or what random answers score if that is more
    beaten: bool  # whether the winner is better than both by more than noise


def winner_key(number: int, revision: int) -> str:
    """Names a winner's files and its model in MLflow."""
    return f"{number}.{revision}" if revision else str(number)


class Repeat(BaseModel):
    """A winner's final model, trained again with another seed."""

    seed: int
    test: dict[str, float] | None  # None if it diverged


class Best(BaseModel):
    number: int
    revision: int = 0  # how many final models of this candidate came before
    params: dict[str, Any]
    folds: list[float] = []  # the scores behind `mean`
    shortened: str | None = None  # what a deadline left out, in words
    mean: float
    std: float  # over folds, with n − 1 degrees of freedom; 0 for one split
    test: dict[str, float] | None
    test_images: int | None = None  # that were scored; None if the ledger does not say
    repeats: list[Repeat] = []
    baseline: Baseline | None = None  # from the winner's evidence, where that is at hand
    model_uri: str | None = None  # None until MLflow has it
    looks: int  # how often this sweep has read the test set
    parameters: int
    training_images: int  # of the final model
    training_seconds: float
    shared_device: bool  # whether other trials ran on its device meanwhile
    latency_ms: float
    # Version 0.2 stored neither of the next two.
    latency_range_ms: tuple[float, float] | None = None  # the fastest call and the upper quartile
    input_sizes: list[tuple[int, int]] = []  # height and width; an ensemble has several
    device: str

    @property
    def key(self) -> str:
        return winner_key(self.number, self.revision)

    @property
    def tested_seeds(self) -> list[int]:
        """Of the repeats, as are the next."""
        return [each.seed for each in self.repeats if each.test]

    @property
    def diverged_seeds(self) -> list[int]:
        return [each.seed for each in self.repeats if not each.test]

    def test_by_seed(self, metric: str) -> list[float]:
        """The kept model's score, and then those of the repeats that did not diverge."""
        tests = [self.test, *(each.test for each in self.repeats)]
        return [each[metric] for each in tests if each and metric in each]


class Summary(About):
    state: SweepStatus
    error: str | None
    seconds: float  # running time over all starts
    environment: dict[str, str]  # versions and hardware at the latest start
    candidates: list[CandidateSummary]
    best: Best | None

    @model_validator(mode="after")
    def _fill_in_folds(self) -> Self:
        """Version 0.2 gave them only among the candidates."""
        if self.best is not None and not self.best.folds:
            self.best.folds = self.candidates[self.best.number].folds
        return self

    @property
    def scored_images(self) -> int:
        """The test images behind the winner's score, which may leave some out."""
        scored = self.best.test_images if self.best else None
        return self.images.test if scored is None else scored

    def pruned_though_ahead(self, ranked: list[CandidateSummary]) -> bool:
        """Whether one of these beat the first at the rung where it stopped."""
        gaps = (each.gap_to(ranked[0]) for each in ranked if each.state == "pruned")
        return any(merit(self.metric, gap) > 0 for gap in gaps if gap is not None)

    def ranked(self) -> list[CandidateSummary]:
        """Best first, by (rung, score)."""

        def rank(candidate: CandidateSummary) -> tuple[float, ...]:
            scores = candidate.rung_scores
            score = merit(self.metric, scores[-1]) if scores else 0
            return rank_key(score, candidate.loss or 0, candidate.number, len(scores))

        return sorted(self.candidates, key=rank)
