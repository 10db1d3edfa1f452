import sys
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from orchestrator.state.workspace import SweepFolder, Workspace


@click.command("delete")
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Without a terminal it never does.")
def command(name: str, yes: bool) -> None:
    """Remove one of your sweeps, or all variants of a study, with weights and MLflow runs."""
    from orchestrator.cli import terminal
    from orchestrator.state.workspace import Workspace
    from orchestrator.tracking import deletion
    from orchestrator.tracking.location import Location
    from trainables.errors import SweepError

    workspace = Workspace.default()
    folders = deletion.to_delete(workspace, name)
    with deletion.locked(workspace, folders):
        ask = not yes and sys.stdin is not None and sys.stdin.isatty()
        lines = _what_goes(workspace, folders) if ask else []
        for line in lines + _what_depends(workspace, folders):
            click.echo(line, err=True)
        if ask:
            click.confirm("Delete for good?", abort=True, err=True)
        for folder in [deletion.delete_files(workspace, each) for each in folders]:
            try:
                notes = deletion.delete_runs(Location.of(workspace), folder)
            except SweepError as error:
                raise SweepError(
                    f"{error}\nThe files of {folder.name} are deleted, but not its MLflow runs. "
                    f"To finish: {terminal.command_line('delete', name)}"
                ) from None
            click.echo(f"Deleted {folder.name}")
            for note in notes:
                click.echo(note, err=True)


def _what_goes(workspace: "Workspace", folders: list["SweepFolder"]) -> list[str]:
    from orchestrator.tracking.deletion import size_of

    lines = [f"This deletes from {workspace.root}, with weights and MLflow runs:"]
    for folder in folders:
        note = ", left by an unfinished delete" if folder.is_deleted else ""
        lines.append(f"  {folder.name} ({size_of(workspace, folder) / 1e6:,.1f} MB{note})")
    return lines


def _what_depends(workspace: "Workspace", folders: list["SweepFolder"]) -> list[str]:
    from orchestrator.state.lineage import dependents

    lines = []
    for state in dependents(workspace, {each.name for each in folders if not each.is_deleted}):
        code = "" if state.code is None else " and its model's code"
        lines.append(
            f"Warning: {state.about.name} takes its values{code} from {state.about.study.parent}."
        )
    if lines:
        lines.append(
            "They keep their winners, but may no longer resume or extend. Sweeps that take values "
            "from them may then be tested on images that the deleted one was tuned on."
        )
    return lines
