"""Deleting sweeps from the workspace and from MLflow, so that it can be repeated at any point.

The folder is marked as deleted first, and its large files go next, which makes the room that
MLflow needs on a full disk. The ledger, which holds the ids of the runs, goes last.
"""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.state.workspace import DISK_FULL, SweepFolder, Workspace, named, writing_to
from orchestrator.tracking.location import Location, Receipt, receipt_file, receipt_files
from trainables.atomic import remove
from trainables.errors import SweepError

if TYPE_CHECKING:
    from mlflow.entities import Run

_LOG_BYTES = 8_000_000  # twice what SQLite lets its write-ahead log grow to


def to_delete(workspace: Workspace, name: str) -> list[SweepFolder]:
    """That sweep, or else all variants of that study, with what earlier deletions left of them."""
    found = named(name, workspace.being_deleted() + workspace.folders())
    return [each for each in found if each.name == name] or found or workspace.find(name)


def size_of(workspace: Workspace, folder: SweepFolder) -> int:
    """In bytes, with its winner in the workspace's own store."""
    places = [folder.path, *_published_winner(workspace, folder)]
    return sum(file.lstat().st_size for place in places for file in place.rglob("*"))


@contextmanager
def locked(workspace: Workspace, folders: list[SweepFolder]) -> Iterator[None]:
    """Nothing runs or publishes these sweeps meanwhile."""
    with writing_to(workspace.root), ExitStack() as stack:
        for folder in {each.name: each for each in folders}.values():
            _enter_unless_full(stack, folder.held())
            _enter_unless_full(stack, folder.lock("publish"))
        yield


def delete_files(workspace: Workspace, folder: SweepFolder) -> SweepFolder:
    """The first half of deleting, which needs no free space. Returns the folder that is left."""
    if not folder.is_deleted:
        folder = folder.mark_deleted()
    receipts = receipt_files(folder)
    for path in [*folder.path.iterdir(), *_published_winner(workspace, folder)]:
        if not path.name.startswith("ledger.db") and path not in receipts:
            remove(path)
    return folder


def delete_runs(location: Location, folder: SweepFolder) -> list[str]:
    """The second half. Returns what the user should know of runs that have to stay in MLflow."""
    try:
        ids = folder.initial_state().ids if folder.exists else ()
    except SweepError as error:
        remove(folder.path)
        return [f"Any MLflow runs of {folder.name} stay, as they cannot be identified: {error}"]
    own = Location(location.workspace, None)
    for each in [own] if location.embedded else [own, location]:
        for sweep_id in ids:
            _unpublish(each, sweep_id)
        receipt_file(each, folder).unlink(missing_ok=True)
    if elsewhere := [Receipt.load(file).store for file in receipt_files(folder)]:
        return [
            f"{folder.name} still has runs in {store or 'another MLflow store'}. To delete them, "
            f"repeat this with MLFLOW_TRACKING_URI set to it. To keep them, remove {folder.path}."
            for store in elsewhere
        ]
    remove(folder.path)
    return []


def _unpublish(location: Location, sweep_id: str) -> None:
    """A server keeps deleted runs until its `mlflow gc`; the workspace frees their files now."""
    if location.embedded and not location.database.exists():
        return
    from orchestrator.tracking import own_store, store, views

    with store.explained(location):
        client = store.connect(location)
        everywhere, tags = store.experiments(client, deleted_too=True), {store.SWEEP_ID: sweep_id}
        runs = list(store.search(client, everywhere, tags, deleted_too=True))
        experiments = list({run.info.experiment_id for run in runs})
        models = store.models(client, experiments, sweep_id)
        for run in runs:
            _remove_files(location, run)
        for model in models:
            if files := store.local_folder(location, model.artifact_location):
                remove(files.parent)
            client.delete_logged_model(model.model_id)
        for experiment in map(client.get_experiment, experiments):
            if experiment.lifecycle_stage == "active":
                for key in views.tags_of_sweep(sweep_id, experiment.tags):
                    client.delete_experiment_tag(experiment.experiment_id, key)
        # The sweep's own run goes first, so that nobody else finds a part of the sweep.
        for run in sorted(runs, key=lambda run: run.data.tags[store.KIND] != "sweep"):
            if location.embedded and shutil.disk_usage(location.database).free < _LOG_BYTES:
                own_store.checkpoint(location)
            if run.info.lifecycle_stage == "active":
                client.delete_run(run.info.run_id)


def _remove_files(location: Location, run: "Run") -> None:
    """Its own and its models'. A search finds no model that was deleted in the UI."""
    from orchestrator.tracking.store import local_folder

    if (files := local_folder(location, run.info.artifact_uri)) is None:
        return
    remove(files.parent)
    experiment = files.parents[1]
    for model in run.outputs.model_outputs if run.outputs else ():
        remove(experiment / "models" / Path(model.model_id).name)
    for folder in (experiment / "models", experiment):
        with suppress(OSError):  # once it is empty
            folder.rmdir()


def _published_winner(workspace: Workspace, folder: SweepFolder) -> list[Path]:
    """The folder of its model in the workspace's own store, if any, found without opening that."""
    own = Location(workspace, None)
    uri = Receipt.load(receipt_file(own, folder)).model_uri
    model = (workspace.root / uri).resolve() if uri else None
    return [model] if model and own.artifacts.resolve() in model.parents[2:] else []


def _enter_unless_full(stack: ExitStack, lock: AbstractContextManager[object]) -> None:
    """If there is no room for a lock's file, no other process has that lock either."""
    try:
        stack.enter_context(lock)
    except (OSError, SweepError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if getattr(cause, "errno", None) not in DISK_FULL:
            raise
