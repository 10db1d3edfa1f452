"""Numbers as table cells: rounded for people, in full for CSV. NaN and None give an empty cell."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.report.document import Cell
from orchestrator.state.summary import Summary
from orchestrator.wording import duration, metric_name, plural, score_text, value_text

_SMALLEST_P = 0.001


def metric_title(metric: str) -> str:
    name = metric_name(metric)
    return name[0].upper() + name[1:]


def score(
    metric: str, value: float | None, interval: tuple[float, float] | None = None
) -> Cell | None:
    if value is None or math.isnan(value):
        return None
    if interval is None:
        return Cell(score_text(metric, value), {"": float(value)})
    data: dict[str, float | str] = {"": float(value), "low": interval[0], "high": interval[1]}
    return Cell(score_text(metric, value), data, interval_text(metric, interval))


def interval_text(metric: str, interval: tuple[float, float]) -> str:
    return "–".join(score_text(metric, end).removesuffix("%") for end in interval)


def share(value: float | None) -> Cell | None:
    return score("accuracy", value)


def count(value: int) -> Cell:
    return Cell(f"{value:,}", {"": int(value)})


def number(value: float, spec: str) -> Cell:
    return Cell(format(value, spec), {"": float(value)})


def value(searched: Any) -> Cell:
    plain = isinstance(searched, int | float | str)
    return Cell(value_text(searched), {"": searched if plain else value_text(searched)})


def seconds(value: float) -> Cell:
    return Cell(duration(value), {"(s)": value})


def p_value(value: float) -> Cell:
    return Cell(f"< {_SMALLEST_P}" if value < _SMALLEST_P else f"{value:.3f}", {"": float(value)})


def p_text(value: float) -> str:
    return f"p {'' if value < _SMALLEST_P else '= '}{p_value(value)}"


def budget(summary: Summary, rung: int) -> str:
    reached = summary.rungs[rung]
    return str(reached) if summary.study.has_epochs else plural(reached.folds, "fold")


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
