"""Which classes a model gets right, and what it takes them for."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.report.figures import canvas
from orchestrator.report.predictions import Predictions
from trainables.metrics import Confusion, ratio

MOST_NAMED = 120  # classes; more are shown by number
_MOST_COUNTED = 20  # classes up to which each cell shows its count
MOST_CURVES = 10
# The square root, so that a few mistakes stay visible beside a full diagonal.
_SHADE = {"cmap": "Blues", "norm": colors.PowerNorm(0.5, 0, 1)}


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    count = len(classes)
    side = float(np.clip(0.4 * count, 1.8, 7) if count <= _MOST_COUNTED else min(5 + count / 25, 9))
    points = min(canvas.FONT_SIZE, 0.88 * 72 * side / count)
    names = [canvas.label(name) for name in classes] if count <= MOST_NAMED else []
    upright = not names or canvas.text_width(names, points) < 0.9 * side / count
    figure, axes = canvas.panel((side, side))
    shares = ratio(matrix, np.broadcast_to(matrix.sum(1, keepdims=True), matrix.shape), 0)
    image = axes.imshow(shares, **_SHADE)  # type: ignore[arg-type]
    if names:
        _name_cells(axes, names, points, upright)
    if count <= _MOST_COUNTED:
        _count_cells(axes, matrix, shares)
    axes.spines[:].set_visible(True)
    axes.set_xlabel("Predicted class")
    axes.set_ylabel("True class")
    bar = axes.inset_axes((1 + 0.12 / side, 0, 0.12 / side, 1))
    ticks, percent = [0, 0.05, 0.25, 0.5, 1], ticker.PercentFormatter(1, decimals=0)
    figure.colorbar(image, bar, ticks=ticks, format=percent, label="Share of the true class")
    return figure


def _name_cells(axes: Axes, names: list[str], points: float, upright: bool) -> None:
    axes.set_xticks(range(len(names)), names, size=points, rotation=0 if upright else 90)
    axes.set_yticks(range(len(names)), names, size=points)
    axes.tick_params(length=0)
    if len(names) > _MOST_COUNTED:
        guides, ends = np.arange(10, len(names), 10) - 0.5, (-0.5, len(names) - 0.5)
        for draw in (axes.hlines, axes.vlines):
            draw(guides, *ends, color=canvas.GREY, linewidth=0.3)


def _count_cells(axes: Axes, matrix: np.ndarray, shares: np.ndarray) -> None:
    size = "small" if len(matrix) > 4 else "large"
    for row, column in zip(*np.nonzero(matrix), strict=True):
        colour = "white" if shares[row, column] > 0.4 else "black"
        text = str(matrix[row, column])
        axes.text(column, row, text, ha="center", va="center", color=colour, size=size)


def outcomes(counts: Confusion, classes: Sequence[str]) -> Figure:
    """For multi-label data, where each class is a question of its own."""
    shown = np.sort(np.argsort(-counts.positives, kind="stable")[:MOST_NAMED])
    names = [canvas.label(classes[at]) for at in shown]
    size = (3.6, max(1.0, len(names) * (0.24 if len(names) <= _MOST_COUNTED else 0.13)))
    figure, axes = canvas.panel(size)
    start = np.zeros(len(names))
    for name, values, colour in (
        ("found", counts.tp, canvas.BLUE),
        ("missed", counts.fn, canvas.ORANGE),
        ("wrongly claimed", counts.fp, canvas.RED),
    ):
        axes.barh(range(len(names)), values[shown], 0.7, start, color=colour, label=name)
        start = start + values[shown]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Images", xlim=(0, 1.03 * max(start.max(), 1)), ylim=(len(names) - 0.4, -0.6))
    canvas.legend_beside(axes)
    return figure


def roc(predictions: Predictions, classes: Sequence[str]) -> Figure:
    """The classes with the lowest AUC are named, and any others grey."""
    auc = predictions.class_auc
    curves = {at: curve for at in np.argsort(auc) if (curve := predictions.rocs[at])}
    names = {at: f"{canvas.label(classes[at])} ({auc[at]:.3f})" for at in [*curves][:MOST_CURVES]}
    figure, axes = canvas.panel((2.2, 2.2))
    if others := [np.c_[np.array(curves[at]), [np.nan] * 2] for at in curves if at not in names]:
        axes.plot(*np.hstack(others), color="#d3d8de", linewidth=0.5)
    for at, name in names.items():
        axes.plot(*curves[at], linewidth=1.1, label=name)
    axes.plot([0, 1], [0, 1], ":", color=canvas.GREY, linewidth=1)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    canvas.legend_beside(axes, "Class (AUC)")
    return figure
