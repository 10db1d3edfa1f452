"""Catching MLflow up by hand, and removing a sweep from it."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from orchestrator.state.workspace import SweepFolder
from orchestrator.study.schema import study_of
from orchestrator.tracking import store
from orchestrator.tracking.location import Location
from orchestrator.tracking.publisher import Publisher


def sync(location: Location, folder: SweepFolder) -> bool:
    """False if the sweep is running, and so publishes itself."""
    if folder.alive:
        return False
    with folder.lock("publish"), store.explained(location):
        publisher = Publisher(store.connect(location), location, folder)
        while not publisher.publish(alive=False):
            pass
    return True


def unpublish(location: Location, name: str, sweep_id: str) -> None:
    """A server keeps deleted runs until its `mlflow gc`; the workspace frees their files now."""
    if location.embedded and not location.database.exists():
        return
    with store.explained(location):
        client = store.connect(location)
        experiment = client.get_experiment_by_name(study_of(name))
        experiments = [experiment.experiment_id] if experiment else []
        for run in list(store.search(client, experiments, {store.SWEEP_ID: sweep_id})):
            client.delete_run(run.info.run_id)
            files = Path(url2pathname(urlsplit(run.info.artifact_uri).path))
            if location.embedded and files.is_relative_to(location.artifacts):
                shutil.rmtree(files.parent, ignore_errors=True)
