"""How the winner learned."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from orchestrator.report.document import Figure, Section
from orchestrator.report.figures.training import curves
from orchestrator.report.results import Results, Winner


def section(winner: Winner, results: Results) -> Section:
    return Section("Training", [*curves_figure(winner)])


def curves_figure(winner: Winner) -> Iterator[Figure]:
    epochs = pd.DataFrame(winner.source.curves)
    if "lr" not in epochs:  # a classifier without epochs, such as an SVM
        return
    caption = (
        "The winner's curves, a line per fold, and its learning rate. Training figures are taken "
        "while it trains, so with any dropout, augmentation and label smoothing."
    )
    yield Figure(f"{winner.name}-curves", caption, partial(curves, epochs))
