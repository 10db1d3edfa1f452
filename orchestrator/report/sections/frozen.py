"""Classifiers on frozen features: AUC by class, and the best and worst configurations."""

from collections.abc import Iterator

import numpy as np

from orchestrator.report import cells
from orchestrator.report.document import Entry, Section, Table
from orchestrator.report.results import Results, Winner, group_by
from orchestrator.wording import params_text


def section(results: Results) -> Section:
    frozen = [winner for winner in results.winners if winner.summary.origin == "frozen"]
    if not frozen:
        return Section("Frozen features")
    names = {
        winner: comparison.name
        for comparison in results.comparisons
        for winner in comparison.winners
    }
    groups = group_by(frozen, lambda winner: names.get(winner) or winner)
    tables = [_auc(names.get(group[0], group[0].name), group) for group in groups]
    return Section("Frozen features", [*tables, *_configurations(frozen)], folded=True)


def _auc(name: str, winners: list[Winner]) -> Table:
    by_sweep = {f"{winner.name} AUC": winner.held_out.class_auc for winner in winners}
    records: list[dict[str, Entry]] = [
        {"Class": label, **{title: cells.score("auc", auc[i]) for title, auc in by_sweep.items()}}
        for i, label in enumerate(winners[0].summary.classes)
    ]
    means = {title: _mean(auc) for title, auc in by_sweep.items()}
    records.append({"Class": "Mean over classes", **means})
    caption = f"{name}: AUC of each class on the {winners[0].held_out_name} images"
    return Table.of(f"frozen-auc-{name}", caption, records)


def _mean(auc: np.ndarray) -> Entry:
    return None if np.isnan(auc).all() else cells.score("auc", np.nanmean(auc))


def _configurations(winners: list[Winner]) -> Iterator[Table]:
    records = [record for winner in winners for record in _ranks(winner)]
    note = (
        "Validation scores, in the search's own order: by folds finished, then by score. Best is "
        "the winner, and intermediate the median candidate."
    )
    caption = "Each backbone's best, intermediate and worst configuration"
    if records:
        yield Table.of("frozen-configurations", caption, records, [note])


def _ranks(winner: Winner) -> Iterator[dict[str, Entry]]:
    summary = winner.summary
    ordered = [each for each in summary.ranked() if each.rung_scores]
    if not ordered:  # a deadline has left even the winner with too few folds
        return
    uneven = len({len(each.rung_scores) for each in ordered}) > 1
    ranks = {0: "best"}
    ranks.setdefault(len(ordered) - 1, "worst")
    ranks.setdefault((len(ordered) - 1) // 2, "intermediate")
    for i, rank in sorted(ranks.items()):
        scores = ordered[i].rung_scores
        yield {
            "Sweep": winner.name,
            "Backbone": summary.model_name(ordered[i].params),
            "Rank": rank,
            "Configuration": params_text(ordered[i].params) or "as in the study",
            "Metric": cells.metric_name(summary.metric),
            "Score": cells.score(summary.metric, scores[-1]),
            "Folds": cells.count(summary.rungs[len(scores) - 1].folds),
            "On the first fold": cells.score(summary.metric, scores[0] if uneven else None),
        }
