"""A sweep's leaderboard and result."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from orchestrator.cli import terminal
from orchestrator.scores.baseline import baseline_warning
from orchestrator.scores.recommendation import recommend
from orchestrator.state.summary import About, CandidateSummary, Summary
from orchestrator.wording import (
    AHEAD_BUT_PRUNED,
    diverged_seeds_text,
    duration,
    gap_text,
    latency_text,
    params_text,
    plural,
    score_text,
    shortened_text,
    spread_text,
    value_text,
)

ROWS = 10
_STYLES = {"complete": "green", "pruned": "dim", "diverged": "yellow", "failed": "red"}


def leaderboard(
    about: About, candidates: Sequence[CandidateSummary], activity: Mapping[int, str] = {}
) -> Table:
    """The leader comes first. Only those that have trained as much show a score beside it.

    Scores on fewer epochs or on easier folds do not compare, so the others show their gap to it.
    """
    keys = list(about.study.space.dimensions)
    rows: list[list[str | Text]] = []
    for candidate in candidates:
        scores = candidate.rung_scores
        rung = about.rungs[len(scores) - 1]
        state = activity.get(candidate.number, candidate.state)
        level = scores and len(scores) == len(candidates[0].rung_scores)
        gap = candidate.gap_to(candidates[0])
        rows.append(
            [
                str(candidate.number),
                score_text(about.metric, scores[-1]) if level else "",
                f"{rung.epochs}×{rung.folds}" if scores else "",
                "" if gap is None else gap_text(about.metric, gap),
                *(value_text(candidate.params.get(key, "")) for key in keys),
                Text(state, _STYLES.get(state, "cyan")),
            ]
        )
    names = [key.partition(".")[2] for key in keys]
    versus = f"vs #{candidates[0].number}" if candidates else ""
    return terminal.table(["#", about.metric, "ep×folds", versus, *names, "state"], rows)


def describe(summary: Summary, rows: int | None = ROWS) -> list[RenderableType]:
    if summary.study.is_ensemble and summary.best:
        title = Text(f"{summary.name}: {summary.model_name(None)}", "bold")
        return [title, *_winner(summary)[1:], ""]
    states = Counter(candidate.state for candidate in summary.candidates)
    tally = ", ".join(f"{count} {state}" for state, count in states.most_common())
    epochs = sum(candidate.epochs for candidate in summary.candidates)
    full = summary.rungs[-1].cost * len(summary.candidates)
    shown = summary.ranked()[:rows]
    parts: list[RenderableType] = [
        Text(f"{summary.name}: {summary.state} after {duration(summary.seconds)}", "bold"),
        f"{plural(len(summary.candidates), 'candidate')} ({tally or 'none yet'}), "
        f"trained for {epochs:,} of {full:,} possible epochs",
        "",
        leaderboard(summary, shown),
        *([Text(AHEAD_BUT_PRUNED, "dim")] if summary.pruned_though_ahead(shown) else []),
        "",
    ]
    reasons = Counter(candidate.reason for candidate in summary.candidates if candidate.reason)
    parts += [f"{plural(n, 'candidate')} stopped: {why[:300]}" for why, n in reasons.most_common(3)]
    return [*parts, *_winner(summary), ""]


def _winner(summary: Summary) -> list[RenderableType]:
    if (best := summary.best) is None:
        return []
    metric, folds = summary.metric, len(best.folds)
    values = f": {params_text(best.params)}" if best.params else ""
    spread = f" ± {score_text(metric, best.std)} over {folds} folds" if folds > 1 else ""
    lines: list[RenderableType] = [
        Text(f"Winner #{best.number}{values}", "bold green"),
        f"  validation {metric} {score_text(metric, best.mean)}{spread} (this chose the winner)",
    ]
    if best.test is not None:
        names = [name for name in dict.fromkeys((metric, "accuracy", "f1")) if name in best.test]
        scores = ", ".join(f"{name} {score_text(name, best.test[name])}" for name in names)
        lines.append(f"  test {scores} on {summary.scored_images:,} images")
    if len(seeds := best.test_by_seed(metric)) > 1:
        lines.append(f"  test {metric} {spread_text(metric, seeds)} over {len(seeds)} seeds")
    if warning := diverged_seeds_text(best.diverged_seeds):
        lines.append(Text(f"  It {warning}", "yellow"))
    if best.shortened:
        lines.append(Text(f"  It {shortened_text(best.shortened)}", "yellow"))
    if best.baseline and not best.baseline.beaten:
        lines.append(Text(f"  It {baseline_warning(summary, best.baseline)}", "yellow"))
    return lines


def _comparison(ranked: Sequence[Summary]) -> Table:
    metric, rows = ranked[0].metric, []
    for summary, best in ((each, each.best) for each in ranked if each.best):
        test = (best.test or {}).get(metric)
        rows.append(
            [
                summary.name,
                score_text(metric, best.mean),
                str(len(best.folds)),
                "" if test is None else score_text(metric, test),
                f"{best.parameters:,}",
                latency_text(best.latency_ms),
            ]
        )
    return terminal.table(["sweep", "validation", "folds", "test", "parameters", "latency"], rows)


def show_sweeps(
    sweeps: Sequence[Summary],
    as_json: bool,
    unavailable: Mapping[str, str] = {},
    rows: int | None = ROWS,
) -> None:
    recommendation = recommend(sweeps)
    if not as_json:
        terminal.show(*(part for summary in sweeps for part in describe(summary, rows)))
        if len(sweeps) > 1:
            if recommendation.ranked:
                terminal.show(_comparison(recommendation.ranked), "")
            terminal.show(Text(recommendation.sentence(), "bold"), "")
        return
    skipped: list[dict[str, object]] = [
        {"name": name, "state": "unavailable", "error": why, "candidates": [], "best": None}
        for name, why in unavailable.items()
    ]
    described = [each.model_dump(mode="json") for each in sweeps]
    # "sweeps" comes first: that is how `submit` finds this line in a job's log.
    terminal.show_json({"sweeps": described + skipped, "recommended": recommendation.name})
