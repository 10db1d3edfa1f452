"""A search space as coordinates from 0 to 1, in which like candidates lie close together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.study.space import Choices, Dimension, Params, Range, Space, is_number

Columns = dict[str, np.ndarray]  # many candidates by key: a choice's index, or NaN if inactive


class UnitCube:
    def __init__(self, space: Space) -> None:
        self.space = space

    def points(self, columns: Columns) -> np.ndarray:
        """A row for each candidate. A key that does not matter to it lies in the middle."""
        parts = [_coordinates(each, columns[key]) for key, each in self.space.dimensions.items()]
        return np.nan_to_num(np.column_stack(parts), nan=0.5)

    def columns(self, candidates: Sequence[dict[str, Any]]) -> Columns:
        """Of candidates whose choices are given by their index, as Optuna has them."""
        keys = self.space.dimensions
        return {key: np.array([each.get(key, np.nan) for each in candidates]) for key in keys}

    def draw(self, count: int, random: np.random.Generator, near: Columns | None = None) -> Columns:
        """Random candidates, from anywhere or each a small step from one of `near`."""
        columns: Columns = {}
        parents = random.integers(len(next(iter(near.values()))), size=count) if near else None
        for key, dimension in self.space.dimensions.items():
            values = _at(dimension, random.random(count))
            if near is not None:
                values = _step(dimension, near[key][parents], values, random)
            if key in self.space.conditions:
                parent, wanted = self.space.conditions[key]
                choices = self.space.dimensions[parent]
                indices = [i for i in range(int(choices.count)) if choices.point(i) in wanted]
                values = np.where(np.isin(columns[parent], indices), values, np.nan)
            columns[key] = values
        return columns


def indexed(space: Space, params: Params) -> dict[str, Any]:
    """The candidate with each choice replaced by its index."""
    pairs = ((key, space.dimensions[key], value) for key, value in params.items())
    return {k: d.choices.index(v) if isinstance(d, Choices) else v for k, d, v in pairs}


def _coordinates(dimension: Dimension, values: np.ndarray) -> np.ndarray:
    if isinstance(dimension, Range):
        scale = np.log if dimension.log else np.asarray
        low, high = scale([dimension.low, dimension.high])
        return (scale(values) - low) / (high - low or 1)
    indices = np.arange(len(dimension.choices))
    if all(map(is_number, dimension.choices)):  # evenly spaced, in order of size
        return np.interp(values, indices, np.argsort(np.argsort(dimension.choices))) / (
            indices[-1] or 1
        )
    return (values[:, None] == indices) / np.sqrt(2)  # any two choices are 1 apart


def _at(dimension: Dimension, shares: np.ndarray) -> np.ndarray:
    """The values that lie so far along a dimension."""
    if isinstance(dimension, Range) and (dimension.log or dimension.count == np.inf):
        low, high = dimension.low, dimension.high
        values = low * (high / low) ** shares if dimension.log else low + (high - low) * shares
        return (values.round() if dimension.whole else values).clip(low, high)
    indices = np.floor(shares * dimension.count).clip(0, dimension.count - 1)
    if isinstance(dimension, Choices):
        return indices
    return (dimension.low + indices * (dimension.step or 1)).round(12)  # as `Range.point` does


def _step(
    dimension: Dimension, values: np.ndarray, fresh: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Move along a range by about a seventh of it, or change one choice in four."""
    if isinstance(dimension, Choices):
        moved = np.where(random.random(len(values)) < 0.25, fresh, values)
    else:
        shares = _coordinates(dimension, values) + random.normal(0, 0.15, len(values))
        moved = _at(dimension, shares.clip(0, 1))
    return np.where(np.isnan(moved), fresh, moved)
