import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.search.ladder import Ladder
from orchestrator.search.ranking import Result
from orchestrator.search.replay import Replay
from orchestrator.search.rungs import Rung, make_rungs


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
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
    return lambda task: (Result(task.epochs, qualities[task.number], 1, task.epochs == 9), 1)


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
    ladder = Ladder(make_rungs(epochs, folds), validation_images=100)
    replay = Replay(ladder, candidates)
    sound = random.integers(candidates)  # this one never fails

    def train(task):
        ladder.hurried |= len(replay.tasks) == hurry_at
        if task.number != sound and random.random() < failing:
            return None, random.random()
        done = task.epochs == epochs or random.random() < 0.1  # out of patience
        score = random.integers(5) / 4  # with many ties
        return Result(task.epochs, score, random.random(), done), random.exponential()

    winner = replay.run(train, slots)

    results = ladder.climbers[winner].results
    assert sorted(results) == list(range(folds))
    assert all(result.done for result in results.values())
    assert ladder.state(winner) == "complete"
    assert len(set(replay.tasks)) == len(replay.tasks)
    complete = [c for c in ladder.climbers if ladder.state(c.number) == "complete"]
    means = [np.mean([result.merit for result in c.results.values()]) for c in complete]
    assert np.mean([result.merit for result in results.values()]) == pytest.approx(max(means))
    if not ladder.hurried:
        assert len(ladder.climbers) == candidates
        assert not ladder.climbing


def test_no_winner_when_all_fail():
    assert Replay(Ladder(make_rungs(9, 5), 100), 4).run(lambda task: (None, 1)) is None


@pytest.mark.parametrize("slots", [1, 2, 16])
def test_finds_the_best_for_a_fraction_of_the_work(slots):
    qualities = np.random.default_rng(0).uniform(0.3, 0.9, 40)
    ladder = Ladder(make_rungs(9, 5), 1000)
    assert Replay(ladder, 40).run(steady(qualities), slots) == qualities.argmax()
    epochs = sum(result.epochs for c in ladder.climbers for result in c.results.values())
    assert epochs < 40 * 45 / 5


@pytest.mark.parametrize(("second", "state"), [(0.799, "complete"), (0.7, "pruned")])
def test_the_second_finishes_unless_clearly_behind(second, state):
    ladder = Ladder(make_rungs(9, 5), 1000)
    Replay(ladder, 3).run(steady([0.8, second, 0.1]))
    assert [ladder.state(number) for number in range(3)] == ["complete", state, "pruned"]


def test_ties_go_to_the_lower_loss():
    ladder = Ladder([Rung(1, 1)], 100)
    assert Replay(ladder, 3).run(lambda t: (Result(1, 0.5, [2, 1, 3][t.number], True), 1)) == 1


def test_a_fold_out_of_patience_climbs_for_free():
    replay = Replay(Ladder(make_rungs(9, 2), 100), 1)
    replay.run(lambda task: (Result(1, 0.5, 1, True), 1))
    assert [task.fold for task in replay.tasks] == [0, 1]


def test_the_leaders_other_folds_run_side_by_side():
    replay = Replay(Ladder(make_rungs(1, 5), 1000), 2)
    replay.run(lambda task: (Result(1, [0.9, 0.1][task.number], 1, True), 1), slots=4)
    assert replay.elapsed == 2


def test_a_rung_promotes_a_third_even_if_each_candidate_beats_the_last():
    ladder = Ladder(make_rungs(9, 5), 1000)
    assert Replay(ladder, 30).run(steady(np.linspace(0.3, 0.9, 30))) == 29
    assert sum(climber.rung > 0 for climber in ladder.climbers) <= 10 + 3  # and the finish's


def test_the_defaults_win_however_slowly_they_start():
    def train(task):
        score = 0.1 * task.epochs if task.number == 0 else 0.5 + task.number / 1000
        return Result(task.epochs, score, 1, task.epochs == 9), 1

    assert Replay(Ladder(make_rungs(9, 5), 1000), 30).run(train) == 0


def test_one_image_in_fifty_is_not_clearly_behind():
    def train(task):
        score = [[1, 0.9], [0.98, 0.98]][task.number][task.fold]
        return Result(1, score, 1, True), 1

    assert Replay(Ladder(make_rungs(1, 2), 50), 2).run(train) == 1


def test_idle_slots_train_folds_ahead_of_their_promotion():
    ladder = Ladder(make_rungs(9, 5), 1000)
    replay = Replay(ladder, 3)
    assert replay.run(steady([0.9, 0.5, 0.1]), slots=16) == 0
    assert replay.elapsed == 3  # a step for each length, and none for more folds


def test_the_search_does_not_wait_for_folds_that_prove_needless():
    def train(task):
        result, _ = steady([0.9, 0.5, 0.1])(task)
        return result, 100 if task.number == 1 and task.fold else 1

    replay = Replay(Ladder(make_rungs(9, 5), 1000), 3)
    assert replay.run(train, slots=16) == 0
    assert any(task.number == 1 and task.fold for task in replay.tasks)
    assert replay.elapsed < 100
    assert not replay.ladder.wants(1)


@pytest.mark.parametrize("hurry_at", [2, 10, 20])
def test_a_weak_candidate_whose_folds_are_quick_never_wins(hurry_at):
    ladder = Ladder(make_rungs(1, 5), 1000)
    replay = Replay(ladder, 2)

    def train(task):
        seconds = 1 if task.number else 2 + task.fold * 5
        return Result(1, [0.9, 0.5][task.number], 1, True), seconds

    def next_task(host, own=ladder.next_task):
        ladder.hurried |= replay.elapsed >= hurry_at
        assert ladder.wants(0) or ladder.winner == 0 or replay.elapsed < 2
        return own(host)

    ladder.next_task = next_task
    assert replay.run(train, slots=16) == 0
