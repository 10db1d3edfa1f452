"""Confidence intervals for scores, and significance tests between two scores.

A small sample can understate the variance badly: a perfect score has none, and neither do two
correct images of a rare class. So each method has a lower bound that follows from the sample size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special, stats

from orchestrator.report.predictions import Predictions
from orchestrator.report.stats.jackknife import class_scores, leave_one_out, standard_error
from orchestrator.scores.sample_size import Sample, count_groups, fewest_groups_per_class
from trainables.metrics import FROM_PROBABILITIES, MEANS_OVER_IMAGES, losses

ALPHA = 0.05
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class Estimate:
    """A score on a sample of images."""

    metric: str
    value: float
    predictions: Predictions

    @cached_property
    def correct(self) -> np.ndarray | None:
        """Which images are correct, for single-label accuracy and top-5; otherwise None."""
        if self.metric == "top5":
            # As in scikit-learn, a tie goes to the later class.
            top = np.argsort(self.predictions.probabilities, axis=1, kind="stable")[:, -5:]
            return (top == self.predictions.labels[:, None]).any(1)
        plain = self.metric == "accuracy" and not self.predictions.multilabel
        return ~self.predictions.wrong if plain else None

    @cached_property
    def left_out(self) -> np.ndarray:
        """(N,): the score without each image."""
        if self.correct is not None:
            return (self.correct.sum() - self.correct) / (len(self.correct) - 1)
        return leave_one_out(self.metric, self.predictions)

    @property
    def exact(self) -> bool:
        """Whether the score is a binomial proportion, so that Wilson and McNemar apply."""
        return self.correct is not None and not self.predictions.grouped

    @cached_property
    def sample(self) -> Sample:
        return self.predictions.sample(self.metric)

    @cached_property
    def terms(self) -> np.ndarray:
        """The per-class scores if the metric is their mean, or else the score alone."""
        by_class = self.sample.by_class
        return class_scores(self.metric, self.predictions) if by_class else np.array([self.value])

    @cached_property
    def mistake_losses(self) -> np.ndarray:
        """(N,): the smallest loss that each image would have if its prediction were wrong."""
        probabilities, multilabel = self.predictions.probabilities, self.predictions.multilabel
        if multilabel:
            return losses(np.minimum(probabilities, 1 - probabilities)).mean(1)
        return losses(np.partition(probabilities, -2, axis=1)[:, -2])

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval, or None if there are too few groups to estimate a variance."""
        images = len(self.predictions)
        if self.exact:
            return wilson_interval(round(self.value * images), images)
        error, dof = _error_and_dof(self.metric, self.left_out, self.predictions)
        margin = float(stats.t.isf(ALPHA / 2, dof)) * error
        if np.isnan(margin) and self.correct is None:
            return None
        if self.metric == "loss":
            return _loss_interval(self.value, margin, self.mistake_losses.mean(), self.sample)
        return _score_interval(self.value, margin, self.sample)

    @property
    def test_name(self) -> str:
        suffix = " over groups" if self.predictions.grouped else ""
        return "exact McNemar test" if self.exact else f"paired jackknife t-test{suffix}"


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    ends = stats.binomtest(successes, count).proportion_ci(1 - ALPHA, "wilson")
    return float(ends.low), float(ends.high)


def _error_and_dof(
    metric: str, left_out: np.ndarray, predictions: Predictions
) -> tuple[float, int]:
    """The standard error and its degrees of freedom."""
    groups = predictions.groups
    error = standard_error(left_out, groups)
    if metric in MEANS_OVER_IMAGES or not predictions.grouped:
        return error, count_groups(groups) - 1
    # For a mean over classes, the class with the fewest groups sets the degrees of freedom and
    # Bessel's correction.
    fewest = fewest_groups_per_class(predictions.truth, groups)
    return (error * np.sqrt(fewest / (fewest - 1)) if fewest > 1 else np.nan), fewest - 1


def _covered_share(sample: Sample) -> float:
    """A lower bound on the share of the population that resembles the sampled images.

    A kind of image that is commoner than the remainder would almost surely have been sampled.
    """
    return (ALPHA / 2) ** (1 / sample.conservative_size)


def _score_interval(score: float, margin: float, sample: Sample) -> tuple[float, float]:
    """Korn and Graubard's interval: Clopper-Pearson at the sample size that `margin` implies.

    That size is capped at the real one. The interval is then widened, so that kinds of image which
    the sample missed may be all wrong or all right.
    """
    size, covered = sample.conservative_size, _covered_share(sample)
    if margin > _EPSILON and 0 < score < 1:
        size = min(score * (1 - score) * (stats.norm.isf(ALPHA / 2) / margin) ** 2, sample.size())
    correct, wrong = score * size, (1 - score) * size
    low = special.betaincinv(correct, wrong + 1, ALPHA / 2) if correct > 0 else 0
    high = special.betaincinv(correct + 1, wrong, 1 - ALPHA / 2) if wrong > 0 else 1
    return float(min(low, score * covered)), float(max(high, 1 - (1 - score) * covered))


