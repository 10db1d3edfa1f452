import sys
from contextlib import closing
from typing import Any

import click

from orchestrator.cli.options import json_option, request_options


@click.command("run")
@request_options
@click.option("--address", help="Join this Ray cluster; `auto` on its head.")
@click.option("--dry-run", is_flag=True, help="Check everything and forecast, but train nothing.")
@json_option
def command(
    studies: tuple[str, ...],
    assignments: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Search shipped studies or study files.

    Run it again to resume; raise --candidates or --time to extend.
    """
    from orchestrator import api
    from orchestrator.cli import terminal
    from orchestrator.cli.leaderboard import show_sweeps
    from orchestrator.cli.live import make_observer
    from orchestrator.study.merging import parse_overrides
    from orchestrator.study.schema import study_of

    options["overrides"] = parse_overrides(assignments)
    if dry_run:
        with closing(make_observer()) as observer:
            forecast = api.forecast(*studies, observer=observer, **options)
        if as_json:
            terminal.show_json(forecast.as_json())
        else:
            terminal.show(str(forecast))
        sys.exit(1 if forecast.unavailable else 0)
    try:
        with closing(make_observer()) as observer:
            results = api.run(*studies, observer=observer, **options)
    except KeyboardInterrupt:
        click.echo(f"Interrupted. To resume: {terminal.command_line(*sys.argv[1:])}", err=True)
        raise

    show_sweeps(results.sweeps, as_json, results.unavailable)
    problems = {each.name: each.error for each in results.sweeps if each.error}
    for name, problem in (problems | results.unavailable | results.failed_repeats).items():
        click.echo(f"Error: {name}: {problem}", err=True)
    if winners := [each.name for each in results.sweeps if each.best]:
        reported = dict.fromkeys(map(study_of, winners))
        click.echo(
            f"Next: {terminal.command_line('report', *reported)}\n"
            f"      {terminal.command_line('predict', results.recommended or 'NAME', 'IMAGE')}\n"
            "      sweep ui",
            err=True,
        )
    sys.exit(0 if results.succeeded else 1)
