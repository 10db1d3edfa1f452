"""One sweep's search: what won, and what mattered."""

import math
from collections.abc import Iterator
from functools import partial

from orchestrator.report import cells
from orchestrator.report.document import (
    Attachment,
    Block,
    Entry,
    Figure,
    Section,
    Table,
    Text,
)
from orchestrator.report.figures import search as figures
from orchestrator.report.results import ReportedSweep, Results, Winner
from orchestrator.report.sections import early_stopping
from orchestrator.report.stats.inference import ALPHA, across_folds_p
from orchestrator.report.stats.search import MIN_FOR_IMPORTANCE, edge_of, importances
from orchestrator.study.space import Dimension, Range
from orchestrator.wording import AHEAD_BUT_PRUNED, plural, score_text, value_text
from trainables.metrics import merit

_MIN_FOR_PARETO_FRONT = 5


def section(sweep: ReportedSweep, results: Results) -> Section:
    blocks = list(_winning(sweep, results.few)) if isinstance(sweep, Winner) else []
    if sweep.summary.candidates:
        blocks += [candidates_table(sweep), *early_stopping.blocks(sweep)]
    if len(sweep.scored) > 1:
        blocks += [*_parameters(sweep), _progress(sweep), *_size(sweep)]
    return Section("Search", blocks)


def _winning(winner: Winner, main: bool) -> Iterator[Block]:
    params, dimensions = winner.best.params, winner.summary.study.space.dimensions
    verdict = f"{winner.name}: {_runner_up_verdict(winner)}"
    yield Text(verdict, "verdict", main=main and len(winner.scored) > 1)
    edges = {key: edge_of(dimensions[key], value) for key, value in params.items()}
    records: list[dict[str, Entry]] = [
        {
            "Parameter": key,
            "Winning value": cells.value(value),
            "Searched": _span(dimensions[key]),
            "Edge": edges[key],
        }
        for key, value in params.items()
    ]
    if records:
        yield Table.of(f"{winner.name}-winning-values", "The winning values", records)
    ends = [f"{key} ({edge} end)" for key, edge in edges.items() if edge]
    if ends and not winner.summary.study.is_portfolio:  # which aims at its largest size
        text = (
            f"{winner.name}: the winner is at the edge of the searched range for "
            f"{cells.joined(ends)}. A wider range, where there is one, may hold a better value; "
            "running the study again with it continues this sweep."
        )
        yield Text(text, "warning", main=main)
    caption = "The study file that retrains the winner:"
    if not winner.summary.study.is_ensemble:
        yield Attachment(f"{winner.name}-winner", caption, winner.source.winning_study)


def _runner_up_verdict(winner: Winner) -> str:
    """Whether the winner is separable from its sweep's runner-up."""
    summary, best = winner.summary, winner.best
    others = [each for each in summary.ranked() if each.number != best.number and each.rung_scores]
    if not others:
        return "No other candidate has a score, so there is no runner-up to compare with."
    runner_up, folds = others[0], summary.study.data.folds
    both = f"the winner (#{best.number}) is separable from the runner-up (#{runner_up.number})"
    if folds == 1:
        return f"One split cannot show whether {both}; that takes several folds."
    if len(best.folds) < 2:
        return f"It is untested whether {both}, as there was time for only one fold."
    if (shared := min(len(runner_up.folds), len(best.folds))) < 2:
        return f"It is untested whether {both}, which stopped before finishing two folds."
    own, other = best.folds[:shared], runner_up.folds[:shared]
    validation = winner.validation
    images = validation.only(winner.source.evidence.fold_ids[validation.rows] < shared)
    p = across_folds_p(own, other, folds, images.sample(summary.metric))
    means = [score_text(summary.metric, sum(each) / shared) for each in (own, other)]
    counted = plural(len(images), "image")
    why = f"{cells.p_text(p)}, allowing for overlapping training sets and {counted}"
    separable = "separable" if p < ALPHA else "not separable"
    return (
        f"The winner (#{best.number}) is {separable} from the runner-up (#{runner_up.number}): "
        f"{cells.metric_name(summary.metric)} {means[0]} against {means[1]} on the "
        f"{shared} folds that both finished ({why})."
    )


