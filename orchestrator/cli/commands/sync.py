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
    outcomes = {
        "synced": f"up to date in {location}",
        "running": "running, so left alone",
        "ahead": f"left alone, as {location} has more of it than this copy of the workspace",
    }
    for folder in workspace.find(name) if name else workspace.folders():
        click.echo(f"{folder.name}: {outcomes[sync(location, folder)]}")
