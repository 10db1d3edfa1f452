import click


@click.command("ui")
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def command(port: int) -> None:
    """Serve the MLflow UI on this workspace, to this machine only."""
    from orchestrator.state.workspace import Workspace
    from orchestrator.tracking.location import Location

    location = Location.of(Workspace.default())
    if location.uri.startswith("http"):
        click.echo(f"Your tracking server has the UI: {location}")
        return
    from orchestrator.tracking.ui import serve

    page = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
    click.echo(f"MLflow UI: {page} (Ctrl-C stops it)")
    serve(location, port)
