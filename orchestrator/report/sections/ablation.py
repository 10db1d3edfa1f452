"""Each winner's difference from that of a sweep that is named as the reference."""

from orchestrator.report import cells
from orchestrator.report.document import Block, Entry, Section, Table, Text
from orchestrator.report.results import Comparison, Results, Winner
from orchestrator.report.sections.comparison import seeds_note
from orchestrator.report.stats.inference import ALPHA, holm
from orchestrator.report.stats.seeds import difference
from orchestrator.study.schema import study_of
from orchestrator.wording import plural
from trainables.metrics import merit


def section(results: Results) -> Section:
    """A reference that has other variants beside it is compared with those alone."""
    blocks: list[Block] = []
    for comparison in results.comparisons:
        for reference in (each for each in comparison.winners if each in results.references):
            others = [each for each in comparison.winners if each is not reference]
            others = [
                each for each in others if _owner_and_study(each) == _owner_and_study(reference)
            ] or others
            alone = Text(f"No other sweep here has the test images of {reference.name}.", main=True)
            blocks.append(_table(comparison, reference, others) if others else alone)
    return Section("Ablation", blocks)


def _owner_and_study(winner: Winner) -> tuple[str, str]:
    return winner.summary.owner, study_of(winner.summary.name)


def _table(comparison: Comparison, reference: Winner, others: list[Winner]) -> Table:
    metric, scores = comparison.metric, comparison.paired
    title = cells.metric_title(metric)
    differences = [difference(scores[each], scores[reference]) for each in others]
    adjusted = holm([each.p for each in differences])
    records: list[dict[str, Entry]] = [
        {"Sweep": reference.name, title: cells.estimate(scores[reference], interval=False)}
    ]
    for winner, (gap, interval, p), adjusted_p in zip(others, differences, adjusted, strict=True):
        direction = "better" if merit(metric, gap) > 0 else "worse"
        records.append(
            {
                "Sweep": winner.name,
                title: cells.estimate(scores[winner], interval=False),
                "Difference": cells.gap(metric, gap, interval),
                "p": cells.p_value(p),
                "Adjusted p": cells.p_value(adjusted_p),
                "Verdict": direction if adjusted_p < ALPHA else "tied",
            }
        )
    images = plural(len(comparison.shared_ids), "test image")
    notes = [
        "Each range is that difference's own 95% confidence interval. The verdict has Holm's "
        f"correction for {plural(len(others), 'comparison')}.",
        seeds_note([reference, *others]),
    ]
    caption = f"{comparison.name}: differences from {reference.name}, on {images}"
    brief = ["Sweep", "Difference", "Verdict", title]
    return Table.of(f"ablation-{reference.name}", caption, records, notes, brief)
