"""The leaderboard and the figures on a sweep's run, made by the report's own code."""

from functools import partial
from pathlib import Path

from orchestrator.report.document import Figure
from orchestrator.report.figures import search as search_figures
from orchestrator.report.figures.canvas import render_png
from orchestrator.report.formats import csv
from orchestrator.report.results import ReportedSweep, Winner
from orchestrator.report.sections import classes, pictures, search, training
from orchestrator.state.summary import Summary
from orchestrator.tracking.stored import SweepFiles


def search_files(summary: Summary) -> dict[str, bytes]:
    """By their paths among the run's artifacts."""
    sweep = ReportedSweep(summary.name, SweepFiles(summary, Path()))
    files = {}
    if summary.candidates:
        files["leaderboard.csv"] = csv.table(search.candidates_table(sweep)).encode()
    if len(sweep.scored) > 1:
        for name, draw in (
            ("search-progress", search_figures.progress),
            ("score-against-parameters", search_figures.score_against_parameters),
        ):
            files[f"figures/{name}.png"] = render_png(partial(draw, summary, sweep.scored))
    return files


def winner_files(summary: Summary, folder: Path, with_images: bool) -> dict[str, bytes]:
    """Only `with_images` does a figure show any of the user's images."""
    assert summary.best is not None
    source = SweepFiles(summary, folder)
    # Numbered, because a former winner's figures cannot be removed.
    winner = Winner(f"winner-{summary.best.number}", source, summary.best)
    blocks = [*classes.confusion(winner), *training.curves_figure(winner)]
    if with_images and source.pictures is not None:
        blocks += pictures.prediction_grids(winner, source.pictures)
    figures = [b for b in blocks if isinstance(b, Figure) and not b.name.endswith("-examples")]
    return {f"figures/{figure.name}.png": render_png(figure.draw) for figure in figures}
