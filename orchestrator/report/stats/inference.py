"""How far a score may be off, and whether two scores differ by more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from orchestrator.report.predictions import Predictions
from orchestrator.report.stats.groups import (
    count_groups,
    fewest_of_a_class,
    least_worth,
    standard_error,
)
from orchestrator.report.stats.jackknife import leave_one_out

ALPHA = 0.05
_FROM_PROBABILITIES = ("auc", "average_precision", "loss")
_MEANS_OVER_IMAGES = ("accuracy", "top5", "loss")
_NO_SPREAD = 1e-12


@dataclass(frozen=True, eq=False)
class Estimate:
    """A score on a sample of images."""

    metric: str
    value: float
    predictions: Predictions

    @cached_property
    def hits(self) -> np.ndarray | None:
        """Which images are right, if the score is just the share of those."""
        if self.metric == "top5":
            # As in scikit-learn, a tie goes to the later class.
            top = np.argsort(self.predictions.probabilities, axis=1, kind="stable")[:, -5:]
            return (top == self.predictions.labels[:, None]).any(1)
        plain = self.metric == "accuracy" and not self.predictions.multilabel
        return ~self.predictions.wrong if plain else None

    @cached_property
    def left_out(self) -> np.ndarray:
        if self.hits is not None:
            return (self.hits.sum() - self.hits) / (len(self.hits) - 1)
        return leave_one_out(self.metric, self.predictions)

    @property
    def exact(self) -> bool:
        """Whether the methods for a share of independent images apply."""
        return self.hits is not None and not self.predictions.grouped

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """None where the images show no spread to go by, as with a perfect F1."""
        groups, value = self.predictions.groups, self.value
        if self.exact:
            return share_interval(round(value * len(groups)), len(groups))
        error, freedom = _noise(self.metric, self.left_out, self.predictions)
        reach = float(stats.t.isf(ALPHA / 2, freedom)) * error
        if self.hits is not None:
            return _grouped_share_interval(value, reach, groups)
        if not error > _NO_SPREAD:
            return None
        if self.metric == "loss":
            return max(value - reach, 0), value + reach
        if not 0 < value < 1:
            return None
        # On the logit scale, since a score near either end has a lopsided error.
        ends = special.logit(value) + np.array([-reach, reach]) / (value * (1 - value))
        return float(special.expit(ends[0])), float(special.expit(ends[1]))

    @property
    def test_name(self) -> str:
        over = " over groups" * self.predictions.grouped
        return "exact McNemar test" if self.exact else f"paired jackknife t-test{over}"


def share_interval(hits: int, count: int) -> tuple[float, float]:
    ends = stats.binomtest(hits, count).proportion_ci(1 - ALPHA, "wilson")
    return float(ends.low), float(ends.high)


def _noise(metric: str, left_out: np.ndarray, predictions: Predictions) -> tuple[float, int]:
    """The standard error and its degrees of freedom."""
    groups = predictions.groups
    error = standard_error(left_out, groups)
    if metric in _MEANS_OVER_IMAGES or not predictions.grouped:
        return error, count_groups(groups) - 1
    # A mean over classes is as unsure as the class with the fewest groups, whose own mean has
    # taken up one group's worth of their spread.
    fewest = fewest_of_a_class(predictions.truth, groups)
    return (error * np.sqrt(fewest / (fewest - 1)) if fewest > 1 else np.nan), fewest - 1


def _grouped_share_interval(share: float, reach: float, groups: np.ndarray) -> tuple[float, float]:
    """Korn and Graubard's: Clopper-Pearson, on as many independent images as would be as noisy.

    Groups that look alike say nothing of a rarer kind that the sample may have missed, so the
    interval also leaves room for those to be all wrong, or all right.
    """
    worth = least_worth(groups)
    seen = (ALPHA / 2) ** (1 / worth)
    if reach > _NO_SPREAD:
        worth = min(share * (1 - share) * (stats.norm.isf(ALPHA / 2) / reach) ** 2, len(groups))
    hits, misses = share * worth, (1 - share) * worth
    low = special.betaincinv(hits, misses + 1, ALPHA / 2) if hits else 0
    high = special.betaincinv(hits + 1, misses, 1 - ALPHA / 2) if misses else 1
    return float(min(low, share * seen)), float(max(high, 1 - (1 - share) * seen))


def paired_p(one: Estimate, other: Estimate) -> float:
    """Two-sided, for two models' scores on the same images in the same order."""
    if one.hits is None or other.hits is None:
        differing = (one.predictions.claimed != other.predictions.claimed).any(1)
    else:
        differing = one.hits != other.hits
        if one.exact and other.exact:
            wins, count = int(one.hits[differing].sum()), int(differing.sum())
            return float(stats.binomtest(wins, count).pvalue) if count else 1.0
    shared = min(one.predictions, other.predictions, key=lambda each: count_groups(each.groups))
    p = _two_sided(
        one.value - other.value, *_noise(one.metric, one.left_out - other.left_out, shared)
    )
    if one.metric in _FROM_PROBABILITIES:
        return p
    # The t distribution is too bold when few answers differ: no exact test could go below this.
    return max(p, min(2.0 ** (1 - count_groups(shared.groups[differing])), 1.0))


def across_folds_p(one: Sequence[float], other: Sequence[float], folds: int) -> float | None:
    """Nadeau and Bengio's corrected t-test, on the two or more of `folds` that both finished.

    Folds share training images, so the variance gains the ratio of validation to training images.
    None if the gap is the same on every fold, which leaves no noise to judge it by.
    """
    gaps = np.array([a - b for a, b in zip(one, other, strict=False)])
    error = np.sqrt(gaps.var(ddof=1) * (1 / len(gaps) + 1 / (folds - 1)))
    return _two_sided(gaps.mean(), error, len(gaps) - 1) if error > _NO_SPREAD else None


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false difference among them is at most ALPHA."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()


def _two_sided(gap: float, error: float, freedom: int) -> float:
    """Without any spread the noise is unknown rather than absent, so nothing is concluded."""
    return float(2 * stats.t.sf(abs(gap) / error, freedom)) if error > _NO_SPREAD else 1.0
