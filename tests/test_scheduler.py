from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.search.ladder import make_rungs
from orchestrator.search.scheduler import Budget
from orchestrator.search.simulator import Simulator
from orchestrator.state.search_state import FoldScore, Rung, SearchState


def simulate(state, candidates):
    return Simulator(state, Budget(candidates))


def hurry(simulation):
    simulation.budget = replace(simulation.budget, hurried=True)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((27, 5, None, True), [(1, 1), (3, 1), (9, 1), (27, 1), (27, 2), (27, 5)]),
        ((15, 1, None, True), [(2, 1), (5, 1), (15, 1)]),
        ((27, 1, 3, True), [(3, 1), (9, 1), (27, 1)]),
        ((27, 5), [(3, 1), (9, 1), (27, 1), (27, 2), (27, 5)]),
        ((9, 1), [(1, 1), (3, 1), (9, 1)]),
        ((1, 5), [(1, 1), (1, 2), (1, 5)]),
        ((1, 1), [(1, 1)]),
        ((2, 2), [(1, 1), (2, 1), (2, 2)]),
        ((50, 10, 20), [(20, 1), (50, 1), (50, 2), (50, 6), (50, 10)]),
        ((5, 1, 99), [(5, 1)]),
    ],
)
def test_rungs(shape, expected):
    assert make_rungs(*shape) == expected


def steady(qualities):
    """Every candidate scores its quality, on every fold and at every length."""
    return lambda trial: (FoldScore(trial.epochs, qualities[trial.number], 1, trial.epochs == 9), 1)


@settings(max_examples=300)
@given(
    candidates=st.integers(1, 30),
    epochs=st.integers(1, 30),
    folds=st.integers(1, 7),
    slots=st.integers(1, 12),
    failing=st.sampled_from([0, 0.1, 0.5]),
    hurry_at=st.none() | st.integers(0, 40),
    seed=st.integers(0, 2**32),
)
def test_always_ends_with_a_fully_validated_winner(
    candidates, epochs, folds, slots, failing, hurry_at, seed
):
    random = np.random.default_rng(seed)
    state = SearchState(make_rungs(epochs, folds), validation_size=100)
    simulation = simulate(state, candidates)
    sound = random.integers(candidates)  # this one never fails

    def train(trial):
        if len(simulation.started) == hurry_at:
            hurry(simulation)
        if trial.number != sound and random.random() < failing:
            return None, random.random()
        done = trial.epochs == epochs or random.random() < 0.1  # out of patience
        score = random.integers(5) / 4  # with many ties
        return FoldScore(trial.epochs, score, random.random(), done), random.exponential()

    winner = simulation.run(train, slots)

    results = {fold: trial.latest for fold, trial in state.candidates[winner].trials.items()}
    assert sorted(results) == list(range(folds))
    assert all(result.done for result in results.values())
    assert state.status(winner) == "complete"
    assert len(set(simulation.started)) == len(simulation.started)
    complete = [c for c in state.candidates if state.status(c.number) == "complete"]
    means = [np.mean([trial.latest.score for trial in c.trials.values()]) for c in complete]
    assert np.mean([result.score for result in results.values()]) == pytest.approx(max(means))
    if not simulation.budget.hurried:
        assert len(state.candidates) == candidates
        assert not state.unfinished


def test_no_winner_when_all_fail():
    assert simulate(SearchState(make_rungs(9, 5), 100), 4).run(lambda trial: (None, 1)) is None


@pytest.mark.parametrize("slots", [1, 2, 16])
def test_finds_the_best_for_a_fraction_of_the_work(slots):
    qualities = np.random.default_rng(0).uniform(0.3, 0.9, 40)
    state = SearchState(make_rungs(9, 5), 1000)
    assert simulate(state, 40).run(steady(qualities), slots) == qualities.argmax()
    epochs = sum(t.latest.epochs for c in state.candidates for t in c.trials.values())
    assert epochs < 40 * 45 / 5


@pytest.mark.parametrize(("second", "status"), [(0.799, "complete"), (0.7, "pruned")])
def test_the_second_finishes_unless_clearly_behind(second, status):
    state = SearchState(make_rungs(9, 5), 1000)
    simulate(state, 3).run(steady([0.8, second, 0.1]))
    assert [state.status(number) for number in range(3)] == ["complete", status, "pruned"]


def test_ties_go_to_the_lower_loss():
    state = SearchState([Rung(1, 1)], 100)
    assert simulate(state, 3).run(lambda t: (FoldScore(1, 0.5, [2, 1, 3][t.number], True), 1)) == 1


