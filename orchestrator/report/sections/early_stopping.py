"""What early stopping saved in one sweep, and what it probably cost."""

from collections.abc import Iterator

from orchestrator.report import cells
from orchestrator.report.document import Block, Entry, Table, Text
from orchestrator.report.results import ReportedSweep
from orchestrator.report.stats.early_stopping import LEAST_FINISHERS, chance_of_a_miss, check_rungs
from orchestrator.state.search_state import first_full_rung
from orchestrator.state.summary import Summary
from orchestrator.wording import duration, plural, score_text
from trainables.metrics import merit


def blocks(sweep: ReportedSweep) -> list[Block]:
    return [*_savings(sweep.summary), *_cost(sweep)]


def _savings(summary: Summary) -> Iterator[Text]:
    """A candidate that failed or is still training has saved nothing, so it does not count."""
    ended = [each for each in summary.candidates if each.state in ("complete", "pruned")]
    cost, unit = summary.rungs[-1].cost, "epoch" if summary.study.has_epochs else "fit"
    trained, full = sum(each.epochs for each in ended), cost * len(ended)
    if trained < full:
        spent = sum(each.seconds for each in ended)
        saved = sum(each.seconds * (cost / each.epochs - 1) for each in ended if each.epochs)
        yield Text(
            f"Early stopping saved {1 - trained / full:.0%} of the training: {trained:,} of "
            f"{plural(full, unit)} were run, in {duration(spent)} of slot time. At each "
            f"candidate's own pace the rest would have taken about {duration(saved)}."
        )
    elif ended:
        yield Text(f"Early stopping saved nothing: it took the full {plural(full, unit)}.")


def _cost(sweep: ReportedSweep) -> Iterator[Block]:
    summary, metric = sweep.summary, sweep.summary.metric
    full = first_full_rung(summary.rungs)
    ended = [each for each in sweep.scored if each.state != "unfinished"]
    if all(len(each.rung_scores) > full for each in ended):
        return
    merits = [[merit(metric, score) for score in each.rung_scores] for each in ended]
    if not (checks := check_rungs(merits, full)):
        yield Text(f"Estimating what it cost takes {LEAST_FINISHERS} candidates at full length.")
        return
    audits = sum(each.audited for each in ended)
    audited = f", including {plural(audits, 'pruned candidate')} continued as a check"
    yield Text(
        f"Early stopping probably cost about {score_text(metric, sum(c.cost for c in checks))} of "
        f"{cells.metric_name(metric)} on the first fold: the chance that a pruned candidate would "
        f"have scored best there is about {chance_of_a_miss(checks):.0%}. That is a rough "
        f"estimate, from the {sum(len(each) > full for each in merits)} candidates that were "
        f"trained to full length{audited if audits else ''}."
    )
    records: list[dict[str, Entry]] = [
        {
            "Rung": cells.budget(summary, rung),
            "Scored": cells.count(check.scored),
            "Continued": cells.count(check.continued),
            "Correlation with the end": cells.number(check.correlation, ".2f"),
            "Chance that it stopped the best": cells.number(check.miss, ".0%"),
        }
        for rung, check in enumerate(checks)
    ]
    yield Table.of(f"{sweep.name}-rungs", "How well each rung predicted the end", records)
