"""A search's progress, and scores against searched values and model size."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.report.cells import budget, metric_title
from orchestrator.report.figures import canvas
from orchestrator.report.stats.search import pareto_front
from orchestrator.state.summary import Best, CandidateSummary, Summary
from orchestrator.study.space import Dimension, Range, is_number
from orchestrator.wording import value_text
from trainables.metrics import merit

_STAR: dict[str, Any] = {
    "marker": "*",
    "s": 150,
    "color": canvas.RED,
    "zorder": 3,
    "clip_on": False,
}
_MARKERS, _COLOURS = "os^DvPX", (canvas.BLUE, canvas.RED, canvas.GREEN, "black", "#cc79a7")
_SLANT: dict[str, Any] = {"rotation": 20, "ha": "right", "fontsize": "x-small"}
_TIME_UNITS = ((3600, "hours"), (60, "minutes"), (1, "seconds"))


def importance(shares: dict[str, float]) -> Figure:
    names = [canvas.label(key) for key in shares]
    size = (2.4, max(0.26 * len(names), 1.0))
    figure, axes = canvas.panel(size)
    axes.barh(range(len(names)), list(shares.values()), 0.65, color=canvas.BLUE)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("Importance")
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    return figure


def score_against_parameters(summary: Summary, scored: list[CandidateSummary]) -> Figure:
    dimensions = summary.study.space.dimensions
    figure, grid = canvas.panels(len(dimensions), (2.05, 1.7))
    for i, (axes, (key, dimension)) in enumerate(zip(grid, dimensions.items(), strict=True)):
        active = [each for each in scored if key in each.params]
        x = _set_x_axis(axes, dimension, [each.params[key] for each in active])
        y = np.array([each.rung_scores[0] for each in active])
        won = np.array([_won(summary, each) for each in active], bool)
        axes.scatter(x[~won], y[~won], s=16, color=canvas.BLUE, alpha=0.65, linewidths=0)
        axes.scatter(x[won], y[won], **_STAR)
        axes.set_xlabel(canvas.label(key, 32))
        axes.set_ylabel("" if i % canvas.COLUMNS else metric_title(summary.metric))
        canvas.score_ticks(axes.yaxis, summary.metric)
    return figure


def _won(summary: Summary, candidate: CandidateSummary) -> bool:
    return summary.best is not None and summary.best.number == candidate.number


def _set_x_axis(axes: Axes, dimension: Dimension, values: list[Any]) -> np.ndarray:
    """Set the x axis to the dimension's whole range, and return the values' positions on it."""
    if isinstance(dimension, Range):
        axes.set_xscale("log" if dimension.log else "linear")
        axes.update_datalim([(dimension.low, 0), (dimension.high, 0)], updatey=False)
        axes.autoscale_view(scaley=False)
        if dimension.log:
            canvas.log_ticks(axes.xaxis)
        else:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(4, integer=dimension.whole))
        return np.array(values, float)
    choices = list(dimension.choices)
    for value in values:
        if value not in choices:  # it was tried before the choices changed
            choices.append(value)
    choices = sorted(choices) if all(map(is_number, choices)) else choices
    names = [canvas.label(value_text(choice), 14) for choice in choices]
    crowded = canvas.text_width(names) * len(names) > 2
    axes.set_xticks(range(len(names)), names, **(_SLANT if crowded else {}))
    axes.set_xlim(-0.5, len(names) - 0.5)
    return np.array([choices.index(value) for value in values])


def progress(summary: Summary, scored: list[CandidateSummary]) -> Figure:
    """A line per rung, since scores from different budgets do not compare."""
    figure, axes = canvas.panel()
    unit, unit_name = next((u for u in _TIME_UNITS if summary.seconds >= 3 * u[0]), _TIME_UNITS[-1])
    colours = matplotlib.colormaps["viridis"](np.linspace(0.85, 0, len(summary.rungs)))
    running_best = np.minimum if merit(summary.metric, 1) < 0 else np.maximum
    for i, colour in enumerate(colours):
        reached = [c for c in scored if len(c.rung_scores) > i]
        if points := sorted((c.rung_seconds[i], c.rung_scores[i]) for c in reached):
            times, scores = np.array([*points, (summary.seconds, points[-1][1])]).T
            best = running_best.accumulate(scores)
            style = {"color": colour, "marker": "o", "markersize": 3.5, "markevery": [0]}
            axes.step(times / unit, best, where="post", label=budget(summary, i), **style)
    axes.set(xlabel=f"Running time ({unit_name})", ylabel=metric_title(summary.metric))
    canvas.score_ticks(axes.yaxis, summary.metric)
    canvas.legend_beside(axes, "Best at")
    return figure


def front_caption(cheaper: str) -> str:
    return f"Rings mark the Pareto front: nothing {cheaper} scores better."


def score_against_size(
    metric: str,
    sizes: Sequence[int],
    scores: Sequence[float],
    star: int | None = None,
    names: Sequence[str] = (),
) -> Figure:
    """`star` is the index of a point to mark."""
    x = np.maximum(sizes, 1)
    figure, axes = _score_against_cost(metric, x, np.array(scores), names)
    if star is not None:
        axes.scatter(x[star], scores[star], **_STAR)
    axes.set_xlabel("Parameters")
    canvas.log_ticks(axes.xaxis, ticker.EngFormatter(sep="").format_eng)
    return figure


def score_against_latency(metric: str, winners: Sequence[Best], names: Sequence[str]) -> Figure:
    x, y = np.array([(each.latency_ms, each.mean) for each in winners]).T
    figure, axes = _score_against_cost(metric, x, y, names)
    ranges = np.array([each.latency_range_ms or (each.latency_ms,) * 2 for each in winners])
    axes.hlines(y, *ranges.T, color=canvas.GREY, linewidth=1)
    axes.set_xlabel("Latency (ms)")
    canvas.log_ticks(axes.xaxis)
    return figure


def _score_against_cost(
    metric: str, x: np.ndarray, y: np.ndarray, names: Sequence[str]
) -> tuple[Figure, Axes]:
    """Named points differ in shape and colour, as labels beside them would overprint."""
    figure, axes = canvas.panel((2.7, max(2.2, 0.16 * len(names))))
    front = pareto_front(x.tolist(), [merit(metric, score) for score in y])
    rings: dict[str, Any] = {"marker": "o", "markersize": 11, "markerfacecolor": "none"}
    axes.step(x[front], y[front], where="post", color=canvas.ORANGE, linewidth=1, **rings)
    if not names:
        axes.scatter(x, y, s=16, color=canvas.BLUE, linewidths=0, zorder=2.5)
    styles = zip(cycle(_MARKERS), cycle(_COLOURS))
    points = [
        axes.scatter(x[i], y[i], s=24, marker=marker, color=colour, linewidths=0, zorder=2.5)
        for i, (marker, colour) in zip(range(len(names)), styles, strict=False)
    ]
    if points:
        labels = [canvas.label(name, 36) for name in names]
        axes.legend(points, labels, loc="upper left", bbox_to_anchor=(1.02, 1))
    axes.set(xscale="log", ylabel=metric_title(metric))
    axes.margins(0.1)
    canvas.score_ticks(axes.yaxis, metric)
    return figure, axes
