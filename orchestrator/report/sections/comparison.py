"""The winners side by side: one table and one verdict per test set."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

from orchestrator.report import cells
from orchestrator.report.document import Block, Cell, Entry, Figure, Section, Table, Text
from orchestrator.report.figures import search as figures
from orchestrator.report.results import Comparison, Results, Winner
from orchestrator.report.sections import published
from orchestrator.report.stats.inference import ALPHA, holm
from orchestrator.report.stats.seeds import difference
from orchestrator.wording import duration, plural
from trainables.metrics import merit

_CLASSES_FOR_TOP5 = 20  # with fewer, five guesses are nearly always enough
_PAIRS_SHOWN = 10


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
    score = cells.metric_title(comparison.metric)
    cited = [title for winner in ranked for title in published.columns(winner)]
    yield Table.of(
        f"comparison-{comparison.name}",
        f"{comparison.name}: scores on {_test_images(comparison)}",
        [_record(winner, comparison) | published.columns(winner) for winner in ranked],
        [*_notes(comparison), *published.notes(ranked)],
        brief=["Sweep", score, *cited, "Parameters", "Latency", "Input size", "Model"],
    )
    yield from _costs(comparison)
    if pairs:
        yield _paired_tests(comparison, pairs)


def _compare_pairs(comparison: Comparison) -> list[Pair]:
    """Test all pairs, so that Holm's correction covers whichever one a reader picks."""
    tested = [_compare(comparison, *pair) for pair in combinations(comparison.ranked, 2)]
    adjusted = holm([pair.p for pair in tested])
    return [pair._replace(adjusted_p=p) for pair, p in zip(tested, adjusted, strict=True)]


def _compare(comparison: Comparison, one: Winner, other: Winner) -> Pair:
    gap, _, p = difference(comparison.paired[one], comparison.paired[other])
    lead = merit(comparison.metric, gap)
    return Pair(other, one, -lead, p, p) if lead < 0 else Pair(one, other, abs(lead), p, p)


def _verdict(comparison: Comparison, pairs: list[Pair]) -> str:
    """Which sweep the validation scores recommend, and how it does on the test images."""
    first, *others = comparison.ranked
    result = f"{first.name} {_test_result(first, comparison.metric)}."
    if not others:
        return f"{result} No other sweep here was tested on these images."
    found = [result, *_against_others(first, pairs)]
    found = found if comparison.ranking.ranked else [_differences(pairs)]
    return " ".join([comparison.ranking.sentence, *found, seeds_note(comparison.ranked)]).strip()


def seeds_note(winners: Sequence[Winner]) -> str:
    """What a verdict on these winners makes of the noise from training seeds."""
    once = [each.name for each in winners if len(each.test_by_seed) == 1 and not each.seedless]
    if all(len(each.test_by_seed) == 1 for each in winners):
        advice = "Other training seeds might change it."
        if any(each.summary.study.has_epochs and not each.best.shortened for each in winners):
            advice += " To allow for that, run with --repeats 3."
        return f"This verdict is about these trained models. {advice}" if once else ""
    but = f", though {cells.joined(once)} had only one seed" if once else ""
    two = any(len(each.test_by_seed) == 2 for each in winners)
    advice = " Two seeds say so little about their spread that most gaps are tied." * two
    return f"This verdict allows for training seeds as well as test images{but}.{advice}"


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
        seeds = " and seeds" * any(len(each.test_by_seed) > 1 for each in (chosen, *tied))
        yield f"It is statistically tied with {names}: these images{seeds} cannot tell them apart."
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
    text = f"{cells.metric_name(metric)} {cells.estimate(estimate, interval=False)}"
    text += f" over {estimate.seeds} seeds" if estimate.seeds > 1 else ""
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


def _costs(comparison: Comparison) -> Iterator[Figure]:
    """Drawn from validation scores, because readers choose a model from the Pareto front."""
    if len(ranked := comparison.ranking.ranked) < 2:
        return
    metric, names, bests = (
        ranked[0].summary.metric,
        [w.name for w in ranked],
        [w.best for w in ranked],
    )
    if len(set(sizes := [each.parameters for each in bests])) > 1:
        yield Figure(
            f"size-{comparison.name}",
            f"Validation score against size. {figures.front_caption('smaller')}",
            partial(
                figures.score_against_size, metric, sizes, [e.mean for e in bests], names=names
            ),
        )
    if len({each.device for each in bests}) == 1:
        yield Figure(
            f"latency-{comparison.name}",
            f"Validation score against latency. {figures.front_caption('faster')}",
            partial(figures.score_against_latency, metric, bests, names),
        )


def _record(winner: Winner, comparison: Comparison) -> dict[str, Entry]:
    best, scores = winner.best, winner.best.test or {}
    record: dict[str, Entry] = {"Sweep": winner.name, "Model": winner.model}
    record["Weights"] = winner.weights
    record["Input size"] = " + ".join(f"{h}×{w}" for h, w in best.input_sizes) or None
    top5 = len(winner.summary.classes) >= _CLASSES_FOR_TOP5 or "top5" in winner.published
    for metric in dict.fromkeys((comparison.metric, "accuracy", "f1", *["top5"] * top5)):
        if metric in scores:
            record[cells.metric_title(metric)] = cells.estimate(winner.estimate(metric))
    repeated = any(len(each.test_by_seed) > 1 for each in comparison.winners)
    return record | {
        "Error rate": cells.share(1 - winner.estimate("accuracy").value),
        "Seeds": cells.count(len(winner.test_by_seed)) if repeated else None,
        "Test images": cells.count(len(winner.test)) if comparison.uneven else None,
        "Training time": Cell(
            duration(best.training_seconds) + ("†" if best.shared_device else ""),
            {"(s)": best.training_seconds, "on a shared device": best.shared_device},
        ),
        "Parameters": cells.count(best.parameters),
        "Latency": cells.latency(best),
        "Training images": cells.count(best.training_images),
        "Candidates": cells.count(len(winner.summary.candidates)),
    }


def _notes(comparison: Comparison) -> Iterator[str]:
    winners = comparison.ranked
    means = "F1 is the mean over classes."
    if winners[0].summary.data.multilabel:
        means = "Each score is the mean over classes of a yes-or-no question."
    yield f"A score's range is its 95% confidence interval. {means}"
    if any(len(winner.test_by_seed) > 1 for winner in winners):
        yield "With several seeds, a score is their mean ± their standard deviation."
    if names := [winner.name for winner in winners if winner.test.grouped]:
        yield (
            f"The intervals of {cells.joined(names)} allow for the groups. A mean over classes "
            "has none if a class is in just one group."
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
    if any(winner.best.latency_range_ms for winner in winners):
        yield (
            "Latency is the lower quartile of the timed calls. Its range runs from the fastest "
            "to the upper quartile."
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
    scores = comparison.paired.values()
    test = max(scores, key=lambda each: each.predictions.grouped).test_name
    if any(each.seeds > 1 for each in scores):
        test = (
            "test that adds the noise from seeds to that from test images. A model with one seed "
            f"is taken to vary as much as the other, and two such models get the {test}"
        )
    note = (
        f"Two-sided {test}. The verdict has Holm's correction for "
        f"{plural(len(pairs), 'comparison')}. Tied does not mean proven equal."
    )
    shared = plural(len(comparison.shared_ids), "test image")
    caption = f"{comparison.name}: paired tests on the {shared} that all scored"
    return Table.of(f"paired-tests-{comparison.name}", caption, records, [note], shown=_PAIRS_SHOWN)
