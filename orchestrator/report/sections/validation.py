"""The validation scores that chose each winner, beside its test score."""

from collections.abc import Iterator

from orchestrator.report import cells
from orchestrator.report.document import Entry, Section, Table, Text
from orchestrator.report.results import Ranking, Results, Winner, group_by
from orchestrator.report.sections import published

_MEAN = "Mean (chose the winner)"
_NOTE = (
    "The validation mean chose the winner, so it is optimistic; the test images had no part in the "
    "choice. The spread is the standard deviation over folds. The baseline is the score of a "
    "constant answer, on the test images if there are any. The rows are not ranked."
)


def section(results: Results) -> Section:
    if not (winners := results.winners):
        return Section("Cross-validation")
    folds = max(winner.summary.study.data.folds for winner in winners)
    records = [_record(winner, folds) for winner in winners]
    notes = [_NOTE, *published.notes([winner for winner in winners if not winner.best.test])]
    tested = all(winner.best.test for winner in winners)  # so the comparison has the answer
    cited = [title for winner in winners for title in published.columns(winner)]
    brief = [] if tested else ["Sweep", _MEAN, "Spread", *cited, "Metric", "Test", "Baseline"]
    table = Table.of("cross-validation", "Each winner's folds", records, notes, brief)
    return Section("Cross-validation", [*_recommendations(winners), table], folded=tested)


def _recommendations(winners: list[Winner]) -> Iterator[Text]:
    """Recommendations among sweeps without a test set. The comparison covers the others."""
    untested = [winner for winner in winners if not winner.best.test]
    for group in group_by(untested, lambda winner: winner.summary.data.name):
        if len(group) > 1:
            text = f"{group[0].summary.data.name}, without a test set: {Ranking(group).sentence}"
            yield Text(text, "verdict", main=True)


def _record(winner: Winner, folds: int) -> dict[str, Entry]:
    best, metric = winner.best, winner.summary.metric
    scores = best.folds
    by_fold = dict(enumerate(scores))
    return {
        "Sweep": winner.name,
        "Data": winner.summary.data.name,
        "Metric": cells.metric_name(metric),
        **{f"Fold {i + 1}": cells.score(metric, by_fold.get(i)) for i in range(folds)},
        _MEAN: cells.score(metric, best.mean),
        "Spread": cells.score(metric, best.std) if len(scores) > 1 else None,
        "Test": cells.estimate(winner.estimate(metric), interval=False)
        if metric in (best.test or {})
        else None,
        "Baseline": cells.score(metric, winner.baseline.score),
        # With a test set, they are in the comparison.
        **({} if best.test else published.columns(winner)),
    }
