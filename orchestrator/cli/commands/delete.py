from contextlib import ExitStack

import click


@click.command("delete")
@click.argument("name")
def command(name: str) -> None:
    """Remove one of your sweeps, with its weights and MLflow runs."""
    from orchestrator.state.workspace import Workspace
    from orchestrator.tracking.deletion import unpublish
    from orchestrator.tracking.location import Location

    workspace = Workspace.default()
    found = workspace.find(name)
    folders = [folder for folder in found if folder.name == name] or found
    with ExitStack() as stack:
        for folder in folders:
            stack.enter_context(folder.held())
        for folder in folders:
            with folder.lock("publish"):
                for sweep_id in folder.state().ids:
                    unpublish(Location.of(workspace), folder.name, sweep_id)
                folder.remove()
            click.echo(f"Deleted {folder.name}")
