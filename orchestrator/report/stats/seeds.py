"""Scores of a recipe that was trained with several seeds, and the difference between two.

A mean over seeds is uncertain for two reasons: other test images would give another score, and so
would other seeds. Each has a margin from its own t distribution, and the two add in squares, as
Banerjee proposed for the Behrens-Fisher problem. That keeps its level even with two seeds, whose
spread says little. Noise in which a seed gets single images wrong counts in both margins, which
errs on the side of a tie.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, stats

from orchestrator.report.stats.inference import (
    ALPHA,
    Estimate,
    least_margin,
    least_p,
    paired_error,
    paired_p,
)

_SMALLEST_P = 1e-12


class _Noise(NamedTuple):
    error: float  # the standard error
    dof: float

    def margin(self, alpha: float) -> float:
        return float(stats.t.isf(alpha / 2, self.dof)) * self.error if self.error else 0.0


@dataclass(frozen=True, eq=False)
class SeedMean(Estimate):
    """The mean of the scores of one or more seeds, on the same images."""

    by_seed: Sequence[Estimate]
    seedless: bool  # every seed would give the same model

    @classmethod
    def of(cls, by_seed: Sequence[Estimate], seedless: bool = False) -> Self:
        mean = float(np.mean([each.value for each in by_seed]))
        return cls(by_seed[0].metric, mean, by_seed[0].predictions, by_seed, seedless)

    @property
    def seeds(self) -> int:
        return len(self.by_seed)

    @property
    def std(self) -> float:
        """Over two or more seeds."""
        return float(np.std([each.value for each in self.by_seed], ddof=1))

    @cached_property
    def left_out(self) -> np.ndarray:
        return np.mean([each.left_out for each in self.by_seed], 0)

    @cached_property
    def terms(self) -> np.ndarray:
        return np.mean([each.terms for each in self.by_seed], 0)

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        intervals = [each.interval for each in self.by_seed]
        if self.seeds == 1 or None in intervals:
            return intervals[0] if self.seeds == 1 else None
        seeds = _Noise(self.std / math.sqrt(self.seeds), self.seeds - 1).margin(ALPHA)
        down, up = np.hypot(np.array(intervals).mean(0) - self.value, seeds).tolist()
        highest = math.inf if self.metric == "loss" else 1
        return max(self.value - down, 0), min(self.value + up, highest)


class Difference(NamedTuple):
    gap: float  # the first score less the second
    interval: tuple[float, float] | None  # 95%; None with too few groups
    p: float  # two-sided


def difference(one: SeedMean, other: SeedMean) -> Difference:
    """With one seed on each side, it is between the two trained models."""
    if np.isnan(gap := one.value - other.value):  # too few shared images to score
        return Difference(gap, None, 1.0)
    noises = _Noise(*paired_error(one, other)), _seed_noise(one, other)

    def margin(alpha: float) -> float:
        return math.hypot(*(each.margin(alpha) for each in noises))

    if one.seeds == other.seeds == 1:
        p = paired_p(one, other)
    else:
        p = max(_level_at(abs(gap), margin), least_p(one.by_seed, other.by_seed))
    if math.isnan(margin(ALPHA)):
        return Difference(gap, None, p)
    # Where few images differ, the test is stricter than the margin. The interval must not say more.
    reach = max(margin(ALPHA), least_margin(one, other), abs(gap) * (p >= ALPHA))
    return Difference(gap, (gap - reach, gap + reach), p)


def _level_at(gap: float, margin: Callable[[float], float]) -> float:
    """The p-value: the level at which the margin is as large as the gap."""
    if not (gap > 0 and margin(ALPHA) > 0):
        return 1.0
    if gap >= margin(_SMALLEST_P):
        return _SMALLEST_P
    logs = math.log(_SMALLEST_P), 0
    return math.exp(optimize.brentq(lambda log: margin(math.exp(log)) - gap, *logs))


def _seed_noise(one: SeedMean, other: SeedMean) -> _Noise:
    """Of the gap. A recipe that was trained once is taken to vary as much as the other."""
    varying = [each for each in (one, other) if not each.seedless]
    repeated = [each for each in varying if each.seeds > 1]
    if len(repeated) < 2:
        share = math.sqrt(sum(1 / each.seeds for each in varying))
        return _Noise(share * repeated[0].std, repeated[0].seeds - 1) if repeated else _Noise(0, 1)
    variances = np.array([each.std**2 / each.seeds for each in repeated])
    if not variances.any():
        return _Noise(0, 1)
    dofs = np.array([each.seeds - 1 for each in repeated])
    welch = variances.sum() ** 2 / (variances**2 / dofs).sum()
    return _Noise(math.sqrt(variances.sum()), float(welch))
