"""Means over training seeds, verdicts that allow for them, and the ablation table."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score
from statsmodels.stats.weightstats import CompareMeans, DescrStatsW

from orchestrator.report.stats.inference import paired_p
from orchestrator.report.stats.seeds import SeedMean, difference
from orchestrator.state.summary import Repeat
from tests.report.made import Read, draw_labels, draw_probabilities, made
from tests.report.test_statistics import at_most_five_percent, quick_estimate
from trainables.errors import InputError


def recipe(random, metric, labels, hard, seeds, skill=2.0, spread=0.15):
    """Each seed has a skill of its own, and its own luck with each image."""
    skills = random.normal(skill, spread, seeds)
    chances = [draw_probabilities(random, labels, 3, each, hard) for each in skills]
    return SeedMean.of([quick_estimate(metric, labels, each) for each in chances])


def simulate(metric, images, seeds, spreads, runs, lead=0):
    random = np.random.default_rng(0)
    for _ in range(runs):
        labels, hard = draw_labels(random, images, 3), random.normal(size=(images, 3))
        one = recipe(random, metric, labels, hard, seeds[0], 2 + lead, spreads[0])
        yield one, recipe(random, metric, labels, hard, seeds[1], 2, spreads[1])


@pytest.mark.parametrize(
    ("metric", "images", "seeds", "spreads"),
    [
        ("accuracy", 3000, (2, 2), (0.2, 0.2)),  # where seeds are most of the noise
        ("accuracy", 3000, (3, 1), (0.2, 0.2)),
        ("accuracy", 100, (3, 3), (0.02, 0.02)),  # where images are
        ("f1", 500, (3, 3), (0.2, 0.02)),
    ],
)
def test_equal_recipes_are_rarely_called_different(metric, images, seeds, spreads):
    found = [difference(*pair) for pair in simulate(metric, images, seeds, spreads, 150)]
    assert at_most_five_percent([each.p < 0.05 for each in found])
    assert at_most_five_percent([not each.interval[0] <= 0 <= each.interval[1] for each in found])


def test_a_test_of_single_models_mistakes_seeds_for_recipes_and_repeats_find_real_gaps():
    pairs = simulate("accuracy", 3000, (1, 1), (0.2, 0.2), 40)
    assert np.mean([paired_p(*pair) < 0.05 for pair in pairs]) > 0.3
    pairs = simulate("accuracy", 1000, (5, 5), (0.1, 0.1), 20, lead=0.5)
    assert np.mean([difference(*pair).p < 0.05 for pair in pairs]) > 0.8


def test_with_many_images_it_is_welchs_test_on_the_seeds():
    ((one, other),) = simulate("accuracy", 200_000, (3, 4), (0.4, 0.3), 1, lead=0.3)
    scores = [[each.value for each in side.by_seed] for side in (one, other)]
    found, welch = difference(one, other), CompareMeans(*map(DescrStatsW, scores))
    assert found.p == pytest.approx(stats.ttest_ind(*scores, equal_var=False).pvalue, rel=0.02)
    assert found.interval == pytest.approx(welch.tconfint_diff(usevar="unequal"), abs=5e-4)


def test_with_one_seed_the_interval_is_that_of_the_paired_differences():
    ((one, other),) = simulate("accuracy", 1000, (1, 1), (0, 0), 1)
    paired = DescrStatsW(one.correct.astype(float) - other.correct)
    assert difference(one, other).interval == pytest.approx(paired.tconfint_mean())
    assert difference(one, other).p == paired_p(one, other)
    low, high = difference(one, one).interval
    assert -low == high > 0.003


def test_four_images_prove_nothing_however_many_seeds_agree_on_them():
    labels = np.arange(1000) % 3
    one, other = (
        np.eye(3)[np.where(np.arange(1000) < n, 2 - labels // 2 * 2, labels)] for n in (0, 4)
    )
    for seeds in (1, 3):
        sides = (SeedMean.of([quick_estimate("accuracy", labels, p)] * seeds) for p in (one, other))
        gap, (low, _), p = difference(*sides)
        assert (gap, p) == pytest.approx((0.004, 0.125)) and low <= 0


def accuracies(sweep):
    labels, own = sweep.tested
    return [accuracy_score(labels, each.argmax(1)) for each in (own, *sweep.repeats.values())]


def test_tables_give_the_mean_and_spread_over_seeds():
    sweeps = made("a", skill=3).with_seeds(3, 3), made("b", skill=1, seed=1).with_seeds(1, 1)
    report, scores = Read(*sweeps), list(map(accuracies, sweeps))
    assert report.column("comparison-digits", "Accuracy") == pytest.approx(np.mean(scores, 1))
    spreads = report.column("comparison-digits", "Accuracy standard deviation")
    assert spreads == pytest.approx(np.std(scores, 1, ddof=1))
    assert report.column("cross-validation", "Test") == pytest.approx(np.mean(scores, 1))
    assert f"{np.mean(scores[0]):.2%} ± {spreads[0]:.2%} over 3 seeds" in report.text
    assert "significantly better than b. This verdict allows for training seeds" in report.text


def test_a_verdict_says_what_it_makes_of_seeds():
    one, other = made("a", skill=3), made("b", seed=1)
    assert "This verdict is about these trained models." in Read(one, other).text
    assert "though b had only one seed" in Read(one.with_seeds(3), other).text
    frozen = [
        made(name, origin="frozen", model={"name": "features", "backbone": "resnet18"}, train={})
        for name in "ab"
    ]
    assert "seed" not in Read(*frozen).text
    best = one.summary.best.model_copy(update={"repeats": [Repeat(seed=1, test=None)]})
    assert "a diverged with seed 1" in Read(one.changed(best=best)).text


def test_an_ablation_gives_each_variants_difference_from_the_reference():
    skills = {"s/reference": 2, "s/no-flip": 0.7, "s/wider": 2}
    sweeps = [
        made(name, skill=skill, seed=n).with_seeds(skill, skill, seed=n)
        for n, (name, skill) in enumerate(skills.items())
    ]
    report, means = Read(*sweeps), np.mean(list(map(accuracies, sweeps)), 1)
    rows = report.rows("ablation-s-reference")
    assert [row["Verdict"] for row in rows] == ["", "worse", "tied"]
    assert report.column("ablation-s-reference", "Difference")[1:] == pytest.approx(
        means[1:] - means[0]
    )
    assert float(rows[1]["Difference high"]) < 0 < float(rows[2]["Difference high"])

    turned = Read(*sweeps, reference="no-flip").rows("ablation-s-no-flip")
    assert [row["Verdict"] for row in turned] == ["", "better", "better"]
    with pytest.raises(InputError, match="Did you mean 's/wider'"):
        Read(*sweeps, reference="s/wide")
