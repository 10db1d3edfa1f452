import sys
from contextlib import closing
from typing import Any

import click

from orchestrator.cli.options import json_option


@click.command("init")
@click.argument("path")
@click.option("--name", help="Name the study, instead of after PATH.")
@click.option(
    "--label",
    multiple=True,
    metavar="COLUMN",
    help="The column of labels. Repeat it for a column of 1 and 0 per class.",
)
@click.option("--group", metavar="COLUMN", help="The column of patients or other groups.")
@click.option("--label-pattern", metavar="REGEX", help="Finds the label in a file's name.")
@click.option("--group-pattern", metavar="REGEX", help="Finds the group in a file's name.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any other key for reading, such as data.encoding=cp1252.",
)
@json_option
def command(path: str, assignments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Inspect your images and write a study for them here.

    PATH is the data's folder as it comes, a label file or an .npz file.
    """
    from orchestrator import api
    from orchestrator.cli import terminal
    from orchestrator.cli.live import make_observer
    from orchestrator.study.merging import parse_overrides
    from trainables.errors import InputError

    overrides = parse_overrides(assignments)
    for key in ("label_pattern", "group_pattern"):
        if (pattern := options.pop(key)) is not None:
            overrides[f"data.{key}"] = pattern
    try:
        with closing(make_observer()) as observer:
            file, findings = api.init(path, observer.decoding, overrides=overrides, **options)
    except InputError as error:
        hint = "\n`sweep init` takes such a key as --set data.KEY=VALUE."
        raise InputError(f"{error}{hint if ' data.' in str(error) else ''}") from None
    if as_json:
        terminal.show_json({"study": str(file), **findings.facts()})
        for problem in findings.problems:
            click.echo(f"Problem: {problem}", err=True)
    else:
        study = f"./{file.name}" if file.name.startswith("-") else file.name
        first = "Mend the problems above, then" if findings.problems else "Next"
        next_step = terminal.command_line("run", study, "--time", "20m")
        terminal.show(str(findings), "", f"Wrote {file.name}. {first}: {next_step}")
    if findings.problems:
        sys.exit(InputError.exit_status)
