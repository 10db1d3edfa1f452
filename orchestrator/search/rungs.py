"""The budgets that a candidate climbs: epochs on one fold, then more folds."""

from typing import NamedTuple

from orchestrator.wording import plural

REDUCTION = 3  # one in this many is promoted, and each epoch rung is this much longer


class Rung(NamedTuple):
    epochs: int
    folds: int

    @property
    def cost(self) -> int:
        return self.epochs * self.folds

    def __str__(self) -> str:
        return f"{plural(self.epochs, 'epoch')} × {plural(self.folds, 'fold')}"


def make_rungs(epochs: int, folds: int, min_epochs: int | None = None) -> list[Rung]:
    """27 epochs and 5 folds give 3, 9 and 27 epochs on one fold, then 2 folds, then all 5."""
    first = min(min_epochs or max(round(epochs / REDUCTION**2), 1), epochs)
    lengths = [epochs]
    while (shorter := round(lengths[-1] / REDUCTION)) >= 1.5 * first:
        lengths.append(shorter)
    counts = [2] if folds > 2 else []
    while counts and counts[-1] * REDUCTION < folds:
        counts.append(counts[-1] * REDUCTION)
    rungs = [Rung(length, 1) for length in (first, *reversed(lengths))]
    return list(dict.fromkeys(rungs + [Rung(epochs, count) for count in (*counts, folds)]))
