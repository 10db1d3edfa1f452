"""What a sweep's candidates say about its search space."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from scipy.stats import rankdata

from orchestrator.study.space import Dimension, Params, Range, is_number

MIN_FOR_IMPORTANCE = 4
_EDGE = 0.05  # of a range's length, on its own scale
_TREES = 48


def importances(params: Sequence[Params], merits: Sequence[float]) -> dict[str, float]:
    """Each varied key's share of the variance in rank, largest first, by a random forest.

    Ranks, so that one collapsed candidate does not decide it. Empty if there is too little to fit.
    """
    if len(params) < MIN_FOR_IMPORTANCE or len(set(merits)) < 2:
        return {}
    keys = dict.fromkeys(key for each in params for key in each)
    columns = {key: _encode([each.get(key) for each in params]) for key in keys}
    columns = {key: values for key, values in columns.items() if len(set(values)) > 1}
    if len(columns) < 2:
        return {}

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    distributions = {key: _distribution(values) for key, values in columns.items()}
    for i, rank in enumerate(rankdata(merits)):
        row = {key: values[i] for key, values in columns.items()}
        study.add_trial(optuna.create_trial(value=rank, params=row, distributions=distributions))
    # Optuna's default, PED-ANOVA, rarely finds a categorical key among a dozen candidates.
    forest = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(n_trees=_TREES, seed=0)
    return optuna.importance.get_param_importances(study, evaluator=forest)


def _encode(values: list[Any]) -> list[Any]:
    """Numbers as their ranks, which suits any scale, and other values as text.

    An inactive key (None) gets a value too, since Optuna ignores a key that some trials lack.
    """
    if all(is_number(value) or value is None for value in values):
        return rankdata([-np.inf if value is None else value for value in values]).tolist()
    return [str(value) for value in values]


def _distribution(encoded: list[Any]) -> BaseDistribution:
    if is_number(encoded[0]):
        return FloatDistribution(min(encoded), max(encoded))
    return CategoricalDistribution(sorted(set(encoded)))


def edge_of(dimension: Dimension, value: Any) -> Literal["lower", "upper"] | None:
    """The end of its range that a value is near. Choices need three or more numbers for that."""
    if value not in dimension:  # it was tried before the range was narrowed
        return None
    if not isinstance(dimension, Range):
        choices = dimension.choices
        if len(choices) < 3 or not all(map(is_number, choices)):
            return None
        return "lower" if value == min(choices) else "upper" if value == max(choices) else None
    if dimension.count == 1:
        return None
    top = dimension.point(int(dimension.count) - 1) if dimension.step else dimension.high
    low, high, x = (np.log if dimension.log else np.array)([dimension.low, top, value])
    position = (x - low) / (high - low)
    return "lower" if position <= _EDGE else "upper" if position >= 1 - _EDGE else None


def pareto_front(sizes: Sequence[float], merits: Sequence[float]) -> list[int]:
    """The indices of points that no other beats at the same or a smaller size, smallest first."""
    front: list[int] = []
    for i in sorted(range(len(sizes)), key=lambda i: (sizes[i], -merits[i])):
        if not front or merits[i] > merits[front[-1]]:
            front.append(i)
    return front
