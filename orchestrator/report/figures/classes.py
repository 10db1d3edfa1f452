"""Which classes a model gets right, and which it confuses."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.report.figures import canvas
from orchestrator.report.predictions import Predictions
from trainables.metrics import Confusion, ratio

MAX_NAMED_CLASSES = 120  # more are shown by number
_MAX_WITH_COUNTS = 20  # classes up to which each cell shows its count
MAX_NAMED_CURVES = 10
# The square root, so that a few mistakes stay visible beside a full diagonal.
_SHADE = {"cmap": "Blues", "norm": colors.PowerNorm(0.5, 0, 1)}


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    count = len(classes)
    side = min(max(0.4 * count, 1.8), 7) if count <= _MAX_WITH_COUNTS else min(5 + count / 25, 9)
    points = min(canvas.FONT_SIZE, 0.88 * 72 * side / count)
    names = [canvas.label(name) for name in classes] if count <= MAX_NAMED_CLASSES else []
    upright = not names or canvas.text_width(names, points) < 0.9 * side / count
    figure, axes = canvas.panel((side, side))
    shares = ratio(matrix, np.broadcast_to(matrix.sum(1, keepdims=True), matrix.shape), 0)
    image = axes.imshow(shares, **_SHADE)  # type: ignore[arg-type]
    if names:
        _name_cells(axes, names, points, upright)
    if count <= _MAX_WITH_COUNTS:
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
    if len(names) > _MAX_WITH_COUNTS:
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
    """For multi-label data: each class's true positives, false negatives and false positives."""
    shown = np.sort(np.argsort(-counts.positives, kind="stable")[:MAX_NAMED_CLASSES])
    names = [canvas.label(classes[i]) for i in shown]
    size = (3.6, max(1.0, len(names) * (0.24 if len(names) <= _MAX_WITH_COUNTS else 0.13)))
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
    curves = {i: curve for i in np.argsort(auc) if (curve := predictions.rocs[i])}
    names = {i: f"{canvas.label(classes[i])} ({auc[i]:.3f})" for i in [*curves][:MAX_NAMED_CURVES]}
    figure, axes = canvas.panel((2.2, 2.2))
    if others := [np.c_[np.array(curves[i]), [np.nan] * 2] for i in curves if i not in names]:
        axes.plot(*np.hstack(others), color="#d3d8de", linewidth=0.5)
    for i, name in names.items():
        axes.plot(*curves[i], linewidth=1.1, label=name)
    axes.plot([0, 1], [0, 1], ":", color=canvas.GREY, linewidth=1)
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    canvas.legend_beside(axes, "Class (AUC)")
    return figure
