import time

import click

_PATIENCE_SECONDS = 30


@click.command("stop")
@click.argument("name")
@click.option("--address", metavar="URL", help="The cluster that it was submitted to.")
def command(name: str, address: str | None) -> None:
    """Interrupt the command that runs a sweep, as Ctrl-C would."""
    if address is not None:
        from orchestrator.cli.remote import ask

        click.echo("\n".join(ask(address, "stop", "--", name).lines))
        return
    from orchestrator.state.workspace import Workspace, writing_to
    from trainables.errors import SweepError

    running = [folder for folder in Workspace.default().find(name) if folder.alive]
    until = time.monotonic() + _PATIENCE_SECONDS
    while alive := [folder for folder in running if folder.alive]:
        if time.monotonic() > until:
            raise SweepError(f"'{name}' has been asked to stop, but is still running")
        for folder in alive:  # repeatedly, as a run that is just starting clears the request
            with writing_to(folder.path):
                folder.stop_request.touch()
        time.sleep(0.2)
    click.echo(f"Stopped {name}. Run it again to resume." if running else f"{name} is not running.")
