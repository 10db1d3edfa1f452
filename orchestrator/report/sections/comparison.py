"""The winners side by side: one table and one verdict per test set."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from orchestrator.report import cells
from orchestrator.report.document import Block, Cell, Entry, Figure, Section, Table, Text
from orchestrator.report.figures.search import score_against_size
from orchestrator.report.results import Comparison, Results, Winner
from orchestrator.report.sections import published
from orchestrator.report.stats.inference import ALPHA, holm, paired_p
from orchestrator.wording import duration, plural, score_text
from trainables.metrics import merit


class Pair(NamedTuple):
    ahead: Winner  # on the test images that all scored
    behind: Winner
    gap: float
    p: float
    adjusted_p: float

    @property
    def differs(self) -> bool:
        return self.adjusted_p < ALPHA


def section(results: Results) -> Section:
    parts = [
        Section(comparison.name, list(_blocks(comparison))) for comparison in results.comparisons
    ]
    apart = Text("Each test set has its own table: scores on different images do not compare.")
    return Section("Comparison", [apart] if len(parts) > 1 else [], parts)


def _blocks(comparison: Comparison) -> Iterator[Block]:
    pairs, ranked = _compare_pairs(comparison), comparison.ranked
    yield Text(_verdict(comparison, pairs), "verdict", main=True)
    yield Table.of(
        f"comparison-{comparison.name}",
        f"{comparison.name}: scores on {_test_images(comparison)}",
        [_record(winner, comparison) | published.columns(winner) for winner in ranked],
        [*_notes(comparison), *published.notes(ranked)],
        main=True,
    )
    if pairs:
        yield _paired_tests(comparison, pairs)
    yield from _size(comparison)


def _compare_pairs(comparison: Comparison) -> list[Pair]:
    """Test all pairs, so that Holm's correction covers whichever one a reader picks."""
    tested = [_compare(comparison, *pair) for pair in combinations(comparison.ranked, 2)]
    adjusted = holm([pair.p for pair in tested])
    return [pair._replace(adjusted_p=p) for pair, p in zip(tested, adjusted, strict=True)]


def _compare(comparison: Comparison, one: Winner, other: Winner) -> Pair:
    first, second = comparison.paired[one], comparison.paired[other]
    lead = merit(comparison.metric, first.value - second.value)
    p = 1.0 if np.isnan(lead) else paired_p(first, second)  # NaN: too few shared images to score
    return Pair(other, one, -lead, p, p) if lead < 0 else Pair(one, other, abs(lead), p, p)


def _verdict(comparison: Comparison, pairs: list[Pair]) -> str:
    """Which sweep the validation scores recommend, and how it does on the test images."""
    first, *others = comparison.ranked
    result = f"{first.name} {_test_result(first, comparison.metric)}."
    if not others:
        return f"{result} No other sweep here was tested on these images."
    if not comparison.ranking.ranked:
        return f"{comparison.ranking.sentence} {_differences(pairs)}"
    return " ".join([comparison.ranking.sentence, result, *_against_others(first, pairs)])


def _test_result(winner: Winner, metric: str) -> str:
    images = plural(len(winner.test), "test image")
    reached = f"reaches {_score_with_interval(winner, metric)} on {images}"
    return reached + ("" if winner.baseline.beaten else ", but does not beat its baseline")


def _against_others(chosen: Winner, pairs: list[Pair]) -> Iterator[str]:
    own = [(pair, pair.behind) for pair in pairs if pair.ahead is chosen]
    own += [(pair, pair.ahead) for pair in pairs if pair.behind is chosen]
    if beaten := [other.name for pair, other in own if pair.differs and other is pair.behind]:
        yield f"There it is significantly better than {cells.joined(beaten)}."
    if tied := [other for pair, other in own if not pair.differs]:
        names = cells.joined([each.name for each in tied])
        yield f"It is statistically tied with {names}: these images cannot tell them apart."
        yield _smallest([chosen, *tied])
    if better := [other.name for pair, other in own if pair.differs and other is pair.ahead]:
        yield (
            f"It is significantly worse there than {cells.joined(better)}, so the validation "
            "images may be unlike the test images. A model chosen for its test score needs a new "
            "test set."
        )


def _differences(pairs: list[Pair]) -> str:
    if not (differing := sum(pair.differs for pair in pairs)):
        return "On the test images they are statistically tied."
    return (
        f"The test images tell {differing} of {plural(len(pairs), 'pair')} apart, but a model "
        "chosen for its test score needs a new test set."
    )


def _score_with_interval(winner: Winner, metric: str) -> str:
    estimate = winner.estimate(metric)
    text = f"{cells.metric_name(metric)} {score_text(metric, estimate.value)}"
    if estimate.interval is None:
        return text
    return f"{text} (95% interval {cells.interval_text(metric, estimate.interval)})"


