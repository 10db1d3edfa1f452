"""A winner's learning curves."""

import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.report.cells import metric_title
from orchestrator.report.figures import canvas
from trainables.jobs import REFIT


def curves(epochs: pd.DataFrame) -> Figure:
    """`epochs` has a row per fold and epoch; there is a panel for each metric that it holds."""
    metrics = dict.fromkeys(c.partition("_")[2] for c in epochs if c.startswith(("train_", "val_")))
    figure, grid = canvas.panels(len(metrics) + 1, (2.05 if len(metrics) > 2 else 2.75, 2))
    for axes, metric in zip(grid, metrics, strict=False):
        _lines(axes, epochs[epochs.fold != REFIT], f"train_{metric}", canvas.BLUE, "train")
        _lines(axes, epochs, f"val_{metric}", canvas.ORANGE, "validation")
        _lines(axes, epochs[epochs.fold == REFIT], f"train_{metric}", "black", "final refit, train")
        axes.set_ylabel(metric_title(metric))
        canvas.score_ticks(axes.yaxis, metric)
    longest = epochs.fold[epochs.epoch.idxmax()]
    _lines(grid[-1], epochs[epochs.fold == longest], "lr", canvas.GREEN, "")
    grid[-1].set_ylabel("Learning rate")
    grid[-1].set_ylim(bottom=0)
    grid[-1].yaxis.set_major_formatter(lambda value, _: f"{value:.3g}")
    for axes in grid:
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    grid[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
    return figure


def _lines(axes: Axes, epochs: pd.DataFrame, column: str, colour: str, name: str) -> None:
    """Plot a line per fold, with one legend entry for all."""
    if column not in epochs:
        return
    for i, (_, fold) in enumerate(epochs.dropna(subset=column).groupby("fold")):
        marker = "." if len(fold) < 5 else ""
        x, y = fold.epoch.to_numpy(), fold[column].to_numpy()
        axes.plot(x, y, marker=marker, color=colour, lw=1.1, alpha=0.8, label="" if i else name)
