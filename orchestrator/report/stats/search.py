"""What a sweep's candidates say about its search space."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from orchestrator.study.space import Dimension, Params, Range

FEWEST_FOR_IMPORTANCE = 4
_EDGE = 0.05  # of a range's length, on its own scale
_TREES = 48


def importances(params: Sequence[Params], merits: Sequence[float]) -> dict[str, float]:
    """Each varied key's share of the variance in rank, by extremely randomised trees.

    Ranks, so that one collapsed candidate does not decide it. Empty if there is too little to fit.
    """
    if len(params) < FEWEST_FOR_IMPORTANCE or len(set(merits)) < 2:
        return {}
    keys = dict.fromkeys(key for each in params for key in each)
    columns = {key: _encoded([each.get(key) for each in params]) for key in keys}
    columns = {key: each for key, each in columns.items() if np.ptp(each, axis=0).any()}
    if len(columns) < 2:
        return {}

    from sklearn.ensemble import ExtraTreesRegressor

    forest = ExtraTreesRegressor(_TREES, random_state=0)
    forest.fit(np.hstack([*columns.values()]), rankdata(merits))
    owners = [key for key, each in columns.items() for _ in each.T]
    shares = pd.Series(forest.feature_importances_, owners).groupby(level=0).sum()
    return shares.sort_values(ascending=False).to_dict()


def _encoded(values: list[Any]) -> np.ndarray:
    """Numbers by rank, which suits any scale; other values as one column each."""
    if all(is_number(value) or value is None for value in values):
        return rankdata([-np.inf if value is None else value for value in values])[:, None]
    return pd.get_dummies([str(value) for value in values]).to_numpy(float)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def edge_of(dimension: Dimension, value: Any) -> Literal["lower", "upper"] | None:
    """Choices have edges only if they are three or more numbers."""
    if not isinstance(dimension, Range):
        choices = dimension.choices
        if len(choices) < 3 or not all(map(is_number, choices)):
            return None
        return "lower" if value == min(choices) else "upper" if value == max(choices) else None
    if dimension.count == 1:
        return None
    top = dimension.point(int(dimension.count) - 1) if dimension.step else dimension.high
    low, high, at = (np.log if dimension.log else np.array)([dimension.low, top, value])
    place = (at - low) / (high - low)
    return "lower" if place <= _EDGE else "upper" if place >= 1 - _EDGE else None


def pareto_front(sizes: Sequence[float], merits: Sequence[float]) -> list[int]:
    """The places of those that no other beats at the same or a smaller size, smallest first."""
    front: list[int] = []
    for at in sorted(range(len(sizes)), key=lambda at: (sizes[at], -merits[at])):
        if not front or merits[at] > merits[front[-1]]:
            front.append(at)
    return front
