import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from orchestrator.search.sampler import Sampler
from orchestrator.search.unit_cube import indexed
from orchestrator.state.search_state import FoldScore, Rung, SearchState
from orchestrator.study.resolving import resolve
from orchestrator.study.schema import Search
from orchestrator.study.space import Choices, Range, Space


def search(train, score, count, accepts=lambda params: True, **settings):
    document = {"data": {"name": "digits"}, "model": {"name": "mlp"}, "train": train}
    study = resolve(document | {"search": settings})
    state, proposed = SearchState([Rung(1, 1), Rung(3, 1)], 100), []
    while len(proposed) < count:
        # A new sampler each time, as after a restart.
        params = Sampler(study.space, study.search, accepts).propose(state)
        if params is None:
            break
        state.add(params)
        state.record_score(len(proposed), 0, FoldScore(1, score(params), 1, False))
        proposed.append(params)
    return proposed


RATE = {"lr": {"low": 1e-5, "high": 1e-1, "log": True, "default": 1e-3}}


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
@pytest.mark.parametrize("best", [-4.5, -1.5])
def test_a_guided_sampler_follows_the_scores(best, sampler):
    def distance(params):
        return abs(np.log10(params["train.lr"]) - best)

    guided = search(RATE, lambda params: -distance(params), 40, sampler=sampler)
    blind = search(RATE, lambda params: -distance(params), 40, sampler="random")
    assert guided[0] == blind[0] == {"train.lr": 1e-3}
    # The Gaussian process soon covers the best stretch of a single range, and then moves on.
    chosen = guided[6:14] if sampler == "gp" else guided[20:]
    assert np.mean([distance(p) for p in chosen]) < 0.6 * np.mean(list(map(distance, blind)))


def test_proposals_depend_on_the_seed_alone():
    first, again, other = (search(RATE, lambda p: p["train.lr"], 12, seed=s) for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "grid"])
def test_a_small_space_is_used_up_without_repeats(sampler):
    train = {
        "optimizer": {"choices": ["adam", "sgd"]},
        "momentum": {"low": 0.7, "high": 0.9, "step": 0.1},
        "batch_size": {"low": 2, "high": 4},
    }
    proposed = search(train, lambda params: params["train.batch_size"] / 4, 99, sampler=sampler)
    assert len({tuple(sorted(params.items())) for params in proposed}) == len(proposed) == 12
    assert all(("train.momentum" in p) == (p["train.optimizer"] == "sgd") for p in proposed)


def test_ruled_out_candidates_do_not_count():
    proposed = search(RATE, lambda params: 0, 10, accepts=lambda params: params["train.lr"] > 5e-3)
    assert len(proposed) == 10
    assert min(params["train.lr"] for params in proposed) > 5e-3


def test_the_gaussian_process_handles_every_kind_of_key():
    train = RATE | {
        "optimizer": {"choices": ["adam", "sgd", "adamw"]},
        "momentum": {"low": 0.5, "high": 0.95, "step": 0.1},
        "batch_size": {"low": 8, "high": 512, "log": True},
        "weight_decay": {"choices": [None, 0.1]},
        "cutout": {"choices": [4, 0, 2]},
        "warmup": {"low": 0.2, "high": 0.2},
        "flip": {"choices": [False, True]},
    }

    def score(params):
        return params.get("train.momentum", 0) / 2 + np.log(params["train.batch_size"]) / 20

    late = search(train, score, 40)[25:]
    assert np.mean([p["train.optimizer"] == "sgd" for p in late]) > 0.6
    assert np.median([p["train.batch_size"] for p in late]) > 128
    assert {p.get("train.momentum") for p in late} <= {None, 0.5, 0.6, 0.7, 0.8, 0.9}
    assert all(type(p["train.batch_size"]) is int for p in late)


def test_proposals_keep_away_from_candidates_that_are_still_running():
    train = RATE | {"warmup": {"low": 0.0, "high": 0.9}}
    study = resolve({"data": {"name": "digits"}, "model": {"name": "mlp"}, "train": train})
    state = SearchState([Rung(1, 1)], 100)
    sampler = Sampler(study.space, study.search, lambda params: True)
    for number in range(12):
        state.add(params := sampler.propose(state))
        if number < 8:
            state.record_score(number, 0, FoldScore(1, params["train.warmup"], 1, True))
    running = [indexed(study.space, each.params) for each in state.candidates[8:]]
    assert pdist(sampler.cube.points(sampler.cube.columns(running))).min() > 0.05


DIMENSIONS = [
    Range(low=0.1, high=0.3, step=0.1, default=0.1),
    Range(low=-1.0, high=1.0, step=0.3, default=-1.0),
    Range(low=1, high=10**6, log=True, default=1),
    Range(low=3, high=20, step=5, default=3),
    Range(low=1e-9, high=0.123456, log=True, default=1e-9),
    Range(low=2, high=2, default=2),
    Choices(choices=[[1, 2], None, "a"], default="a"),
    Choices(choices=[7], default=7),
]


@settings(max_examples=30)
@given(
    dimensions=st.lists(st.sampled_from(DIMENSIONS), min_size=1, max_size=3),
    fates=st.lists(
        st.sampled_from([0.5, 0.5, 1, 0, "failed", "running"]), min_size=14, max_size=14
    ),
    kind=st.sampled_from(["gp", "tpe"]),
)
def test_proposals_are_new_and_within_the_space_whatever_became_of_others(dimensions, fates, kind):
    space = Space({f"train.{at}": each for at, each in enumerate(dimensions)}, {})
    state = SearchState([Rung(1, 1), Rung(3, 1)], 100)
    sampler = Sampler(space, Search(sampler=kind), lambda params: True)
    for number, fate in enumerate(fates[: int(min(space.size, len(fates)))]):
        params = sampler.propose(state)
        assert params in space and params not in [each.params for each in state.candidates]
        state.add(params)
        if fate == "failed":
            state.fail(number, fate)
        elif fate != "running":
            state.record_score(number, 0, FoldScore(1, fate, 1, False))
    assert np.isfinite([*sampler.shortfalls(state).values()]).all()


def test_proposals_stay_guided_when_a_limit_rules_out_the_most_promising():
    def accepts(params):
        return params["train.lr"] < 1e-2

    proposed = search(RATE, lambda params: 1 + np.log10(params["train.lr"]) / 5, 11, accepts)
    assert np.median([params["train.lr"] for params in proposed[6:]]) > 2e-3


def test_proposals_do_not_pile_up_at_the_best_end_of_a_range():
    proposed = search(RATE, lambda params: -np.log10(params["train.lr"]) / 5, 16)
    rates = np.log10([[params["train.lr"]] for params in proposed])
    assert all(np.abs(rates[at] - rates[:at]).min() > 0.099 for at in range(6, 16))
