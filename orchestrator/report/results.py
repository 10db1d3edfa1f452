"""The sweeps of one report, and which of them may be compared."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, Protocol, TypeVar

import numpy as np

from orchestrator.report.predictions import Predictions
from orchestrator.report.stats.inference import Estimate
from orchestrator.search.summary import Best, CandidateSummary, Summary
from trainables.evidence import Evidence, Pictures
from trainables.metrics import merit

Item = TypeVar("Item")


class SweepRecord(Protocol):
    """What a report reads of a `PublishedSweep`."""

    @property
    def summary(self) -> Summary: ...
    @property
    def evidence(self) -> Evidence: ...
    @property
    def pictures(self) -> Pictures | None: ...
    @property
    def curves(self) -> list[dict[str, Any]]: ...
    @property
    def winning_study(self) -> str: ...


@dataclass(eq=False)
class ReportedSweep:
    name: str  # with its owner's, where two people's sweeps are named alike
    source: SweepRecord

    @property
    def summary(self) -> Summary:
        return self.source.summary

    @property
    def model(self) -> str:
        name = self.summary.study.model["name"]
        if self.summary.origin == "frozen":  # whose backbone may itself be searched
            chosen = self.summary.best.params if self.summary.best else {}
            name = self.summary.study.fixed_at(chosen)["model"]["backbone"]
        return PurePath(name).name  # without `timm/`, or the folder of a user's file

    @property
    def weights(self) -> str:
        origin = self.summary.origin
        return {"scratch": "from scratch", "frozen": "frozen features"}.get(origin, origin)

    @property
    def scored(self) -> list[CandidateSummary]:
        return [each for each in self.summary.candidates if each.rung_scores]

    def ranked_at(self, rung: int) -> list[CandidateSummary]:
        """Those that completed this rung, best first by their scores there."""
        reached = [each for each in self.summary.ranked() if len(each.rung_scores) > rung]
        return sorted(reached, key=lambda c: -merit(self.summary.metric, c.rung_scores[rung]))


@dataclass(eq=False)
class Winner(ReportedSweep):
    """A sweep whose winner has reached MLflow."""

    best: Best
    _estimates: dict[str, Estimate] = field(default_factory=dict)

    @cached_property
    def train(self) -> Predictions:
        evidence = self.source.evidence
        return self._predictions(evidence.train_rows, evidence.train_probabilities)

    @cached_property
    def validation(self) -> Predictions:
        evidence = self.source.evidence
        return self._predictions(evidence.validation_rows, evidence.validation_probabilities)

    @cached_property
    def test(self) -> Predictions:
        evidence = self.source.evidence
        return self._predictions(evidence.test_rows, evidence.test_probabilities)

    @property
    def held_out(self) -> Predictions:
        return self.test if self.best.test else self.validation

    @property
    def held_out_name(self) -> str:
        return "test" if self.best.test else "validation"

    @property
    def published(self) -> Mapping[Any, float]:
        """Reference figures, unless this sweep saw only a part of the data."""
        cited = self.summary.study.published
        return cited.scores if cited and self.summary.data.complete else {}

    def estimate(self, metric: str) -> Estimate:
        """On the test images."""
        if metric not in self._estimates:
            self._estimates[metric] = Estimate(metric, (self.best.test or {})[metric], self.test)
        return self._estimates[metric]

    def _predictions(self, rows: np.ndarray, probabilities: np.ndarray) -> Predictions:
        """In the order of their ids, so that two sweeps' predictions pair up."""
        evidence = self.source.evidence
        order = np.argsort(evidence.ids[rows], kind="stable")
        rows = rows[order]
        return Predictions(rows, evidence.labels[rows], probabilities[order], evidence.groups[rows])


@dataclass(eq=False)
class Contest:
    """Winners that were tested on the same images."""

    name: str
    entrants: list[Winner]

    @cached_property
    def metric(self) -> str:
        """What they all searched for, or else the default for this kind of data."""
        first = self.entrants[0]
        searched = {each.summary.metric for each in self.entrants}
        wanted = [*searched] if len(searched) == 1 else []
        wanted += ["auc"] if first.summary.data.multilabel else []
        return next((each for each in wanted if each in (first.best.test or {})), "accuracy")

    @cached_property
    def ranked(self) -> list[Winner]:
        """Best first; of equals, the smaller."""

        def rank(winner: Winner) -> tuple[float, int]:
            return -merit(self.metric, winner.estimate(self.metric).value), winner.best.parameters

        return sorted(self.entrants, key=rank)

    @property
    def images(self) -> int:
        return self.entrants[0].summary.images.test


class Results:
    def __init__(self, sources: Sequence[SweepRecord], max_leakage: float | None = None) -> None:
        self.max_leakage = max_leakage
        uses = Counter(source.summary.name for source in sources)
        self.sweeps = [_sweep(source, uses[source.summary.name] > 1) for source in sources]
        self.winners = [each for each in self.sweeps if isinstance(each, Winner)]
        tested = [each for each in self.winners if each.best.test]
        groups = gathered(tested, lambda each: each.summary.data.test_fingerprint)
        names = told_apart([group[0].summary.data.name for group in groups], "test set")
        self.contests = [Contest(*pair) for pair in zip(names, groups, strict=True)]


def _sweep(source: SweepRecord, ambiguous: bool) -> ReportedSweep:
    summary = source.summary
    name = f"{summary.owner}/{summary.name}" if ambiguous else summary.name
    if summary.best is None or summary.best.model_uri is None:
        return ReportedSweep(name, source)
    return Winner(name, source, summary.best)


def gathered(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def told_apart(names: Sequence[str], noun: str) -> list[str]:
    """Numbers those that occur more than once."""
    return [
        f"{name} ({noun} {names[: at + 1].count(name)})" if names.count(name) > 1 else name
        for at, name in enumerate(names)
    ]
