import click


@click.command("sync")
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Bring MLflow up to date with a sweep, or with all of them."""
    from orchestrator.state.workspace import Workspace
    from orchestrator.tracking.location import Location
    from orchestrator.tracking.sync import sync

    workspace = Workspace.default()
    location = Location.of(workspace)
    for folder in workspace.find(name) if name else workspace.folders():
        state = f"up to date in {location}" if sync(location, folder) else "running, so left alone"
        click.echo(f"{folder.name}: {state}")
