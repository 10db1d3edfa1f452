"""Searched values: ranges, choices and the space that they span."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, StrictFloat, StrictInt, model_validator

from trainables.settings import Settings

Params = dict[str, Any]  # by dotted key, such as "train.lr"
Number = StrictInt | StrictFloat


class Range(Settings):
    low: Number
    high: Number
    """Both ends are included. Two whole numbers give whole numbers, unless the key is a rate."""
    log: bool = False
    """Search on a logarithmic scale."""
    step: Number | None = None
    """Try only low, low + step, and so on."""
    default: Number | None = None
    """The first candidate's value."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low}) is above high ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must start above zero, not at {self.low}")
        if self.step is not None and (self.step <= 0 or self.log):
            raise ValueError("step must be above zero, and cannot be combined with log")
        if self.default is not None and self.default not in self:
            grid = f" in steps of {self.step}" if self.step else ""
            raise ValueError(
                f"default ({self.default}) is outside the range {self.low} to {self.high}{grid}"
            )
        return self

    def __contains__(self, value: object) -> bool:
        if not isinstance(value, int | float) or not self.low <= value <= self.high:
            return False
        if self.whole and value != int(value):
            return False
        steps = (value - self.low) / self.step if self.step else 0
        return math.isclose(steps, round(steps), abs_tol=1e-8)

    @property
    def whole(self) -> bool:
        numbers = (self.low, self.high, self.step, self.default)
        return not any(isinstance(number, float) for number in numbers)

    @property
    def count(self) -> float:
        if self.low == self.high:
            return 1
        if self.step is None and not self.whole:
            return math.inf
        return math.floor((self.high - self.low) / (self.step or 1) + 1e-8) + 1

    def point(self, index: int) -> int | float:
        return round(self.low + index * (self.step or 1), 12)

    def middle(self) -> int | float:
        if self.log:
            middle = math.sqrt(self.low * self.high)
            return round(middle) if self.whole else middle
        if self.count == math.inf:
            return (self.low + self.high) / 2
        return self.point(int(self.count - 1) // 2)


class Choices(Settings):
    choices: list[Any] = Field(min_length=1)
    default: Any = None
    """The first candidate's value."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "default" in self.model_fields_set and self.default not in self.choices:
            raise ValueError(f"default ({self.default}) is not among the choices {self.choices}")
        if any(self.choices.index(each) != at for at, each in enumerate(self.choices)):
            raise ValueError(f"a value stands twice among the choices {self.choices}")
        return self

    def __contains__(self, value: object) -> bool:
        return value in self.choices

    @property
    def count(self) -> float:
        return len(self.choices)

    def point(self, index: int) -> Any:
        return self.choices[index]

    def middle(self) -> Any:
        return self.choices[0]


Dimension = Range | Choices


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def dimension_of(value: Any) -> Dimension | None:
    """A study's value as a Range or Choices, or None if it is a fixed value."""
    if isinstance(value, dict) and "choices" in value:
        return Choices.model_validate(value)
    if isinstance(value, dict) and value.keys() & {"low", "high"}:
        return Range.model_validate(value)
    return None


@dataclass(frozen=True)
class Space:
    dimensions: dict[str, Dimension]  # a conditional key comes after the key that it depends on
    # As `Settings.conditions`, but only where the key that is depended on is searched too.
    conditions: dict[str, tuple[str, tuple[Any, ...]]]

    def __contains__(self, params: Params) -> bool:
        return all(value in self.dimensions[key] for key, value in params.items())

    def matters(self, key: str, params: Params) -> bool:
        if key not in self.conditions:
            return True
        parent, values = self.conditions[key]
        return params.get(parent) in values

    def active(self, params: Params) -> Params:
        return {key: value for key, value in params.items() if self.matters(key, params)}

    def defaults(self) -> Params:
        return self.active({key: each.default for key, each in self.dimensions.items()})

    @property
    def finite(self) -> bool:
        return all(each.count < math.inf for each in self.dimensions.values())

    @property
    def size(self) -> float:
        parents = list(dict.fromkeys(parent for parent, _ in self.conditions.values()))
        others = {key: each for key, each in self.dimensions.items() if key not in parents}
        choices = [range(int(self.dimensions[key].count)) for key in parents]
        total = 0.0
        for indices in itertools.product(*choices):
            chosen = {k: self.dimensions[k].point(i) for k, i in zip(parents, indices, strict=True)}
            total += math.prod(each.count for k, each in others.items() if self.matters(k, chosen))
        return total

    def points(self, chosen: Params | None = None, depth: int = 0) -> Iterator[Params]:
        """Every candidate, lazily. A continuous range stays at its default."""
        chosen = chosen or {}
        if depth == len(self.dimensions):
            yield chosen
            return
        key, dimension = list(self.dimensions.items())[depth]
        if not self.matters(key, chosen):
            yield from self.points(chosen, depth + 1)
        elif dimension.count == math.inf:
            yield from self.points(chosen | {key: dimension.default}, depth + 1)
        else:
            for index in range(int(dimension.count)):
                yield from self.points(chosen | {key: dimension.point(index)}, depth + 1)
