"""The winners side by side: one table and one verdict per test set."""

from collections.abc import Iterator
from functools import partial

from orchestrator.report import cells
from orchestrator.report.document import Block, Cell, Entry, Figure, Section, Table, Text
from orchestrator.report.figures.search import score_against_size
from orchestrator.report.results import Contest, Results, Winner
from orchestrator.report.sections import published
from orchestrator.report.verdict import Pair, compare_pairs, contest_verdict
from orchestrator.wording import duration, plural


def section(results: Results) -> Section:
    parts = [Section(contest.name, list(_blocks(contest))) for contest in results.contests]
    apart = Text("Each test set has its own table: scores on different images do not compare.")
    return Section("Comparison", [apart] if len(parts) > 1 else [], parts)


def _blocks(contest: Contest) -> Iterator[Block]:
    pairs, ranked = compare_pairs(contest), contest.ranked
    yield Text(contest_verdict(contest, pairs), "verdict", main=True)
    yield Table.of(
        f"comparison-{contest.name}",
        f"{contest.name}: scores on {_test_images(contest)}",
        [_record(winner, contest) | published.columns(winner) for winner in ranked],
        [*_notes(contest), *published.notes(ranked)],
        main=True,
    )
    if pairs:
        yield _paired_tests(contest, pairs)
    yield from _size(contest)


def _test_images(contest: Contest) -> str:
    most = plural(max(len(winner.test) for winner in contest.entrants), "test image")
    return f"up to {most}" if contest.uneven else most


def _size(contest: Contest) -> Iterator[Figure]:
    """A Pareto front is there to choose from, so it is drawn from validation scores."""
    ranked = contest.choice.ranked
    if len(set(sizes := [winner.best.parameters for winner in ranked])) > 1:
        scores, names = [each.best.mean for each in ranked], [each.name for each in ranked]
        yield Figure(
            f"size-{contest.name}",
            "Validation score against size. The line is the Pareto front: nothing smaller scores "
            "better.",
            partial(score_against_size, ranked[0].summary.metric, sizes, scores, names=names),
        )


def _record(winner: Winner, contest: Contest) -> dict[str, Entry]:
    best, scores = winner.best, winner.best.test or {}
    record: dict[str, Entry] = {"Sweep": winner.name, "Model": winner.model}
    record["Weights"] = winner.weights
    for metric in dict.fromkeys((contest.metric, "accuracy", "f1", "top5")):
        if metric in scores:
            interval = winner.estimate(metric).interval
            record[cells.metric_title(metric)] = cells.score(metric, scores[metric], interval)
    return record | {
        "Error rate": cells.share(1 - scores["accuracy"]),
        "Test images": cells.count(len(winner.test)) if contest.uneven else None,
        "Training time": Cell(
            duration(best.training_seconds) + "†" * best.shared_device,
            {"(s)": best.training_seconds, "on a shared device": best.shared_device},
        ),
        "Parameters": cells.count(best.parameters),
        "Latency": Cell(
            f"{best.latency_ms:.2f} ms", {"(ms)": best.latency_ms, "device": best.device}
        ),
        "Training images": cells.count(best.training_images),
        "Candidates": cells.count(len(winner.summary.candidates)),
    }


def _notes(contest: Contest) -> Iterator[str]:
    winners = contest.ranked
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
        order = "in order of validation score" if contest.choice.ranked else "not ranked"
        yield f"The rows are {order}."
    if contest.uneven:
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


def _paired_tests(contest: Contest, pairs: list[Pair]) -> Table:
    metric = contest.metric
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
    most_cautious = max(contest.ranked, key=lambda winner: winner.test.grouped)
    note = (
        f"Two-sided {most_cautious.estimate(metric).test_name}, with Holm's correction for "
        f"{plural(len(pairs), 'comparison')}. It compares these trained models; another training "
        "seed would give other ones. Tied does not mean proven equal."
    )
    shared = plural(len(contest.shared_ids), "test image")
    caption = f"{contest.name}: paired tests on the {shared} that all scored"
    return Table.of(f"paired-tests-{contest.name}", caption, records, [note])
