import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.options import json_option, request_options


@click.command("submit")
@request_options
@click.option("--address", required=True, metavar="URL", help="The cluster's Ray dashboard.")
@click.option("--no-wait", is_flag=True, help="Return once the cluster has taken the job.")
@json_option
def command(
    studies: tuple[str, ...],
    assignments: tuple[str, ...],
    address: str,
    no_wait: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run studies on a cluster, as a Ray job that outlives this command.

    Study and model files travel with it; images must be on the head. Submit again to resume.
    """
    from orchestrator import api
    from orchestrator.cli import terminal
    from orchestrator.cli.packing import pack
    from orchestrator.cli.remote import Transcript, hosted_command
    from orchestrator.execution.submitting import Head
    from orchestrator.study.merging import parse_overrides

    options["overrides"] = parse_overrides(assignments)
    api.make_request(*studies, **options)  # refuses a bad --time without asking the cluster
    with tempfile.TemporaryDirectory(prefix="sweep-") as folder:
        pack(Path(folder), studies, options)
        head = Head(address)
        job = head.start(hosted_command(), Path(folder))

    name = options["name"] or Path(studies[0]).name.removesuffix(".yaml").removesuffix(".yml")
    watch, end = (terminal.command_line(w, name, "--address", address) for w in ("show", "stop"))
    hint = f"It goes on without this command.\n  Watch: {watch}\n  End:   {end}"
    click.echo(f"Submitted the job {job}. {hint}", err=True)
    if no_wait:
        if as_json:
            terminal.show_json({"job": job})
        else:
            click.echo(job)
        return
    transcript = Transcript(echo=True)
    try:
        status = head.follow(job, transcript.take)
    except KeyboardInterrupt:
        click.echo(f"No longer following the job. {hint}", err=True)
        raise
    transcript.show(as_json)
    for sweep in transcript.result["sweeps"] if transcript.result else ():
        if sweep["error"]:
            click.echo(f"Error: {sweep['name']}: {sweep['error']}", err=True)
    sys.exit(status if status in (0, 2, 130, 143) else 1)
