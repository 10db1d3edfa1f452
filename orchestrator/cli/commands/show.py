import click

from orchestrator.cli.options import json_option

_ROWS = 30


@click.command("show")
@click.argument("name")
@click.option("--address", metavar="URL", help="The cluster that it was submitted to.")
@json_option
def command(name: str, address: str | None, as_json: bool) -> None:
    """Print a sweep's leaderboard and state, also while it runs."""
    if address is not None:
        from orchestrator.cli.remote import ask

        ask(address, "show", "--json", "--", name).show(as_json, _ROWS)
        return
    from orchestrator import api
    from orchestrator.cli.leaderboard import show_sweeps

    show_sweeps(api.show(name), as_json, rows=_ROWS)