def _loss_interval(loss: float, margin: float, cost: float, sample: Sample) -> tuple[float, float]:
    """The t interval, widened so that unsampled kinds of image may have a loss of 0 or `cost`."""
    covered = _covered_share(sample)
    low, high = min(loss - margin, loss * covered), loss + margin + cost * (1 - covered)
    return float(max(low, 0)), float(high)


def paired_p(one: Estimate, other: Estimate) -> float:
    """The two-sided p-value for two models' scores on the same images in the same order."""
    if one.exact and other.exact:
        assert one.correct is not None and other.correct is not None
        differing = one.correct != other.correct
        wins, count = int(one.correct[differing].sum()), int(differing.sum())
        return float(stats.binomtest(wins, count).pvalue) if count else 1.0
    p = _t_test_p(one.value - other.value, *paired_error(one, other))
    return max(p, least_p([one], [other]))


def least_p(ones: Sequence[Estimate], others: Sequence[Estimate]) -> float:
    """A t-test is too liberal when few predictions differ, so the sign test's least p bounds it.

    Each side has one model, or one for each seed.
    """
    if ones[0].metric in FROM_PROBABILITIES:
        return 0.0
    first, *rest = (
        each.predictions.predicted if each.correct is None else each.correct[:, None]
        for each in (*ones, *others)
    )
    differing = np.any([(first != each).any(1) for each in rest], 0)
    groups = _coarser(ones[0], others[0]).predictions.groups
    return min(2.0 ** (1 - count_groups(groups[differing])), 1.0)


def paired_error(one: Estimate, other: Estimate) -> tuple[float, int]:
    """The standard error of the gap between two scores, and its degrees of freedom."""
    shared = _coarser(one, other).predictions
    error, dof = _error_and_dof(one.metric, one.left_out - other.left_out, shared)
    return float(np.maximum(error, _min_error(one, other))), dof


def least_margin(one: Estimate, other: Estimate) -> float:
    """How far a gap may be off if the two differ on a kind of image that the sample missed."""
    cost = one.mistake_losses.mean() if one.metric == "loss" else 1
    return float(cost * (1 - _covered_share(_coarser(one, other).sample)))


def _coarser(one: Estimate, other: Estimate) -> Estimate:
    return min(one, other, key=lambda each: count_groups(each.predictions.groups))


def _min_error(one: Estimate, other: Estimate) -> float:
    """A lower bound on the standard error of the gap between two scores, after McNemar.

    A gap g in a class of n images means that at least g × n of them differ. Between equal models,
    each of those is as likely to favour one as the other.
    """
    sizes = np.minimum(one.sample.class_sizes(), other.sample.class_sizes())
    gaps, sizes = np.abs(one.terms - other.terms)[sizes > 0], sizes[sizes > 0]
    max_difference = 1.0  # how far one image's score can differ between the two
    if one.metric == "loss":
        max_difference = max(np.abs(one.mistake_losses - other.mistake_losses).mean(), gaps.max())
    return float(np.sqrt((max_difference * gaps / sizes).sum()) / max(len(sizes), 1))


def across_folds_p(
    one: Sequence[float], other: Sequence[float], folds: int, sample: Sample
) -> float:
    """Nadeau and Bengio's corrected t-test, on the two or more of `folds` that both finished.

    Folds share training images, so the variance gains the ratio of validation to training images.
    A few folds can agree by chance, so the gap must also pass a z-test that treats the models'
    errors on `sample`, the images of those folds, as independent.
    """
    scores = np.array([*zip(one, other, strict=False)])  # (folds that both finished, 2)
    gaps = scores[:, 0] - scores[:, 1]
    error = np.sqrt(gaps.var(ddof=1) * (1 / len(gaps) + 1 / (folds - 1)))
    min_error = np.sqrt(sum(_implied_variance(mean, sample) for mean in scores.mean(0)))
    by_folds = _t_test_p(gaps.mean(), error, len(gaps) - 1) if error > _EPSILON else 0.0
    return max(by_folds, float(2 * stats.norm.sf(abs(gaps.mean()) / min_error)))


def _implied_variance(score: float, sample: Sample) -> float:
    size = sample.conservative_size
    if sample.metric == "loss":  # mostly a sum of rare mistakes, whose variance is like its mean
        return (score + 2 / size) / size
    share = (score * size + 2) / (size + 4)  # Agresti-Coull, so a perfect score has variance
    return share * (1 - share) / size


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values.

    statsmodels' `multipletests` forces a garbage collection, which takes a quarter of a second.
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return adjusted.tolist()


def _t_test_p(gap: float, error: float, dof: int) -> float:
    """A t-test's p-value. It is 1 if the standard error is 0, as the variance is then unknown."""
    return float(2 * stats.t.sf(abs(gap) / error, dof)) if error > _EPSILON else 1.0