def _smallest(tied: list[Winner]) -> str:
    smallest = min(tied, key=lambda each: each.best.parameters)
    size = plural(smallest.best.parameters, "parameter")
    if all(each.best.parameters == smallest.best.parameters for each in tied):
        return f"None of them is the smallest: each has {size}."
    return f"The smallest of them is {smallest.name}, with {size}."


def _test_images(comparison: Comparison) -> str:
    most = plural(max(len(winner.test) for winner in comparison.winners), "test image")
    return f"up to {most}" if comparison.uneven else most


def _size(comparison: Comparison) -> Iterator[Figure]:
    """Drawn from validation scores, because readers choose a model from the Pareto front."""
    ranked = comparison.ranking.ranked
    if len(set(sizes := [winner.best.parameters for winner in ranked])) > 1:
        scores, names = [each.best.mean for each in ranked], [each.name for each in ranked]
        yield Figure(
            f"size-{comparison.name}",
            "Validation score against size. The line is the Pareto front: nothing smaller scores "
            "better.",
            partial(score_against_size, ranked[0].summary.metric, sizes, scores, names=names),
        )


def _record(winner: Winner, comparison: Comparison) -> dict[str, Entry]:
    best, scores = winner.best, winner.best.test or {}
    record: dict[str, Entry] = {"Sweep": winner.name, "Model": winner.model}
    record["Weights"] = winner.weights
    for metric in dict.fromkeys((comparison.metric, "accuracy", "f1", "top5")):
        if metric in scores:
            interval = winner.estimate(metric).interval
            record[cells.metric_title(metric)] = cells.score(metric, scores[metric], interval)
    return record | {
        "Error rate": cells.share(1 - scores["accuracy"]),
        "Test images": cells.count(len(winner.test)) if comparison.uneven else None,
        "Training time": Cell(
            duration(best.training_seconds) + ("†" if best.shared_device else ""),
            {"(s)": best.training_seconds, "on a shared device": best.shared_device},
        ),
        "Parameters": cells.count(best.parameters),
        "Latency": Cell(
            f"{best.latency_ms:.2f} ms", {"(ms)": best.latency_ms, "device": best.device}
        ),
        "Training images": cells.count(best.training_images),
        "Candidates": cells.count(len(winner.summary.candidates)),
    }


def _notes(comparison: Comparison) -> Iterator[str]:
    winners = comparison.ranked
    means = "F1 is the mean over classes."
    if winners[0].summary.data.multilabel:
        means = "Each score is the mean over classes of a yes-or-no question."
    yield f"Ranges are 95% confidence intervals. {means}"
    if names := [winner.name for winner in winners if winner.test.grouped]:
        yield (
            f"Those of {cells.joined(names)} allow for the groups. A mean over classes has none "
            "if a class is in just one group."
        )
    if len(winners) > 1:
        order = "in order of validation score" if comparison.ranking.ranked else "not ranked"
        yield f"The rows are {order}."
    if comparison.uneven:
        yield "Some sweeps left test images out, so only the paired tests compare like with like."
    devices = {winner.best.device for winner in winners}
    where = cells.joined([f"{winner.best.device} for {winner.name}" for winner in winners])
    yield (
        "Training time is the final model's, and latency is for one image, on "
        f"{devices.pop() if len(devices) == 1 else where}."
    )
    if any(winner.summary.origin == "frozen" for winner in winners):
        yield "With frozen features, training time is the classifier's, without extracting them."
    if any(winner.best.shared_device for winner in winners):
        yield "† Other trials shared the device, so training alone may be faster."


def _paired_tests(comparison: Comparison, pairs: list[Pair]) -> Table:
    metric = comparison.metric
    records: list[dict[str, Entry]] = [
        {
            "Ahead": pair.ahead.name,
            "Behind": pair.behind.name,
            f"Gap in {cells.metric_name(metric)}": cells.score(metric, pair.gap),
            "p": cells.p_value(pair.p),
            "Adjusted p": cells.p_value(pair.adjusted_p),
            "Verdict": "different" if pair.differs else "tied",
        }
        for pair in pairs
    ]
    grouped_if_any = max(comparison.ranked, key=lambda winner: winner.test.grouped)
    note = (
        f"Two-sided {grouped_if_any.estimate(metric).test_name}, with Holm's correction for "
        f"{plural(len(pairs), 'comparison')}. It compares these trained models; another training "
        "seed would give other ones. Tied does not mean proven equal."
    )
    shared = plural(len(comparison.shared_ids), "test image")
    caption = f"{comparison.name}: paired tests on the {shared} that all scored"
    return Table.of(f"paired-tests-{comparison.name}", caption, records, [note])
