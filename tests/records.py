"""Checking MLflow against a sweep's ledger."""

from orchestrator.tracking import store
from orchestrator.tracking.location import Location


def runs_by_key(workspace, name):
    client = store.connect(Location.of(workspace))
    identity = {store.SWEEP_ID: workspace.folder(name).state().about.id}
    runs = list(store.search(client, store.experiments(client), identity))
    by_key = {run.data.tags[store.KEY]: run for run in runs}
    assert len(by_key) == len(runs), "a run is doubled"
    return by_key


def check_records(workspace, name):
    """One nested run per candidate and fold, each in its true state, with every epoch once."""
    runs, state = runs_by_key(workspace, name), workspace.folder(name).state()
    client = store.connect(Location.of(workspace))
    assert runs["sweep"].info.status == "FINISHED"
    for number, known in enumerate(state.candidates):
        candidate = runs[str(number)]
        assert candidate.data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id
        assert candidate.data.tags[store.STATE] == state.status(number)
        for fold, trial in known.trials.items():
            run = runs[f"{number}/{fold}"]
            assert run.data.tags["mlflow.parentRunId"] == candidate.info.run_id
            points = client.get_metric_history(run.info.run_id, "epoch/seconds")
            assert sorted(point.step for point in points) == list(range(1, trial.epochs + 1))
            if state.status(number) in ("complete", "pruned"):
                assert run.info.status == "FINISHED"
    assert not {"RUNNING", "SCHEDULED"} & {run.info.status for run in runs.values()}
    ranks = [runs[str(each.number)].data.metrics["rank"] for each in state.summary(False).ranked()]
    assert ranks == list(range(1, len(state.candidates) + 1))
    return runs
