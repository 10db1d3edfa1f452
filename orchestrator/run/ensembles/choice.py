"""Which models make the best ensemble, and whether it is worth having."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from orchestrator.run.deadline import Deadline
from orchestrator.run.ensembles.pool import Contender
from orchestrator.state.summary import About
from orchestrator.state.sweep_state import SweepState
from orchestrator.wording import metric_name, score_text
from trainables import metrics
from trainables.data.groups import groups_of
from trainables.ensemble.weighting import Weighting

ENSEMBLE_SECONDS = 4  # on idle cores, to choose its members and write its files
_LEAST_GAIN = 0.02  # in the loss, as a share of the best single model's
_BALANCED_METRICS = ("balanced_accuracy", "recall")


@dataclass(frozen=True)
class Choice:
    """The best ensemble of some contenders, judged on the folds that they all have."""

    contenders: list[Contender]
    folds: int
    rows: np.ndarray  # of those folds, in their order
    weighting: Weighting
    weights: np.ndarray
    logits: np.ndarray  # cross-fitted

    def score(self, logits: np.ndarray, metric: str) -> float:
        """On the first rows, if the logits are of more folds."""
        labels = self.weighting.labels
        probabilities = metrics.probabilities_of(logits[: len(labels)], labels.ndim == 2)
        return metrics.score(metric, labels, probabilities)

    def beats(self, logits: np.ndarray, metric: str) -> bool:
        """With a clearly lower loss, which is the less noisy, and a score that is no worse."""
        own, other = (self.weighting.loss(z[: len(self.rows)]) for z in (self.logits, logits))
        if own > (1 - _LEAST_GAIN) * other:
            return False
        mine, theirs = (self.score(each, metric) for each in (self.logits, logits))
        return metric == "loss" or mine >= theirs


def choose(pool: list[Contender], limits: Mapping[Contender, list[float]]) -> Choice:
    """Contenders that a deadline has left with fewer folds join only if they help on those."""
    first = pool[0]
    counts = sorted({min(len(each.logits), len(first.logits)) for each in pool}, reverse=True)
    best = _weigh(pool, counts[0], limits)
    for folds in counts[1:]:
        if (wider := _weigh(pool, folds, limits)).beats(best.logits, first.state.about.metric):
            best = wider
    return best


def _weigh(pool: list[Contender], folds: int, limits: Mapping[Contender, list[float]]) -> Choice:
    contenders = [each for each in pool if len(each.logits) >= folds]
    prepared = pool[0].prepared
    rows = np.concatenate([prepared.split.validation(fold) for fold in range(folds)])
    weighting = Weighting(
        logits=np.stack([np.concatenate(each.logits[:folds]) for each in contenders], 2),
        labels=prepared.dataset.labels[rows],
        balanced=prepared.about.metric in _BALANCED_METRICS,
        costs=np.array([limits[each] for each in contenders]),
    )
    weights = weighting.weights(np.arange(len(rows)))
    logits = weighting.cross_fitted(groups_of(prepared.dataset)[rows])
    return Choice(contenders, folds, rows, weighting, weights, logits)


def objection_to(choice: Choice | None, deadline: Deadline) -> str | None:
    if choice is None:
        return "it needs two trained models"
    if deadline.left + deadline.grace < ENSEMBLE_SECONDS:
        return "no time is left"
    first = choice.contenders[0]
    single, metric = np.concatenate(first.logits), first.state.about.metric
    if (choice.weights > 0).sum() > 1 and choice.beats(single, metric):
        return None
    if (choice.weighting.costs.sum(0) > 1).any():
        return "no combination within the limits on size, latency and time shows a gain"
    own, other = (score_text(metric, choice.score(z, metric)) for z in (choice.logits, single))
    return f"it shows no clear gain, with {metric_name(metric)} {own} against {other}"


def improves_on(choice: Choice, stored: SweepState) -> bool:
    """Whether it validates better than a stored ensemble, if that one compares with it."""
    about, best = choice.contenders[0].prepared.about, stored.best()
    if best is None or _basis(about) != _basis(stored.about):
        return True
    prepared, folds = choice.contenders[0].prepared, min(choice.folds, len(best.folds))
    ends = np.cumsum([len(prepared.split.validation(fold)) for fold in range(folds)])
    labels, multilabel = choice.weighting.labels, prepared.dataset.multilabel
    parts = zip(np.split(labels, ends), np.split(choice.logits, ends), strict=True)
    scores = [
        metrics.score(about.metric, truth, metrics.probabilities_of(logits, multilabel))
        for truth, logits in list(parts)[:folds]
    ]
    return metrics.merit(about.metric, fmean(scores) - fmean(best.folds[:folds])) > 1e-9


def _basis(about: About) -> tuple[str | None, str]:
    """Equal for sweeps whose validation scores compare."""
    return about.data.validation_fingerprint, about.metric
