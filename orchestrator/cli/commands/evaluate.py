from contextlib import closing
from dataclasses import asdict

import click

from orchestrator.cli.options import json_option


@click.command("evaluate")
@click.argument("name")
@click.argument("path")
@click.option("--data", metavar="PATH", help="Where the sweep's own images are, if they moved.")
@json_option
def command(name: str, path: str, data: str | None, as_json: bool) -> None:
    """Score a sweep's winner on newly labelled images.

    PATH is laid out in any way that `sweep init` reads.
    """
    from orchestrator import api
    from orchestrator.cli import terminal
    from orchestrator.cli.live import make_observer
    from orchestrator.wording import plural, score_text

    with closing(make_observer()) as observer:
        result = api.evaluate(name, path, observer.decoding, data)
    if as_json:
        terminal.show_json(asdict(result))
        return
    rows = [(metric, score_text(metric, value)) for metric, value in result.scores.items()]
    terminal.show(
        f"{result.name} on {plural(result.images, 'image')}, {result.from_test_set:,} of them from "
        f"its own test set; {result.left_out:,} left out because the sweep trained on them, "
        "their copies or their groups",
        *result.notes,
        terminal.table(["Metric", "Score"], rows),
    )