def _span(dimension: Dimension) -> str:
    if not isinstance(dimension, Range):
        return ", ".join(map(value_text, dimension.choices))
    scale = ", log scale" if dimension.log else ""
    return f"{value_text(dimension.low)} to {value_text(dimension.high)}{scale}"


def candidates_table(sweep: ReportedSweep) -> Table:
    summary, keys = sweep.summary, sweep.summary.study.space.dimensions
    ranked = summary.ranked()
    records: list[dict[str, Entry]] = [
        {
            "Candidate": cells.count(each.number),
            "State": each.state,
            "Reached": cells.budget(summary, len(scores) - 1) if scores else None,
            cells.metric_title(summary.metric): cells.score(
                summary.metric, (scores or [math.nan])[-1]
            ),
            "Gap to the first": None if gap is None else cells.gap(summary.metric, gap),
            "Parameters": None if each.parameters is None else cells.count(each.parameters),
            **{key: cells.value(each.params[key]) if key in each.params else None for key in keys},
        }
        for each in ranked
        for scores, gap in [(each.rung_scores, each.gap_to(ranked[0]))]
    ]
    note = (
        "Validation scores, which compare only between candidates that reached the same budget. "
        "The gap is to the first row's score at that budget, on the same folds."
    )
    notes = [note, AHEAD_BUT_PRUNED] if summary.pruned_though_ahead(ranked) else [note]
    return Table.of(f"{sweep.name}-candidates", "The candidates", records, notes)


def _parameters(sweep: ReportedSweep) -> Iterator[Block]:
    summary, scored = sweep.summary, sweep.scored
    budget = cells.budget(summary, 0)
    diverged = [each for each in summary.candidates if each.state == "diverged"]
    keys = [(len(each.rung_scores), merit(summary.metric, each.rung_scores[-1])) for each in scored]
    places = {key: place for place, key in enumerate(sorted(keys))}
    merits: list[float] = [places[key] for key in keys]
    tried = [each.params for each in (*scored, *diverged)]
    shares = importances(tried, merits + [-math.inf] * len(diverged))
    if not shares:
        yield Text(
            f"Parameter importance needs two varied parameters, and {MIN_FOR_IMPORTANCE} "
            "candidates with differing scores."
        )
    yield Figure(
        f"{sweep.name}-parameters",
        f"Validation score against each parameter, after {budget}. A star marks the winner.",
        partial(figures.score_against_parameters, summary, scored),
    )
    if shares:
        yield Figure(
            f"{sweep.name}-importance",
            "Parameter importance for the ranking of the candidates: a rough guide, from "
            f"{plural(len(tried), 'candidate')}.",
            partial(figures.importance, shares),
        )


def _progress(sweep: ReportedSweep) -> Figure:
    caption = "The best validation score over time, at each budget."
    draw = partial(figures.progress, sweep.summary, sweep.scored)
    return Figure(f"{sweep.name}-progress", caption, draw)


def _size(sweep: ReportedSweep) -> Iterator[Block]:
    """Score against size, at the last rung that enough candidates of different sizes reached."""
    summary = sweep.summary
    for rung in reversed(range(len(summary.rungs))):
        reached = sweep.ranked_at(rung)
        sizes = [each.parameters or 0 for each in reached]
        if len(set(sizes)) > 1 and (len(reached) >= _MIN_FOR_PARETO_FRONT or rung == 0):
            scores = [each.rung_scores[rung] for each in reached]
            index_of = {each.number: i for i, each in enumerate(reached)}
            star = index_of.get(summary.best.number) if summary.best else None
            budget = cells.budget(summary, rung)
            yield Figure(
                f"{sweep.name}-size",
                f"Validation score against size after {budget}. {figures.front_caption('smaller')}",
                partial(figures.score_against_size, summary.metric, sizes, scores, star),
            )
            return
