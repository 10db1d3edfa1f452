from pathlib import Path
from typing import Any

import click


@click.command("report")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="report",
    show_default=True,
    metavar="DIR",
    help="The folder to write to. An earlier report in it is replaced; other files stay.",
)
@click.option(
    "--max-leakage",
    type=float,
    metavar="0.01",
    help="Find the confidence threshold above which at most this share of answers is wrong.",
)
@click.option(
    "--reference",
    metavar="NAME",
    help="Tabulate differences from this sweep or variant. Default: a variant called `reference`.",
)
@click.option("--all-figures", is_flag=True, help="Draw every sweep's figures, however many.")
def command(names: tuple[str, ...], **options: Any) -> None:
    """Write tables, figures and a verdict on these sweeps or studies, or on all of yours."""
    from orchestrator import api
    from orchestrator.cli.verdict import show_verdict

    report = api.report(*names, **options)
    show_verdict(report.document)
    click.echo(f"Wrote {report.page}, with report.md, tables and figures beside it.", err=True)
