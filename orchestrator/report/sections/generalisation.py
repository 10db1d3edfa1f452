"""Each model on each data set."""

from collections.abc import Iterator

from orchestrator.report import cells
from orchestrator.report.document import Entry, Section, Table
from orchestrator.report.results import Comparison, Results, Winner, group_by
from orchestrator.report.sections import published


def section(results: Results) -> Section:
    if len(results.comparisons) < 2:
        return Section("Generalisation")
    tested = [winner for comparison in results.comparisons for winner in comparison.winners]
    records = [
        _record(name, row, results.comparisons)
        for same in group_by(tested, lambda winner: (winner.model, winner.weights))
        for name, row in _rows(same)
    ]
    notes = ["Each column is another test set: compare down a column, not along a row."]
    notes += published.notes(tested)
    caption, brief = "Test scores of models by data sets", [*records[0]]
    table = Table.of("generalisation", caption, records, notes, brief)
    return Section("Generalisation", [table])


def _rows(winners: list[Winner]) -> Iterator[tuple[str, list[Winner]]]:
    """One row for a model's sweeps, or several if two have the same test set.

    Showing only the better of the two would be choosing by test score.
    """
    model = winners[0].model
    if _fit_one_row(winners):
        yield model, winners
        return
    for study in group_by(winners, _study):
        if _fit_one_row(study) and len(study) > 1:
            yield f"{model} ({_study(study[0])})", study
        else:
            yield from ((f"{model} ({winner.name})", [winner]) for winner in study)


def _study(winner: Winner) -> str:
    return winner.name.rpartition("/")[0] if "/" in winner.summary.name else winner.name


def _fit_one_row(winners: list[Winner]) -> bool:
    return len({winner.summary.data.test_fingerprint for winner in winners}) == len(winners)


def _record(name: str, row: list[Winner], comparisons: list[Comparison]) -> dict[str, Entry]:
    record: dict[str, Entry] = {"Model": name, "Weights": row[0].weights}
    for comparison in comparisons:
        metric, measured, cited = comparison.metric, None, None
        if winner := next((each for each in row if each in comparison.winners), None):
            measured = cells.estimate(winner.estimate(metric))
            cited = cells.score(metric, winner.published.get(metric))
        title = f"{comparison.name} {cells.metric_name(metric)}"
        record |= {title: measured, f"Published {title}": cited}
    return record
