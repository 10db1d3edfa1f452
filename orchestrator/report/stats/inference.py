"""How far a score may be off, and whether two scores differ by more than chance.

The spread that a sample shows can be far too small: a perfect score shows none, and neither do two
images of a rare class that are both right. So each method also has a floor, from the sample's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from orchestrator.report.predictions import Predictions
from orchestrator.report.stats.groups import (
    count_groups,
    fewest_of_a_class,
    standard_error,
)
from orchestrator.report.stats.jackknife import class_scores, leave_one_out
from orchestrator.scores.sample_size import Sample
from trainables.metrics import FROM_PROBABILITIES, MEANS_OVER_IMAGES, losses

ALPHA = 0.05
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
    def sample(self) -> Sample:
        return self.predictions.sample(self.metric)

    @cached_property
    def terms(self) -> np.ndarray:
        """Each class's score if this is their mean, or else just the score."""
        by_class = self.sample.by_class
        return class_scores(self.metric, self.predictions) if by_class else np.array([self.value])

    @cached_property
    def mistake_costs(self) -> np.ndarray:
        """(N,): each image's loss if the model's answer had been wrong, at the least."""
        chances, multilabel = self.predictions.probabilities, self.predictions.multilabel
        if multilabel:
            return losses(np.minimum(chances, 1 - chances)).mean(1)
        return losses(np.partition(chances, -2, axis=1)[:, -2])

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """None where there are too few groups to show any spread."""
        images = len(self.predictions)
        if self.exact:
            return share_interval(round(self.value * images), images)
        error, freedom = _noise(self.metric, self.left_out, self.predictions)
        reach = float(stats.t.isf(ALPHA / 2, freedom)) * error
        if np.isnan(reach) and self.hits is None:
            return None
        if self.metric == "loss":
            return _loss_interval(self.value, reach, self.mistake_costs.mean(), self.sample)
        return _score_interval(self.value, reach, self.sample)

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
    if metric in MEANS_OVER_IMAGES or not predictions.grouped:
        return error, count_groups(groups) - 1
    # A mean over classes is as unsure as the class with the fewest groups, whose own mean has
    # taken up one group's worth of their spread.
    fewest = fewest_of_a_class(predictions.truth, groups)
    return (error * np.sqrt(fewest / (fewest - 1)) if fewest > 1 else np.nan), fewest - 1


def _seen_share(sample: Sample) -> float:
    """The kinds of image that the sample shows make up at least this share of all images."""
    return (ALPHA / 2) ** (1 / sample.cautious_size)


def _score_interval(score: float, reach: float, sample: Sample) -> tuple[float, float]:
    """Korn and Graubard's: Clopper-Pearson, on as many independent images as would be as noisy.

    Those are never more than the sample's size. Images that look alike say nothing of a rarer kind
    that it may have missed, so the interval leaves room for those to be all wrong, or all right.
    """
    size, seen = sample.cautious_size, _seen_share(sample)
    if reach > _NO_SPREAD and 0 < score < 1:
        size = min(score * (1 - score) * (stats.norm.isf(ALPHA / 2) / reach) ** 2, sample.size())
    hits, misses = score * size, (1 - score) * size
    low = special.betaincinv(hits, misses + 1, ALPHA / 2) if hits > 0 else 0
    high = special.betaincinv(hits + 1, misses, 1 - ALPHA / 2) if misses > 0 else 1
    return float(min(low, score * seen)), float(max(high, 1 - (1 - score) * seen))


def _loss_interval(loss: float, reach: float, cost: float, sample: Sample) -> tuple[float, float]:
    """The t interval, with room for a missed kind of image that has no loss, or a mistake's."""
    seen = _seen_share(sample)
    low, high = min(loss - reach, loss * seen), loss + reach + cost * (1 - seen)
    return float(max(low, 0)), float(high)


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
    error, freedom = _noise(one.metric, one.left_out - other.left_out, shared)
    p = _two_sided(one.value - other.value, np.maximum(error, _least_error(one, other)), freedom)
    if one.metric in FROM_PROBABILITIES:
        return p
    # The t distribution is too bold when few answers differ: no exact test could go below this.
    return max(p, min(2.0 ** (1 - count_groups(shared.groups[differing])), 1.0))


def _least_error(one: Estimate, other: Estimate) -> float:
    """McNemar's standard error, if as few images differed as it takes to make each class's gap.

    A gap g on n images takes g × n of them, and between equal models each could go either way.
    """
    sizes = np.minimum(one.sample.class_sizes(), other.sample.class_sizes())
    gaps, sizes = np.abs(one.terms - other.terms)[sizes > 0], sizes[sizes > 0]
    swing = 1.0  # how far one image's score can differ between the two
    if one.metric == "loss":
        swing = max(np.abs(one.mistake_costs - other.mistake_costs).mean(), gaps.max())
    return float(np.sqrt((swing * gaps / sizes).sum()) / max(len(sizes), 1))


def across_folds_p(
    one: Sequence[float], other: Sequence[float], folds: int, sample: Sample
) -> float:
    """Nadeau and Bengio's corrected t-test, on the two or more of `folds` that both finished.

    Folds share training images, so the variance gains the ratio of validation to training images.
    A few folds can agree by chance, so the gap must also exceed the noise that `sample`, their
    images, implies for two models that err independently.
    """
    scores = np.array([*zip(one, other, strict=False)])  # (folds that both finished, 2)
    gaps = scores[:, 0] - scores[:, 1]
    error = np.sqrt(gaps.var(ddof=1) * (1 / len(gaps) + 1 / (folds - 1)))
    least = np.sqrt(sum(_implied_variance(mean, sample) for mean in scores.mean(0)))
    by_folds = _two_sided(gaps.mean(), error, len(gaps) - 1) if error > _NO_SPREAD else 0.0
    return max(by_folds, float(2 * stats.norm.sf(abs(gaps.mean()) / least)))


def _implied_variance(score: float, sample: Sample) -> float:
    size = sample.cautious_size
    if sample.metric == "loss":  # mostly a sum of rare mistakes, whose variance is like its mean
        return (score + 2 / size) / size
    share = (score * size + 2) / (size + 4)  # Agresti and Coull: 50 of 50 is no certainty
    return share * (1 - share) / size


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
