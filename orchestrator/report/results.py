"""The sweeps of one report, and which of them may be compared."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from orchestrator.report.predictions import Predictions
from orchestrator.report.stats.inference import Estimate
from orchestrator.report.stats.seeds import SeedMean
from orchestrator.scores.baseline import baseline_of
from orchestrator.scores.recommendation import recommend
from orchestrator.state.summary import Baseline, Best, CandidateSummary, Summary
from trainables.data.splits import Split
from trainables.errors import InputError, suggestion
from trainables.evidence import Evidence, Pictures
from trainables.label_errors import Suspects, suspected_errors
from trainables.metrics import merit, score

Item = TypeVar("Item")
_FEW_SWEEPS = 3  # in a report, up to which each gets all its detail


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
    def repeat_probabilities(self, seed: int) -> np.ndarray: ...


@dataclass(eq=False)
class ReportedSweep:
    name: str  # `owner/name` if two sweeps in the report have the same name
    source: SweepRecord

    @property
    def summary(self) -> Summary:
        return self.source.summary

    @property
    def model(self) -> str:
        return self.summary.model_name(self.summary.best.params if self.summary.best else {})

    @property
    def weights(self) -> str:
        origin = self.summary.origin
        return {"scratch": "from scratch", "frozen": "frozen features"}.get(origin, origin)

    @property
    def scored(self) -> list[CandidateSummary]:
        return [each for each in self.summary.candidates if each.rung_scores]

    def ranked_at(self, rung: int) -> list[CandidateSummary]:
        """The candidates that completed this rung, best first by their scores at it.

        `Summary.ranked` differs: it compares candidates at the last rung that each completed.
        """
        reached = [each for each in self.summary.ranked() if len(each.rung_scores) > rung]
        return sorted(reached, key=lambda c: -merit(self.summary.metric, c.rung_scores[rung]))


@dataclass(eq=False)
class Winner(ReportedSweep):
    """A sweep whose winner has reached MLflow."""

    best: Best
    _estimates: dict[str, SeedMean] = field(default_factory=dict)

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
        """Published scores to compare with, unless this sweep saw only a part of the data."""
        cited = self.summary.study.published
        return cited.scores if cited and self.summary.data.complete else {}

    @cached_property
    def baseline(self) -> Baseline:
        return baseline_of(self.summary, vars(self.source.evidence))

    @property
    def test_ids(self) -> np.ndarray:
        """Each scored image's position in the test set, which identifies it across sweeps.

        Equal test fingerprints imply the same order, whereas image names may be anonymised.
        """
        return np.searchsorted(Split(self.source.evidence.fold_ids).test, self.test.rows)

    @property
    def seedless(self) -> bool:
        """Whether every training seed would give the same model, as with frozen features."""
        study = self.summary.study
        return not study.has_epochs and all(m.model["name"] == "features" for m in study.members)

    @cached_property
    def test_by_seed(self) -> list[Predictions]:
        """Of the kept model, and then of each repeat that did not diverge."""
        rows, seeds = self.source.evidence.test_rows, self.best.tested_seeds
        repeats = (self._predictions(rows, self.source.repeat_probabilities(s)) for s in seeds)
        return [self.test, *repeats]

    @cached_property
    def suspects(self) -> Suspects:
        """Of the validation images, those whose labels look wrong."""
        return suspected_errors(self.validation.labels, self.validation.probabilities)

    def estimate_on(self, metric: str, ids: np.ndarray) -> SeedMean:
        """The score on the test images with these `test_ids`."""
        if (kept := np.isin(self.test_ids, ids)).all():
            return self.estimate(metric)
        parts = [each.only(kept) for each in self.test_by_seed]
        values = [score(metric, p.labels, p.probabilities) if len(p) else np.nan for p in parts]
        return self._mean(metric, values, parts)

    def estimate(self, metric: str) -> SeedMean:
        """The score on all its test images."""
        if metric not in self._estimates:
            values = self.best.test_by_seed(metric)
            self._estimates[metric] = self._mean(metric, values, self.test_by_seed)
        return self._estimates[metric]

    def _mean(self, metric: str, values: list[float], predictions: list[Predictions]) -> SeedMean:
        by_seed = [Estimate(metric, *each) for each in zip(values, predictions, strict=False)]
        return SeedMean.of(by_seed, self.seedless)

    def _predictions(self, rows: np.ndarray, probabilities: np.ndarray) -> Predictions:
        """Sorted by row, so that two sweeps' predictions pair up."""
        evidence = self.source.evidence
        order = np.argsort(rows)
        rows = rows[order]
        return Predictions(rows, evidence.labels[rows], probabilities[order], evidence.groups[rows])


