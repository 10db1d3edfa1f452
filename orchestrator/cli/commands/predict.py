from dataclasses import asdict
from pathlib import Path

import click

from orchestrator.cli.options import json_option


@click.command("predict")
@click.argument("name")
@click.argument("images", nargs=-1, required=True)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.csv",
    help="Write a row for each image, with every class's probability.",
)
@click.option("--images", "folder", metavar="DIR", help="Where a CSV file's images are.")
@click.option("--submission", is_flag=True, help="Write just the given CSV file's own columns.")
@click.option(
    "--positive", metavar="CLASS", help="In a submission, answer with this class's probability."
)
@json_option
def command(
    name: str,
    images: tuple[str, ...],
    out: Path | None,
    folder: str | None,
    submission: bool,
    positive: str | None,
    as_json: bool,
) -> None:
    """Label image files, folders of them, or those that a CSV file lists, with a sweep's winner."""
    from orchestrator import api
    from orchestrator.cli import terminal

    answers = api.predict(
        name, *images, folder=folder, out=out, submission=submission, positive=positive
    )
    if as_json:
        terminal.show_json([asdict(each) for each in answers.predictions])
    for each in () if as_json or out else answers.predictions:
        label = each.label if isinstance(each.label, str) else "; ".join(each.label) or "(none)"
        click.echo(f"{click.format_filename(each.image)}\t{label}\t{each.confidence:.1%}")
    if out is not None:
        click.echo(f"Wrote {click.format_filename(out)}.", err=True)
