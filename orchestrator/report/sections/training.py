"""How the winner learned."""

from functools import partial

import pandas as pd

from orchestrator.report.document import Figure, Section
from orchestrator.report.figures.training import curves
from orchestrator.report.results import Results, Winner


def section(winner: Winner, results: Results) -> Section:
    epochs = pd.DataFrame(winner.source.curves)
    if "lr" not in epochs:  # a classifier without epochs, such as an SVM
        return Section("Training")
    caption = (
        "The winner's curves, a line per fold, and its learning rate. Training figures are taken "
        "while it trains, so with any dropout, augmentation and label smoothing."
    )
    return Section("Training", [Figure(f"{winner.name}-curves", caption, partial(curves, epochs))])
