"""`--time`, on a clock that only the training steps and the extraction of features move."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator import api
from orchestrator.run.deadline import Deadline
from orchestrator.run.observer import Observer
from orchestrator.search.cost_model import CostModel, Work
from orchestrator.search.portfolio import Portfolio
from orchestrator.state.search_state import FoldScore, Rung, SearchState
from orchestrator.study.space import Choices, Space
from orchestrator.tracking.location import Location
from orchestrator.tracking.reader import find_sweeps
from tests import inline
from tests.studies import invent_weights, write_arrays, write_study
from trainables.chunks import CachedOutputs
from trainables.errors import InputError, UnavailableError
from trainables.jobs import RUSHED, TrainJob
from trainables.models import weights
from trainables.training.loop import NetworkLearner
from trainables.training.recipe import Recipe
from trainables.training.schedule import SqueezedSchedule, rate_factors
from trainables.training.step import Step

STEP = 10  # seconds. TINY has 5 steps an epoch, so a fold takes 150 s and the refit 240 s
TIMED = (
    *("orchestrator.run.command", "orchestrator.run.controller", "orchestrator.run.deadline"),
    *("trainables.training.loop", "trainables.training.schedule", "trainables.training.device"),
    *("trainables.learner", "trainables.features.learner"),
)


@pytest.fixture
def clock(monkeypatch, jobs):
    clock = SimpleNamespace(now=1000.0, slowdown=1)
    clock.monotonic = clock.perf_counter = clock.thread_time = lambda: clock.now
    for module in TIMED:
        monkeypatch.setattr(f"{module}.time", clock)
    monkeypatch.setattr(Observer, "interval", 0)
    step, compute = Step.__call__, CachedOutputs.compute

    def slow_step(self, *inputs):
        clock.now += STEP * clock.slowdown
        step(self, *inputs)

    def slow_compute(self, rows):
        clock.now += len(rows) * (self.key[2].size[0] / 32) ** 2 * clock.slowdown
        return compute(self, rows)

    monkeypatch.setattr(Step, "__call__", slow_step)
    monkeypatch.setattr(CachedOutputs, "compute", slow_compute)
    return clock


def run_for(clock, study, seconds):
    started = clock.now
    sweeps = api.run(study, time=seconds).sweeps
    assert all(each.state == "finished" for each in sweeps), sweeps[0].error
    return sweeps[0], (clock.now - started) / seconds


@pytest.mark.parametrize(
    ("seconds", "folds", "says"),
    [
        (120, 1, "of 3 epochs, validated on 1 of 3 folds, not refitted on all images"),
        (300, 1, "validated on 1 of 3 folds, not refitted on all images"),
        (460, 1, "validated on 1 of 3 folds"),
        (620, 2, "validated on 2 of 3 folds"),
        (780, 3, None),
    ],
)
def test_a_plan_that_does_not_fit_is_shortened_and_says_how(clock, seconds, folds, says):
    sweep, used = run_for(clock, write_study(search={"candidates": 1}), seconds)
    assert 0.5 < used <= 1.05
    assert len(sweep.best.folds) == folds
    assert sweep.best.shortened == says or sweep.best.shortened.endswith(says)
    assert sweep.best.training_images == (160 if "not refitted" in (says or "") else 240)
    assert sweep.best.test["accuracy"] > 0.1


def test_more_time_builds_on_a_shortened_winner(clock, jobs, workspace, cli):
    study = write_study(search={"candidates": 1})
    first, _ = run_for(clock, study, 120)
    assert "cut short to meet --time: trained for " in cli("show", "tiny").stdout
    inline.publish(workspace)
    cli("report")
    assert "cut short to meet --time" in Path("report/report.md").read_text()
    assert run_for(clock, study, 120)[1] == 0

    second, _ = run_for(clock, study, 150)
    rushes = [job for job in jobs if isinstance(job, TrainJob) and job.fold == RUSHED]
    assert [job.checkpoint is None for job in rushes] == [True, False]
    assert second.best.mean >= first.best.mean

    run_for(clock, study, 460)
    started = clock.now
    revision = second.best.revision + 2
    (last,) = api.run(study).sweeps
    assert clock.now - started == 2 * 150  # the two folds that were left out
    assert (last.best.shortened, last.best.revision, len(last.best.folds)) == (None, revision, 3)
    assert [each.name for each in workspace.folder("tiny").path.glob("winner*")] == [
        f"winner-0.{revision}"
    ]

    inline.publish(workspace)
    (published,) = find_sweeps(Location.of(workspace), ["tiny"])
    local = workspace.folder("tiny").winner(last.best.key) / "model" / "weights.safetensors"
    assert (published.model_folder / local.name).read_bytes() == local.read_bytes()
    assert json.loads(cli("show", "tiny", "--json").stdout)["sweeps"][0]["best"]["model_uri"]


def test_a_machine_that_turns_busy_gives_up_the_refit(clock, jobs, monkeypatch):
    fit = Step.__call__

    def then_busy(self, *inputs):
        clock.slowdown = 3 if clock.now > 1200 else 1
        fit(self, *inputs)

    monkeypatch.setattr(Step, "__call__", then_busy)
    sweep, used = run_for(clock, write_study(search={"candidates": 1}), 780)
    assert used <= 1.05 and "not refitted" in sweep.best.shortened


def test_a_squeezed_schedule_ends_with_the_time(clock):
    recipe = Recipe(epochs=10)
    whole = np.concatenate([rate_factors(recipe, epoch, 100) for epoch in range(10)])
    for seconds, expected in ((50, whole[::20]), (5000, whole)):
        schedule, factors = SqueezedSchedule(recipe, 100, 0, clock.now + seconds), []
        while len(factors) < len(expected):
            factors.append(schedule.next_factor())
            clock.now += 1
        assert np.allclose(factors, expected, atol=0.011)


BACKBONES = ["timm/test_convnext", "timm/test_efficientnet", "timm/test_resnet"]


def portfolio():
    model = {
        "name": "features",
        "backbone": {"choices": list(map(invent_weights, BACKBONES)), "default": BACKBONES[2]},
        "input_size": {"choices": [32, 64, 96], "default": 32},
        "classifier": "kernel",
    }
    search = {"sampler": "portfolio", "candidates": 30}
    return write_study(data={"path": write_arrays(count=300)}, model=model, search=search)


def tried(sweep):
    params = (each.params for each in sweep.candidates if each.state == "complete")
    return [(BACKBONES.index(each["model.backbone"]), each["model.input_size"]) for each in params]


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SWEEP_CACHE", str(tmp_path / "cache"))


def test_a_portfolio_takes_the_pixels_that_fit_and_more_later(clock, empty_cache, capsys):
    sweep, used = run_for(clock, portfolio(), 1700)  # 300 images take 300, 1200 or 2700 s
    assert tried(sweep) == [(2, 32), (0, 64)] and used <= 1
    assert sweep.best.shortened is None
    (sweep,) = api.run("tiny.yaml").sweeps
    assert sorted(tried(sweep)[2:]) == [(0, 96), (1, 96), (2, 96)]


def test_a_backbone_that_cannot_be_downloaded_is_skipped(jobs, monkeypatch, capsys):
    study, fetch, refused = portfolio(), weights.fetch_weights, {BACKBONES[0], BACKBONES[2]}

    def fetch_some(source):
        if source in refused:
            raise UnavailableError(f"the weights of {source} could not be downloaded")
        return fetch(source)

    monkeypatch.setattr(weights, "fetch_weights", fetch_some)
    result = api.run(study)
    assert result.succeeded and tried(result.sweeps[0]) == [(1, 32), (1, 96)]
    assert "skipping a backbone: the weights of timm/test_convnext" in capsys.readouterr().err
    refused.add(BACKBONES[1])
    assert list(api.run(study, name="other").unavailable) == ["other"]


def test_a_rush_scores_fewer_images_if_all_would_take_too_long(clock, monkeypatch, workspace, cli):
    infer = NetworkLearner._infer

    def slow_infer(self, rows, precision):
        clock.now += len(rows) / 2
        return infer(self, rows, precision)

    monkeypatch.setattr(NetworkLearner, "_infer", slow_infer)
    monkeypatch.setattr("orchestrator.run.deadline._LEAST_SCORED", 20)
    monkeypatch.setattr("orchestrator.run.sweep_run._TIMED_TRAIN_SAMPLE", 10)
    sweep, used = run_for(clock, write_study(search={"candidates": 1}), 180)
    assert used <= 1.05 and sweep.best.test_images == 30
    assert "scored on one in 2 validation and test images" in sweep.best.shortened
    inline.publish(workspace)
    cli("report")


def test_a_rushed_winner_is_not_replaced_by_a_changed_study(clock):
    run_for(clock, write_study(), 120)
    with pytest.raises(InputError, match="would not be comparable"):
        api.run(write_study(train={"batch_size": 16}))


def test_a_candidate_that_fails_in_a_rush_gives_way(clock, monkeypatch):
    rush = NetworkLearner.rush

    def fail_once(self):
        monkeypatch.setattr(NetworkLearner, "rush", rush)
        raise RuntimeError("broken")

    monkeypatch.setattr(NetworkLearner, "rush", fail_once)
    sweep, _ = run_for(clock, write_study(), 120)
    assert sweep.best.number == 1 and "broken" in sweep.candidates[0].reason


def test_cached_features_do_not_make_a_larger_size_look_free(clock, empty_cache):
    study = portfolio()
    for backbone in BACKBONES:
        overrides = {"model.backbone": backbone, "model.input_size": 32}
        api.run(study, name=backbone[5:], overrides=overrides)
    sweep, used = run_for(clock, study, 1500)
    assert (0, 64) in tried(sweep) and used <= 1


def test_the_runs_own_publishing_is_not_taken_for_a_busy_machine():
    deadline = Deadline(None, slots=2, publishing_cores=lambda: 2 / 3)
    deadline.take_load(1.5)  # three processes on two cores
    assert deadline.slowdown == pytest.approx(1)
    deadline = Deadline(None, slots=2, publishing_cores=lambda: 0)
    deadline.take_load(2)
    assert deadline.slowdown == 2


def test_work_under_way_may_take_the_time_that_was_kept_for_an_ensemble(clock):
    needs = SimpleNamespace(state=SimpleNamespace(ended=None), committed=lambda: Work(20))
    assert Deadline(clock.now + 16, sweeps=[needs]).behind
    assert not Deadline(clock.now + 16, reserve=4, sweeps=[needs]).behind


def test_other_heads_wait_until_no_other_features_can_take_the_lead():
    backbones = Choices(choices=["a", "b"], default="a")
    heads = Choices(choices=["kernel", "logistic"], default="kernel")
    space = Space({"model.backbone": backbones, "model.classifier": heads}, {})
    proposer, state = Portfolio(space, lambda params: True), SearchState([Rung(1, 1)], 100)

    def finish(number, score):
        state.record_score(number, 0, FoldScore(1, score, 0.5, done=True))

    state.add(proposer.propose(state))
    finish(0, 0.5)
    state.add(proposer.propose(state))
    assert proposer.propose(state) is None
    finish(1, 0.9)
    assert proposer.propose(state) == {"model.backbone": "b", "model.classifier": "logistic"}


def test_a_search_leaves_time_for_repeats_and_those_that_do_not_fit_wait(clock, capsys):
    started = clock.now
    (sweep,) = api.run(write_study(search={"candidates": 30}), time=1600, repeats=3).sweeps
    assert len(sweep.best.repeats) == 2 and clock.now - started <= 1.05 * 1600
    started = clock.now
    (sweep,) = api.run("tiny.yaml", time=300, repeats=6).sweeps  # each takes 240 s
    assert len(sweep.best.repeats) == 3 and clock.now - started <= 300
    assert "no time is left for 2 more seeds" in capsys.readouterr().err


def test_an_extractions_own_pace_corrects_the_probes_forecast(clock, empty_cache, monkeypatch):
    pace, take, forecasts = CachedOutputs.pace, CostModel.take_pace, []

    def flattering(self, rows):
        return replace(pace(self, rows), setup_seconds=len(rows) / 2)

    def watched(self, number, fold, activity):
        take(self, number, fold, activity)
        forecasts.append(self.timings(self.state.candidates[number].params).setup_seconds)

    monkeypatch.setattr(CachedOutputs, "pace", flattering)
    monkeypatch.setattr(CostModel, "take_pace", watched)
    api.run(portfolio(), time=5000, candidates=1)
    assert (forecasts[0], forecasts[-1]) == pytest.approx((120, 240))  # a second for each image
