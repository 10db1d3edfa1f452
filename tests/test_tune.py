"""The Tune adapter, on a real Ray instance."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests import inline
from tests.processes import events
from tests.studies import write_model, write_study

pytestmark = pytest.mark.slow

# A user's program, in a process of its own as Ray keeps state in the one that starts it.
PROGRAM = """
import json, os, sys
from ray import tune
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback
from ray.air.integrations.mlflow import MLflowLoggerCallback
from orchestrator import api

class Watcher(tune.Callback):
    def __init__(self):
        self.seen, self.unpicklable = [], sys.stdin

    def on_trial_start(self, iteration, trials, trial, **info):
        self.seen.append(["start", trial.trial_id, trial.config, {}])

    def on_trial_result(self, iteration, trials, trial, result, **info):
        if os.path.exists("broken"):
            raise LookupError("the user's own mistake")
        self.seen.append(["result", trial.trial_id, trial.config, result])

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.seen.append(["complete", trial.trial_id, trial.config, trial.last_result])

    def on_experiment_end(self, trials, **info):
        self.seen.append(["end", None, {}, {"trials": len(trials)}])

watcher = Watcher()
loggers = [CSVLoggerCallback(), JsonLoggerCallback(), TBXLoggerCallback()]
loggers.append(MLflowLoggerCallback('sqlite:///theirs.db', experiment_name='theirs'))
api.run("tiny.yaml", slots=2, callbacks=[watcher, *loggers])
assert api.show('tiny')[0].best.model_uri.startswith('file:')
print(json.dumps(watcher.seen))
"""


def test_a_users_callbacks_see_each_candidate_on_each_fold_epoch_by_epoch(workspace):
    write_study(model={"name": write_model("time.sleep(0.1 * os.path.exists('broken'))")})
    inline.empty_store(workspace)
    shutil.copy(workspace.root / "mlflow.db", "theirs.db")
    program = [sys.executable, "-c", PROGRAM]

    Path("broken").touch()
    stopped = subprocess.run(program, capture_output=True, text=True)
    assert stopped.stderr.endswith("LookupError: the user's own mistake\n")
    assert workspace.folder("tiny").state().ended["state"] == "interrupted"
    Path("broken").unlink()
    workspace.folder("tiny").remove()

    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seen, state = json.loads(done.stdout), workspace.folder("tiny").state()
    reported = {}
    for kind, _, config, result in seen[:-1]:
        whose = {"sweep": "tiny", "candidate": config["candidate"], "fold": config["fold"]}
        assert config == state.candidates[config["candidate"]].params | whose
        if kind == "result":
            key = config["candidate"], config["fold"], result["training_iteration"]
            reported[key] = result["val_accuracy"]
    recorded = {
        (epoch["number"], epoch["fold"], epoch["epoch"]): epoch["metrics"]["val_accuracy"]
        for epoch in events(workspace, "epoch")
        if epoch["fold"] >= 0
    }
    assert reported.items() >= recorded.items()  # a fold trained ahead may have come too late
    kinds = Counter(kind for kind, *_ in seen)
    assert kinds["start"] == kinds["complete"] == seen[-1][3]["trials"]
    results = Counter((trial, r["training_iteration"]) for k, trial, _, r in seen if k == "result")
    assert set(results.values()) == {1}
    workers = {result["pid"] for kind, _, _, result in seen if kind == "result"}
    assert len(workers) <= 2, "no worker was started again after a gap"

    logs = max(workspace.tune_logs.iterdir())
    assert len(list(logs.glob("*/events.out.tfevents.*"))) == kinds["start"]
    assert len(list(logs.glob("[!.]*/"))) == kinds["start"]
    assert "val_accuracy" in next(logs.glob("tiny #0 fold 0 */progress.csv")).read_text()


def test_memory_that_a_model_leaks_fails_no_candidate(start, workspace):
    leak = """
import sys

def leak(model):
    leaked = sys.__dict__.setdefault("leaked", set())
    leaked.add(model)
    if len(leaked) > 6:
        raise MemoryError
"""
    study = write_study(model={"name": write_model("leak(self)", leak)}, search={"candidates": 5})
    inline.empty_store(workspace)
    sweep = start("run", study, "--slots", 1, "--json").sweep()
    assert len(events(workspace, "result")) > 6
    assert {each["state"] for each in sweep["candidates"]} == {"complete", "pruned"}
    assert not workspace.tune_logs.exists()


def test_a_job_that_a_node_cannot_unpickle_stops_the_run(start, workspace, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import sys\n"
        "if any(word.endswith('default_worker.py') for word in sys.orig_argv):\n"
        "    import orchestrator.execution.worker, trainables.jobs\n"
        "    del trainables.jobs.ProbeJob\n"
    )
    inline.empty_store(workspace)
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    said = start("run", write_study(), "--slots", 1, PYTHONPATH=path).finish(1).err
    assert "cannot read its job" in said and "ProbeJob" in said
    assert workspace.folder("tiny").state().ended["state"] == "interrupted"
