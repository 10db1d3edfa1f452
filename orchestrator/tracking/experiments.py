"""The experiment that a sweep's runs are in. People rename experiments, so its runs say which."""

import os

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from orchestrator.state.summary import About
from orchestrator.study.schema import study_of
from orchestrator.tracking import store
from orchestrator.tracking.location import Location
from orchestrator.tracking.views import view_tags

# Without this tag the UI takes an experiment for one on language models.
_KIND = {"mlflow.experimentKind": "custom_model_development"}


def experiment_for(client: MlflowClient, location: Location, about: About, created_ms: int) -> str:
    """The id of the one that has the sweep, or else of the one to put it in, with its views."""
    tags = {store.SWEEP_ID: about.id, store.KIND: "sweep"}
    everywhere = store.experiments(client, deleted_too=True)
    runs = list(store.search(client, everywhere, tags, deleted_too=True))
    if runs:
        run = min(runs, key=lambda run: run.info.lifecycle_stage != "active")
        experiment = client.get_experiment(run.info.experiment_id)
    else:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or study_of(about.name)
        files = None if location.remote else (location.artifacts / about.id[:8]).as_uri()
        experiment = _named(client, name, files)
    if experiment.lifecycle_stage != "active":  # a deleted experiment keeps its name
        _restore_for(client, experiment.experiment_id, about.id)
    for key, value in view_tags(about, created_ms).items():
        if key not in experiment.tags:
            client.set_experiment_tag(experiment.experiment_id, key, value)
    return experiment.experiment_id


def _named(client: MlflowClient, name: str, artifact_location: str | None) -> Experiment:
    if (found := client.get_experiment_by_name(name)) is None:
        try:
            return client.get_experiment(client.create_experiment(name, artifact_location, _KIND))
        except MlflowException:  # another run may just have made it
            if (found := client.get_experiment_by_name(name)) is None:
                raise
    return found


def _restore_for(client: MlflowClient, experiment: str, sweep_id: str) -> None:
    """MLflow restores all its runs with it, even those of sweeps that `sweep delete` removed."""
    client.restore_experiment(experiment)
    for run in list(store.search(client, [experiment], {})):
        if run.data.tags.get(store.SWEEP_ID) != sweep_id:
            client.delete_run(run.info.run_id)
