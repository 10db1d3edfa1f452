from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from orchestrator.state.workspace import SweepFolder
    from orchestrator.tracking.location import Location


@click.command("ui")
@click.argument("name", required=False)
@click.option("--port", type=click.IntRange(1, 65535), help="Default: the first free from 5000.")
def command(name: str | None, port: int | None) -> None:
    """Serve the MLflow UI to this machine, and print a link to each sweep, or to that one."""
    from orchestrator.state.workspace import Workspace
    from orchestrator.tracking.location import Location

    workspace = Workspace.default()
    location, folders = (
        Location.of(workspace),
        workspace.find(name) if name else workspace.folders(),
    )
    if location.uri.startswith("http"):
        click.echo("Your tracking server has the UI.", err=True)
        _print_links(str(location).rstrip("/"), location, folders)
        return
    from orchestrator.tracking import ui
    from orchestrator.tracking.sync import try_to_sync

    port = ui.free_port(port)
    click.echo("Starting MLflow's UI…", err=True)
    with ui.serving(location, port) as server:
        for folder in folders:
            try_to_sync(location, folder)
        server.wait_until_it_answers()
        _print_links(server.address, location, folders)
        click.echo("Ctrl-C stops it.", err=True)
        server.wait()


def _print_links(address: str, location: "Location", folders: list["SweepFolder"]) -> None:
    """The newest sweep first."""
    from orchestrator.tracking import links
    from orchestrator.tracking.location import Receipt

    for folder in sorted(folders, key=lambda each: -each.initial_state().last_event.time):
        page = Receipt.read(location, folder).page
        missing = "not there yet" if folder.alive else "run `sweep sync` for its link"
        click.echo(f"{folder.name}: {f'{address}/{page}' if page else missing}")
    click.echo(f"All experiments: {address}/{links.HOME}")
