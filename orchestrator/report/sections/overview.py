"""Which sweeps the report covers, and what state they are in."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.report import cells
from orchestrator.report.document import Entry, Section, Table, Text
from orchestrator.report.results import ReportedSweep, Results, Winner
from orchestrator.scores.baseline import baseline_warning
from orchestrator.wording import diverged_seeds_text, plural, shortened_text

_ERROR_LENGTH = 300
_STATES = {
    "finished": "has finished",
    "running": "is unfinished (it was running when it last wrote to MLflow)",
    "interrupted": "is unfinished (it was interrupted)",
    "failed": "has failed",
}


def section(results: Results) -> Section:
    records = [_record(sweep) for sweep in results.sweeps]
    table = Table.of("sweeps", "The sweeps in this report", records)
    return Section("Sweeps", [table], folded=bool(results.winners))


def _record(sweep: ReportedSweep) -> dict[str, Entry]:
    summary = sweep.summary
    states = Counter(candidate.state for candidate in summary.candidates)
    return {
        "Sweep": sweep.name,
        "State": summary.state,
        "Data": summary.data.name,
        "Model": sweep.model,
        "Candidates": ", ".join(f"{n} {state}" for state, n in states.most_common()) or "none",
        "Running time": cells.seconds(summary.seconds),
        "Looks at the test set": cells.count(summary.best.looks if summary.best else 0),
        "Starts from": _inheritance(sweep),
    }


def _inheritance(sweep: ReportedSweep) -> str | None:
    if (inherited := sweep.summary.study.inherited) is None:
        return None
    values = "winning" if inherited.values == "winner" else "default"
    return f"the {values} values of {inherited.name}"


def warnings(results: Results) -> Iterator[Text]:
    """What a reader must know before any score."""
    for sweep in results.sweeps:
        if problem := _problem(sweep):
            yield Text(problem, "warning", main=True)
    for winner in results.winners:
        if winner.best.shortened:
            yield Text(
                f"{winner.name} {shortened_text(winner.best.shortened)}", "warning", main=True
            )
        if text := diverged_seeds_text(winner.best.diverged_seeds):
            yield Text(f"{winner.name} {text}", "warning", main=True)
        if not winner.baseline.beaten:
            text = f"{winner.name} {baseline_warning(winner.summary, winner.baseline)}"
            yield Text(text, "warning", main=True)
        if (looks := winner.best.looks) > 1:
            text = (
                f"{winner.name} has read its test set {looks} times, as extending it changed the "
                "winner. If an earlier test score guided that, the present one is optimistic."
            )
            yield Text(text, "warning", main=True)


def _problem(sweep: ReportedSweep) -> str | None:
    summary = sweep.summary
    if isinstance(sweep, Winner):
        if summary.state == "finished":
            return None
        outcome = "The winner shown is from its last finished run."
    elif summary.best is not None:
        outcome = "Its winner has not reached MLflow; run `sweep sync` where it was trained."
    else:
        outcome = "It has no winner, and is left out of the comparisons."
    error = f": {summary.error[:_ERROR_LENGTH].rstrip('.')}" if summary.error else ""
    return f"{sweep.name} {_STATES[summary.state]}{error}. {outcome}"


def introduction(sweep: ReportedSweep) -> Iterator[Text]:
    summary = sweep.summary
    if problem := _problem(sweep):
        yield Text(problem, "warning")
    if summary.study.description:
        yield Text(summary.study.description)
    if members := summary.study.members:
        parts = [f"{each.title} ({each.sweep} #{each.candidate})" for each in members]
        yield Text(f"A weighted sum of the logits of {cells.joined(parts)}.")
    if inherited := _inheritance(sweep):
        yield Text(f"The model and recipe start from {inherited}.")
    if environment := ", ".join(f"{name} {each}" for name, each in summary.environment.items()):
        yield Text(f"Run by {summary.owner} with {environment}.")
    reasons = Counter(candidate.reason for candidate in summary.candidates if candidate.reason)
    for reason, count in reasons.most_common(3):
        yield Text(f"{plural(count, 'candidate')} stopped: {reason[:_ERROR_LENGTH]}", "warning")
