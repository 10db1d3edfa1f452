"""How the search judges early scores, checks its rungs, and estimates what they cost."""

import numpy as np
import pytest

from orchestrator.report.stats.early_stopping import chance_of_a_miss, check_rungs
from orchestrator.scores.ranks import normal_scores
from orchestrator.search.audit import AUDIT_SHARE
from orchestrator.search.ladder import Ladder, make_rungs
from orchestrator.search.sampler import Sampler
from orchestrator.search.scheduler import Budget, Scheduler
from orchestrator.search.simulator import Simulator
from orchestrator.search.standings import Standings
from orchestrator.state.search_state import FoldScore, SearchState
from orchestrator.study.schema import Search
from orchestrator.study.space import Range, Space
from trainables.jobs import Epoch

SPACE = Space({"train.warmup": Range(low=0.0, high=1.0, default=0.5)}, {})


def search(score, candidates, epochs=9, seed=0):
    """`score` takes a candidate's number, its value from 0 to 1, and the epochs trained."""
    state = SearchState(make_rungs(epochs, 1, pretrained=True), 10_000)
    sampler = Sampler(SPACE, Search(sampler="random", seed=seed), lambda params: True)

    def train(trial):
        (value,) = state.candidates[trial.number].params.values()
        result = score(trial.number, value, trial.epochs)
        return FoldScore(trial.epochs, result, 1, trial.epochs == epochs), 1

    Simulator(state, Budget(candidates), Scheduler(sampler)).run(train)
    return state


def share_promoted(state):
    return Ladder(Standings(state)).promoted_share(0)


def test_an_audit_finds_a_slow_starter_among_good_neighbours():
    slow = []

    def score(number, value, epochs):
        if not slow and number > 5 and value > 0.8:
            slow.append(number)
        return 0.11 * epochs if number in slow else 0.3 + value / 2

    state = search(score, 60)
    assert state.winner == slow[0] and state.audited[slow[0]] == 0


@pytest.mark.parametrize("epochs", [9, 15, 27])
def test_audits_keep_to_their_share(epochs):
    state = search(lambda number, value, epochs: value, 120, epochs)
    trained = sum(each.trial(0).latest.epochs for each in state.candidates)
    audits = [epochs - state.rungs[at].epochs for number, at in state.audited.items() if number]
    assert 0 < sum(audits) / trained <= AUDIT_SHARE


def test_a_rung_that_misleads_stops_fewer():
    sound = search(lambda number, value, epochs: value, 90)
    misleading = search(
        lambda number, value, epochs: value if epochs > 1 else (1 - value) % 0.5, 90
    )
    assert share_promoted(sound) == pytest.approx(1 / 3)
    assert share_promoted(misleading) == pytest.approx(1 / 2)
    assert len(misleading.ranked[1]) >= 45


def test_a_very_short_rung_stops_nobody_once_the_search_stalls():
    improving = search(lambda number, value, epochs: number / 100, 45, epochs=27)
    stalled = search(lambda number, value, epochs: 1 - number / 100, 45, epochs=27)
    assert len(improving.ranked[1]) < 25
    assert len(stalled.ranked[1]) == 45


def order_after_an_epoch(scores, losses, params, from_scratch=True):
    state = SearchState(make_rungs(9, 1), 5000)
    state.from_scratch = from_scratch
    for number, (score, loss) in enumerate(zip(scores, losses, strict=True)):
        state.add(params)
        state.record_epoch(number, 0, Epoch(1, 0, {"train_loss": loss}))
        state.record_score(number, 0, FoldScore(1, score, loss, False))
    return list(Standings(state).at(0))


def test_the_first_training_loss_decides_between_close_scores():
    assert order_after_an_epoch([0.51, 0.5, 0.3], [3, 2, 1], {}) == [1, 0, 2]
    assert order_after_an_epoch([0.51, 0.5, 0.3], [3, 2, 1], {}, from_scratch=False) == [0, 1, 2]


@pytest.mark.parametrize("searched", [{"train.label_smoothing": 0.1}, {"train.cutout": 4}])
def test_losses_on_different_scales_decide_nothing(searched):
    assert order_after_an_epoch([0.51, 0.5, 0.3], [3, 2, 1], searched) == [0, 1, 2]


def test_the_estimated_cost_is_near_the_true_one_where_its_model_holds():
    random, said, true = np.random.default_rng(0), [], []
    for _ in range(1000):
        early, strength = random.normal(size=45), random.lognormal(np.log(1.5), 0.7)
        final = strength * normal_scores(early) + random.gumbel(size=45)
        promoted = early >= np.sort(early)[30]
        scores = [[a, b] if on else [a] for a, b, on in zip(early, final, promoted, strict=True)]
        checks, lost = check_rungs(scores, 1), final.max() - final[promoted].max()
        said.append((chance_of_a_miss(checks), checks[0].cost))
        true.append((lost > 0, lost))
    assert np.mean(said, 0) == pytest.approx(np.mean(true, 0), abs=0.1)


def test_a_pruned_candidate_that_ends_best_raises_the_estimate():
    pruned = [[0.3 + number / 100] for number in range(20)]
    finishers = [[0.6, 0.8], [0.58, 0.78], [0.55, 0.75]]
    confirmed, refuted = (check_rungs([*pruned, *finishers, [0.2, end]], 1) for end in (0.5, 0.82))
    assert refuted[0].miss > 1.5 * confirmed[0].miss
    assert refuted[0].correlation < confirmed[0].correlation


def test_the_estimate_survives_a_best_that_came_last_and_a_tie():
    pruned = [[0.3 + number / 1000] for number in range(200)]
    (check,) = check_rungs([*pruned, [0.1, 0.9], [0.6, 0.9], [0.7, 0.8], [0.8, 0.7]], 1)
    assert 0.01 < check.cost < 1 and 0.5 < check.miss < 1


def test_a_hair_more_validation_loss_does_not_put_a_finalist_behind():
    state = SearchState(make_rungs(1, 5), 1000)

    def train(trial):
        state.record_epoch(trial.number, trial.fold, Epoch(1, 0, {"train_loss": 1}))
        return FoldScore(1, 0.8, 0.5 + trial.number / 1e6, True), 1

    Simulator(state, Budget(2)).run(train)
    assert state.status(1) == "complete"
