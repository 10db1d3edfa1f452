import numpy as np
import pytest

from orchestrator.search.sampler import Sampler
from orchestrator.state.search_state import FoldScore, Rung, SearchState
from orchestrator.study.resolving import resolve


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


@pytest.mark.parametrize("best", [-4.5, -1.5])
def test_tpe_follows_the_scores(best):
    def distance(params):
        return abs(np.log10(params["train.lr"]) - best)

    guided = search(RATE, lambda params: -distance(params), 40)
    blind = search(RATE, lambda params: -distance(params), 40, sampler="random")
    assert guided[0] == blind[0] == {"train.lr": 1e-3}
    assert np.mean([distance(p) for p in guided[20:]]) < 0.6 * np.mean(list(map(distance, blind)))


def test_proposals_depend_on_the_seed_alone():
    first, again, other = (search(RATE, lambda p: p["train.lr"], 12, seed=s) for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_small_space_is_used_up_without_repeats(sampler):
    train = {
        "optimizer": {"choices": ["adam", "sgd"]},
        "momentum": {"low": 0.7, "high": 0.9, "step": 0.1},
        "batch_size": {"low": 2, "high": 4},
    }
    proposed = search(train, lambda params: params["train.batch_size"], 99, sampler=sampler)
    assert len({tuple(sorted(params.items())) for params in proposed}) == len(proposed) == 12
    assert all(("train.momentum" in p) == (p["train.optimizer"] == "sgd") for p in proposed)


def test_ruled_out_candidates_do_not_count():
    proposed = search(RATE, lambda params: 0, 10, accepts=lambda params: params["train.lr"] > 5e-3)
    assert len(proposed) == 10
    assert min(params["train.lr"] for params in proposed) > 5e-3