@dataclass(eq=False)
class Comparison:
    """Winners with the same test set, of which each may have left some images out."""

    name: str
    winners: list[Winner]

    @cached_property
    def metric(self) -> str:
        """The metric that all searched for, or else accuracy (AUC for multi-label data)."""
        first = self.winners[0]
        scored = [winner.best.test or {} for winner in self.winners]
        searched = {each.summary.metric for each in self.winners}
        wanted = [*searched] if len(searched) == 1 else []
        wanted += ["auc"] if first.summary.data.multilabel else []
        return next((each for each in wanted if all(each in s for s in scored)), "accuracy")

    @cached_property
    def ranking(self) -> "Ranking":
        return Ranking(self.winners)

    @property
    def ranked(self) -> list[Winner]:
        """By validation score, never by test score. Unsorted if the scores do not compare."""
        return self.ranking.ranked or self.winners

    @cached_property
    def shared_ids(self) -> np.ndarray:
        """The test images that all of them scored."""
        return reduce(np.intersect1d, [winner.test_ids for winner in self.winners])

    @property
    def uneven(self) -> bool:
        return any(len(winner.test) > len(self.shared_ids) for winner in self.winners)

    @cached_property
    def paired(self) -> dict[Winner, SeedMean]:
        """Each one's score on the shared images."""
        return {each: each.estimate_on(self.metric, self.shared_ids) for each in self.winners}


class Ranking:
    """`recommend` applied to winners: their order, and its sentence with the report's names."""

    def __init__(self, winners: Sequence[Winner]) -> None:
        recommendation = recommend([winner.summary for winner in winners])
        by_id = {id(winner.summary): winner for winner in winners}
        self.ranked = [by_id[id(summary)] for summary in recommendation.ranked]
        self.sentence = recommendation.sentence(self.ranked[0].name if self.ranked else None)


@dataclass(frozen=True)
class Options:
    max_leakage: float | None = None
    reference: str | None = None  # the sweep or variant that an ablation's differences are from
    all_figures: bool = False


class Results:
    def __init__(self, sources: Sequence[SweepRecord], options: Options | None = None) -> None:
        self.options = options = options or Options()
        uses = Counter(source.summary.name for source in sources)
        self.sweeps = [_sweep(source, uses[source.summary.name] > 1) for source in sources]
        self.winners = [each for each in self.sweeps if isinstance(each, Winner)]
        tested = [each for each in self.winners if each.best.test]
        groups = group_by(tested, lambda each: each.summary.data.test_fingerprint)
        names = number_duplicates([group[0].summary.data.name for group in groups], "test set")
        self.comparisons = [Comparison(*pair) for pair in zip(names, groups, strict=True)]
        wanted = options.reference or "reference"
        self.references = [w for w in tested if f"/{w.name}".endswith(f"/{wanted}")]
        if options.reference is not None and not self.references:
            hint = suggestion(wanted, [each.name for each in tested])
            raise InputError(f"--reference: no sweep '{wanted}' here has a test score. {hint}")

    @property
    def few(self) -> bool:
        return len(self.sweeps) <= _FEW_SWEEPS

    @cached_property
    def illustrated(self) -> Sequence[ReportedSweep]:
        """The sweeps that get figures of their own: of many, only the first for each data set."""
        if self.few or self.options.all_figures:
            return self.sweeps
        untested = group_by(
            (w for w in self.winners if not w.best.test), lambda w: w.summary.data.name
        )
        firsts = [(Ranking(group).ranked or group)[0] for group in untested]
        return firsts + [comparison.ranked[0] for comparison in self.comparisons]


def _sweep(source: SweepRecord, ambiguous: bool) -> ReportedSweep:
    summary = source.summary
    name = f"{summary.owner}/{summary.name}" if ambiguous else summary.name
    if summary.best is None or summary.best.model_uri is None:
        return ReportedSweep(name, source)
    return Winner(name, source, summary.best)


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def number_duplicates(names: Sequence[str], noun: str) -> list[str]:
    """Appends "(noun 1)", "(noun 2)" and so on to names that occur more than once."""
    return [
        f"{name} ({noun} {names[: i + 1].count(name)})" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]
