"""`search.max_latency`. Clocks are made up, so no test depends on the machine's speed."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import torch

from orchestrator.run import latency_limit
from orchestrator.run.constraints import SizeFilter
from orchestrator.run.deadline import Deadline
from orchestrator.run.observer import Observer
from orchestrator.run.preparing import prepare
from orchestrator.run.run_request import RunRequest
from orchestrator.study.reference import json_schema
from orchestrator.study.schema import Search
from tests.studies import invent_weights, write_arrays, write_model, write_study
from trainables.inference import latency
from trainables.inference.predictor import Predictor
from trainables.inference.untrained import operations
from trainables.models.classifier import Classifier, count_parameters

DROPOUT = {"low": 0.0, "high": 0.5}
NET = """
from torch import nn

def build(channels, classes, size, dropout=0.0, scale=1.0):
    print("building")
    layers = nn.Flatten(), nn.LazyLinear(int(10 * scale)), nn.Dropout(dropout)
    return nn.Sequential(*layers, nn.LazyLinear(classes))
"""


@pytest.fixture
def timed(monkeypatch):
    """Lists the models that a limit times. Each takes 1 ms per 1000 parameters and view."""
    models = []

    def pretend(model, image, limit):
        model(torch.tensor(image))
        models.append(model)
        return count_parameters(model) / 1000 * (1 if model.views == "plain" else 3)

    monkeypatch.setattr(latency_limit, "model_latency_ms", pretend)
    monkeypatch.setattr(latency_limit, "time", SimpleNamespace(monotonic=lambda: 0))
    return models


@pytest.fixture
def slow_to_time(timed, monkeypatch):
    """Timing a model holds up the driver for a second."""
    monkeypatch.setattr(latency_limit, "time", SimpleNamespace(monotonic=lambda: len(timed)))


@pytest.fixture
def run(cli, jobs):
    def run(*words, status=0):
        jobs.clear()
        return json.loads(cli("run", *words, "--json", status=status).stdout)["sweeps"][0]

    return run


@pytest.fixture
def limited(workspace):
    def limited(limit, deadline=None, **layer):
        study = write_study(search={"max_latency": limit}, **layer)
        (sweep,) = RunRequest([study]).sweeps(workspace)
        prepared = prepare(sweep, workspace, Observer())
        return SizeFilter(prepared, deadline or Deadline(None), print)

    return limited


def own_model(**options):
    Path("net.py").write_text(NET)
    return {"name": "net.py:build", **options}


@pytest.mark.parametrize(
    ("typed", "milliseconds"),
    [(5, 5), (0.25, 0.25), ("5", 5), ("5ms", 5), ("5 ms", 5), ("0.2s", 200), ("1.001 s", 1001)],
)
def test_a_limit_is_read_as_milliseconds(typed, milliseconds):
    assert Search(max_latency=typed).max_latency == milliseconds
    jsonschema.validate({"search": {"max_latency": typed}}, json_schema())


@pytest.mark.parametrize(
    "typed", ["0", "-1", "0ms", "-5ms", "5m", "ms", "fast", "true", ".inf", ".nan", "1e999", "[5]"]
)
def test_any_other_limit_is_refused(cli, workspace, typed):
    said = cli("run", write_study(), "--set", f"search.max_latency={typed}", status=2).stderr
    assert "search.max_latency: should be a time above zero" in said


class Machine:
    """Calls take these milliseconds of CPU time in turn, and `stretch` times that on the wall."""

    def __init__(self, monkeypatch, costs, stretch=1):
        self.costs, self.calls, self.cpu = costs, 0, 0.0
        wall = SimpleNamespace(perf_counter=lambda: stretch * self.cpu, thread_time=self.clock)
        monkeypatch.setattr(latency, "time", wall)

    def call(self):
        self.cpu += self.costs[self.calls % len(self.costs)] / 1000
        self.calls += 1

    def clock(self):
        return self.cpu


def test_latency_ignores_warming_up_disturbances_and_busy_cores(monkeypatch):
    machine = Machine(monkeypatch, [90] + [2, 7, 3, 2] * 20, stretch=3)
    assert latency.latency_of(machine.call, machine.clock).typical == pytest.approx(2)


def test_latency_outlasts_a_burst_of_slow_calls(monkeypatch):
    machine = Machine(monkeypatch, [1] * 100 + [0.5] * 1000)
    assert latency.latency_of(machine.call, machine.clock).typical == pytest.approx(0.5)


def test_latency_counts_a_call_that_mostly_waits(monkeypatch):
    machine = Machine(monkeypatch, [0.1], stretch=200)
    assert latency.latency_of(machine.call, machine.clock).typical == pytest.approx(20)


def test_latency_is_right_on_a_clock_that_moves_every_10_ms(monkeypatch):
    machine = Machine(monkeypatch, [0.3])
    measured = latency.latency_of(machine.call, lambda: machine.cpu // 0.01 * 0.01).typical
    assert measured == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize(("limit", "calls"), [(0.1, 4), (1.1, 51), (10, 4)])
def test_timing_stops_early_far_from_the_limit(monkeypatch, limit, calls):
    machine = Machine(monkeypatch, [1])
    assert latency.latency_of(machine.call, machine.clock, limit).typical == pytest.approx(1)
    assert machine.calls == calls


def test_a_model_is_timed_with_its_views_on_one_thread(monkeypatch):
    machine, threads = Machine(monkeypatch, [1], stretch=2), set()

    def work(module, inputs):
        machine.call()
        threads.add(torch.get_num_threads())

    model = Classifier(torch.nn.Flatten(), 1, "shifted").eval()
    model.network.register_forward_pre_hook(work)
    torch.set_num_threads(2)
    assert latency.model_latency_ms(model, np.zeros((1, 4, 4, 1), np.uint8)) == pytest.approx(3)
    assert threads == {1} and torch.get_num_threads() == 2


def test_slow_candidates_are_ruled_out_and_do_not_count(run, timed, workspace):
    study = write_study(model={"filters": {"low": 1, "high": 16}}, search={"max_latency": "5ms"})
    sweep = run(study)
    sizes = [candidate["parameters"] for candidate in sweep["candidates"]]
    assert len(sizes) == 4 and max(sizes) <= 5000 < max(map(count_parameters, timed))
    # The winner's study trains it again even on a slower machine.
    (winning,) = workspace.folder("tiny").path.glob("winner-*/evidence/study.yaml")
    assert "max_latency" not in winning.read_text()


@pytest.mark.parametrize("own", [False, True])
def test_a_limit_that_nothing_meets_names_the_fastest_model(cli, jobs, timed, own):
    model = own_model(dropout=DROPOUT) if own else {"dropout": DROPOUT}
    study = write_study(model=model, search={"max_latency": 0.01})
    error = cli("run", study, status=1).output
    (only,) = timed  # although hundreds of dropouts were drawn
    assert "search.max_latency (0.01 ms) ruled out every candidate" in error
    assert f"took {count_parameters(only) / 1000:.3g} ms" in error
    assert "search.max_latency (0.01 ms)" in cli("run", study, "--dry-run", status=2).stderr


def test_the_error_names_the_limit_that_was_not_met(run, timed):
    study = write_study(search={"max_latency": 100, "max_parameters": 5})
    assert "search.max_parameters ruled out" in run(study, status=1)["error"]
    assert not timed


def test_test_time_augmentation_counts(limited, timed):
    accepts = limited(6, train={"tta": {"choices": [False, True]}})
    assert accepts({"train.tta": False}) and not accepts({"train.tta": True})


def test_a_continuous_range_may_shape_a_users_model(limited, timed):
    accepts = limited(2, model=own_model(dropout=DROPOUT, scale={"low": 1.0, "high": 9.0}))
    assert all(accepts({"model.scale": 1.0, "model.dropout": p / 20}) for p in range(8))
    assert not accepts({"model.scale": 8.0})
    assert len(timed) == 2


def test_a_users_slow_model_is_not_built_for_every_dropout(limited, timed, capsys):
    accepts = limited(0.01, model=own_model(dropout=DROPOUT))
    assert not any(accepts({"model.dropout": p / 400}) for p in range(200))
    assert 0 < capsys.readouterr().err.count("building") < 20


def test_a_long_run_of_slow_models_ends(limited, timed, slow_to_time):
    accepts = limited(0.01, model={"filters": {"low": 1, "high": 64}})
    assert not any(accepts({"model.filters": filters}) for filters in range(64, 0, -1))
    assert len(timed) < 15 and "that there was time to try" in accepts.refusal()


def test_after_many_slow_models_only_smaller_ones_are_timed(limited, timed, slow_to_time):
    accepts = limited(3, model={"filters": {"low": 1, "high": 64}})
    assert not any(accepts({"model.filters": filters}) for filters in range(10, 64))
    assert accepts({"model.filters": 1}) and len(timed) < 15


def test_a_near_deadline_cuts_the_timing_short(limited, timed, slow_to_time):
    accepts = limited(3, SimpleNamespace(left=5), model={"filters": {"low": 1, "high": 64}})
    assert accepts({"model.filters": 1})
    assert not any(accepts({"model.filters": filters}) for filters in range(30, 10, -1))
    assert accepts({"model.filters": 1, "train.lr": 0.01}) and len(timed) == 2


def test_a_passed_deadline_still_leaves_a_first_candidate(limited, timed, slow_to_time):
    accepts = limited(3, Deadline(0), model={"filters": {"low": 1, "high": 64}})
    assert not accepts({"model.filters": 30}) and accepts({"model.filters": 1})


def test_a_model_too_large_for_memory_is_never_built(limited, timed, monkeypatch):
    monkeypatch.setattr(latency_limit, "usable_memory", lambda: 10_000)
    accepts = limited(1000)
    assert not accepts({}) and not timed and "too large" in accepts.refusal()


def test_a_model_that_cannot_be_timed_fails_with_its_own_reason(cli, jobs):
    model = {"name": write_model(top="raise ImportError('no such layers')")}
    said = cli("run", write_study(model=model, search={"max_latency": 5}), status=1)
    assert said.stderr.count("fail on this machine's CPU") == 1
    assert "ruled out" not in said.output and "no such layers" in said.output


@pytest.mark.parametrize(
    "model",
    [
        {"name": "timm/test_resnet"},
        {"name": "features", "classifier": "svm"},
        {"name": "features", "classifier": "knn", "layer": "logits"},
    ],
    ids=str,
)
def test_the_timed_model_does_the_stored_winners_work(run, timed, workspace, model):
    backbone = invent_weights("timm/test_resnet")
    model = model | {"input_size": 32} | ({"backbone": backbone} if "classifier" in model else {})
    layer = {"data": {"path": write_arrays(), "limit": None}, "train": {"epochs": 1, "tta": True}}
    run(write_study(model=model, search={"max_latency": "10s", "candidates": 1}, **layer))
    (folder,) = workspace.folder("tiny").path.glob("winner-*/model")
    stored, image = Predictor.load(folder).classifier.cpu(), np.zeros((1, 12, 12, 3), np.uint8)
    assert operations(timed[0], image) == operations(stored, image)


def test_only_the_same_limit_resumes_a_sweep(run, cli, jobs, timed):
    study = write_study(search={"max_latency": "0.2s", "candidates": 1})
    run(study)
    run(study, "--set", "search.max_latency=200")
    assert not jobs
    said = cli("run", study, "--set", "search.max_latency=5ms", status=2).stderr
    assert "search.max_latency: was 200.0, is now 5.0" in said


def test_a_sweep_that_was_stored_without_the_key_resumes(run, cli, workspace):
    study = write_study(search={"candidates": 1})
    run(study)
    with closing(sqlite3.connect(workspace.folder("tiny").path / "ledger.db")) as ledger, ledger:
        key = "$.study.search.max_latency"
        change = "UPDATE events SET data = json_remove(data, ?) WHERE json_type(data, ?) = 'null'"
        assert ledger.execute(change, [key, key]).rowcount == 1
    assert len(run(study, "--set", "search.candidates=2")["candidates"]) == 2
    said = cli("run", study, "--set", "search.max_latency=5", status=2).stderr
    assert "search.max_latency: was null, is now 5.0" in said
