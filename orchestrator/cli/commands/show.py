import click

from orchestrator.cli.options import json_option


@click.command("show")
@click.argument("name")
@json_option
def command(name: str, as_json: bool) -> None:
    """Print a sweep's leaderboard and state, also while it runs."""
    from orchestrator import api
    from orchestrator.cli.leaderboard import show_sweeps

    show_sweeps(api.show(name), as_json, rows=30)
