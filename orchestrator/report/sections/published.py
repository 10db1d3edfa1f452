"""Published scores from a study file, as columns and notes for the tables of other sections."""

from collections.abc import Sequence

from orchestrator.report import cells
from orchestrator.report.document import Entry
from orchestrator.report.results import Winner


def columns(winner: Winner) -> dict[str, Entry]:
    return {
        f"Published {cells.metric_name(metric)}": cells.score(metric, value)
        for metric, value in winner.published.items()
    }


def notes(winners: Sequence[Winner]) -> list[str]:
    cited = [(each, each.summary.study.published) for each in winners]
    sources = dict.fromkeys(source.source for each, source in cited if source and each.published)
    withheld = [each.name for each, source in cited if source and not each.published]
    sentences = []
    if sources:
        sentences.append(f"Published figures were not measured here. Source: {'; '.join(sources)}.")
    if withheld:
        sentences.append(f"No published figures for {cells.joined(withheld)}: not the full data.")
    return sentences
