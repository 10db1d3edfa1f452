"""Numbers as table cells: rounded for people, in full for CSV. NaN and None give an empty cell."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orchestrator.report.document import Cell
from orchestrator.state.summary import Best, Summary
from orchestrator.wording import (
    duration,
    gap_text,
    latency_text,
    metric_name,
    plural,
    score_text,
    spread_text,
    value_text,
)

if TYPE_CHECKING:  # it loads SciPy, which the processes that draw figures need not
    from orchestrator.report.stats.seeds import SeedMean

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


def estimate(mean: "SeedMean", interval: bool = True) -> Cell | None:
    """With several seeds, their mean ± their standard deviation."""
    cell = score(mean.metric, mean.value, mean.interval if interval else None)
    if cell is None or mean.seeds == 1:
        return cell
    text = spread_text(mean.metric, [each.value for each in mean.by_seed])
    return replace(cell, text=text, data=cell.data | {"standard deviation": mean.std})


def gap(metric: str, value: float, interval: tuple[float, float] | None = None) -> Cell | None:
    if (cell := score(metric, value, interval)) is None:
        return None
    ends = (gap_text(metric, end).removesuffix("%") for end in interval or ())
    return replace(cell, text=gap_text(metric, value), detail=" to ".join(ends))


def latency(best: Best) -> Cell:
    data: dict[str, float | str] = {"(ms)": best.latency_ms, "device": best.device}
    if best.latency_range_ms is None:
        return Cell(latency_text(best.latency_ms), data)
    low, high = best.latency_range_ms
    detail = f"{latency_text(low).removesuffix(' ms')}–{latency_text(high)}"
    return Cell(latency_text(best.latency_ms), data | {"low": low, "high": high}, detail)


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