def test_a_fold_out_of_patience_climbs_for_free():
    simulation = simulate(SearchState(make_rungs(9, 2), 100), 1)
    simulation.run(lambda trial: (FoldScore(1, 0.5, 1, True), 1))
    assert [trial.fold for trial in simulation.started] == [0, 1]


def test_the_leaders_other_folds_run_side_by_side():
    simulation = simulate(SearchState(make_rungs(1, 5), 1000), 2)
    simulation.run(lambda trial: (FoldScore(1, [0.9, 0.1][trial.number], 1, True), 1), slots=4)
    assert simulation.state.seconds == 2


def test_a_rung_promotes_only_its_share_even_if_each_candidate_beats_the_last():
    state = SearchState(make_rungs(9, 5), 1000)
    assert simulate(state, 30).run(steady(np.linspace(0.3, 0.9, 30))) == 29
    assert sum(candidate.rung > 0 for candidate in state.candidates) <= 15


def test_the_defaults_win_however_slowly_they_start():
    def train(trial):
        score = 0.1 * trial.epochs if trial.number == 0 else 0.5 + trial.number / 1000
        return FoldScore(trial.epochs, score, 1, trial.epochs == 9), 1

    assert simulate(SearchState(make_rungs(9, 5), 1000), 30).run(train) == 0


def test_one_image_in_fifty_is_not_clearly_behind():
    def train(trial):
        score = [[1, 0.9], [0.98, 0.98]][trial.number][trial.fold]
        return FoldScore(1, score, 1, True), 1

    assert simulate(SearchState(make_rungs(1, 2), 50), 2).run(train) == 1


def test_idle_slots_train_folds_ahead_of_their_promotion():
    state = SearchState(make_rungs(9, 5), 1000)
    simulation = simulate(state, 3)
    assert simulation.run(steady([0.9, 0.5, 0.1]), slots=16) == 0
    assert simulation.state.seconds == 3  # a step for each length, and none for more folds


def test_the_search_does_not_wait_for_folds_that_prove_needless():
    def train(trial):
        result, _ = steady([0.9, 0.5, 0.1])(trial)
        return result, 100 if trial.number == 1 and trial.fold else 1

    simulation = simulate(SearchState(make_rungs(9, 5), 1000), 3)
    assert simulation.run(train, slots=16) == 0
    assert any(trial.number == 1 and trial.fold for trial in simulation.started)
    assert simulation.state.seconds < 100
    assert not simulation.scheduler.wants(simulation.state, simulation.budget, 1)


@pytest.mark.parametrize("hurry_at", [2, 10, 20])
def test_a_weak_candidate_whose_folds_are_quick_never_wins(hurry_at):
    state = SearchState(make_rungs(1, 5), 1000)
    simulation = simulate(state, 2)

    def train(trial):
        seconds = 1 if trial.number else 2 + trial.fold * 5
        return FoldScore(1, [0.9, 0.5][trial.number], 1, True), seconds

    def decide(state, budget, own=simulation.scheduler.decide):
        if state.seconds >= hurry_at:
            hurry(simulation)
        wanted = simulation.scheduler.wants(state, simulation.budget, 0)
        assert wanted or state.winner == 0 or state.seconds < 2
        return own(state, simulation.budget)

    simulation.scheduler.decide = decide
    assert simulation.run(train, slots=16) == 0


def test_the_scheduler_leaves_the_state_as_it_is():
    simulation = simulate(SearchState(make_rungs(9, 5), 1000), 9)

    def decide(state, budget, own=simulation.scheduler.decide):
        before = deepcopy(vars(state))
        decision = own(state, budget)
        assert vars(state) == before and own(state, budget) == decision
        return decision

    simulation.scheduler.decide = decide
    assert simulation.run(steady(np.linspace(0.3, 0.9, 9)), slots=3) == 8


@pytest.mark.parametrize("challenges", range(1, 8))
def test_pruned_defaults_never_win_because_time_ran_out(challenges):
    """Time allows the search its candidates, and then only so many more promotions."""
    state, left = SearchState(make_rungs(27, 5), 1000), iter(range(challenges))

    def allows(challenger, rung):
        return len(state.candidates) < 9 or state.unfinished or next(left, None) is not None

    def train(trial):
        return FoldScore(trial.epochs, 0.1 + trial.number / 20, 1, trial.epochs == 27), 1

    assert Simulator(state, Budget(9, SimpleNamespace(allows=allows))).run(train) != 0
