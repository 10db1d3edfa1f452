import sys

import click

from orchestrator.cli.options import json_option


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Measure what will train here, on which device and how fast."""
    from orchestrator import api
    from orchestrator.cli import terminal

    diagnosis = api.doctor(lambda text: click.echo(text, err=True))
    if as_json:
        terminal.show_json(diagnosis.as_json())
    else:
        terminal.show(str(diagnosis))
    sys.exit(1 if diagnosis.problems else 0)
