"""Removing a sweep from MLflow."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from orchestrator.study.schema import study_of
from orchestrator.tracking import store
from orchestrator.tracking.location import Location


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
