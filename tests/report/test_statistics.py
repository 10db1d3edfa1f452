import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from orchestrator.report.stats.inference import Estimate, across_folds_p, holm, paired_p
from orchestrator.report.stats.jackknife import leave_one_out
from orchestrator.report.stats.search import edge_of, importances, pareto_front
from orchestrator.study.space import Choices, Range
from tests.report.made import draw_labels, draw_probabilities, predictions_of
from trainables import metrics


def estimate(metric, labels, probabilities):
    value = metrics.score(metric, labels, probabilities)
    return Estimate(metric, value, predictions_of(labels, probabilities))


def quick_estimate(metric, labels, probabilities, groups=None):
    """Without scikit-learn's input checks, which would be most of a simulation's time."""
    predictions = predictions_of(labels, probabilities, groups)
    if metric == "auc":
        pairs = [(p[y == 1], p[y == 0]) for y, p in zip(labels.T, probabilities.T, strict=True)]
        value = np.mean([(present[:, None] > absent).mean() for present, absent in pairs])
    else:
        value = predictions.counts.f1.mean() if metric == "f1" else 1 - predictions.wrong.mean()
    return Estimate(metric, value, predictions)


def sample_of(metric, labels):
    return predictions_of(labels, np.eye(labels.max() + 1)[labels]).sample(metric)


def at_most_five_percent(alarms):
    """Allowing for the simulation's own noise."""
    return stats.binomtest(sum(alarms), len(alarms), 0.05, "greater").pvalue > 0.01


@pytest.mark.parametrize(
    ("metric", "multilabel"),
    [(metric, True) for metric in metrics.applicable(3, True)]
    + [(metric, False) for metric in metrics.applicable(3, False) if metric != "accuracy"],
)
def test_closed_form_jackknife_equals_rescoring_without_each_image(metric, multilabel):
    random = np.random.default_rng(0)
    labels = draw_labels(random, 14, 3, True) if multilabel else np.array([0, 1] * 6 + [1, 2])
    chances = draw_probabilities(random, labels, 3, 1).round(1).clip(0.05, 0.95)  # with ties
    expected = [
        metrics.score(metric, np.delete(labels, at, 0), np.delete(chances, at, 0))
        for at in range(len(labels))
    ]
    assert leave_one_out(metric, predictions_of(labels, chances)) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["accuracy", "top5"])
def test_shares_get_wilson_intervals_and_exact_mcnemar_tests(metric):
    random = np.random.default_rng(0)
    labels = draw_labels(random, 200, 12)
    one, other = (
        estimate(metric, labels, draw_probabilities(random, labels, 12, skill).round(1))
        for skill in (1, 1.3)
    )
    assert one.correct.mean() == one.value
    assert one.interval == pytest.approx(
        proportion_confint(one.correct.sum(), 200, method="wilson")
    )
    table = stats.contingency.crosstab(one.correct, other.correct).count
    assert paired_p(one, other) == pytest.approx(mcnemar(table, exact=True).pvalue)
    assert paired_p(one, one) == 1


def test_jackknife_of_a_mean_is_the_paired_t_test():
    random = np.random.default_rng(0)
    labels = draw_labels(random, 80, 3)
    chances = [draw_probabilities(random, labels, 3, skill) for skill in (1, 1.3)]
    losses = [-np.log(each[np.arange(80), labels].astype(float)) for each in chances]
    one, other = (estimate("loss", labels, each) for each in chances)
    assert paired_p(one, other) == pytest.approx(stats.ttest_rel(*losses).pvalue, rel=1e-3)
    low, high = stats.ttest_1samp(losses[0], 0).confidence_interval()
    unseen = one.mistake_losses.mean() * (1 - 0.025 ** (1 / 80))
    assert one.interval == pytest.approx((low, high + unseen))


def test_a_perfect_f1_is_no_certainty_and_four_answers_prove_nothing():
    labels = np.arange(400) % 2
    perfect = np.eye(2)[labels]
    flawed = np.r_[perfect[:4, ::-1], perfect[4:]]
    assert estimate("f1", labels, perfect).interval == pytest.approx(
        proportion_confint(400, 400, method="beta")
    )
    assert paired_p(estimate("f1", labels, perfect), estimate("f1", labels, flawed)) == 0.125


def test_holm_matches_statsmodels():
    p_values = [0.04, 0.001, 0.7, 0.012, 0.04, 0.9]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert holm([]) == []


@pytest.mark.parametrize(("metric", "multilabel"), [("accuracy", 0), ("f1", 0), ("auc", 1)])
def test_equal_models_are_rarely_called_different_and_better_ones_usually(metric, multilabel):
    random = np.random.default_rng(0)

    def any_differ(skills):
        labels = draw_labels(random, 200, 3, multilabel)
        hard = random.normal(size=(200, 3))
        a, b, c = (
            quick_estimate(metric, labels, draw_probabilities(random, labels, 3, skill, hard))
            for skill in skills
        )
        return min(holm([paired_p(a, b), paired_p(a, c), paired_p(b, c)])) < 0.05

    assert at_most_five_percent([any_differ([2, 2, 2]) for _ in range(400)])
    assert np.mean([any_differ([2, 2, 3.2]) for _ in range(30)]) > 0.8


@pytest.mark.parametrize(("metric", "multilabel"), [("f1", False), ("auc", True)])
def test_jackknife_intervals_hold_the_true_score(metric, multilabel):
    random = np.random.default_rng(0)

    def sample(images):
        labels = draw_labels(random, images, 3, multilabel)
        return labels, draw_probabilities(random, labels, 3)

    truth = metrics.score(metric, *sample(100_000))
    intervals = [quick_estimate(metric, *sample(150)).interval for _ in range(400)]
    misses = [not low <= truth <= high for low, high in intervals]
    assert at_most_five_percent(misses)
    assert np.mean(misses) > 0.02


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_intervals_and_tests_hold_when_groups_err_together(metric):
    random = np.random.default_rng(0)

    def two_equal_models(count, known=True):
        groups = np.arange(count).repeat(random.integers(2, 20, count))
        labels = (np.arange(count) % 3)[groups]
        for _ in range(2):
            quirks = 2 * random.normal(size=(count, 3))[groups]
            chances = draw_probabilities(random, labels, 3, 3, quirks)
            yield quick_estimate(metric, labels, chances, groups if known else None)

    truth = next(two_equal_models(30_000)).value
    pairs = [[*two_equal_models(40)] for _ in range(300)]
    misses = [not one.interval[0] <= truth <= one.interval[1] for one, _ in pairs]
    assert at_most_five_percent(misses)
    assert np.mean(misses) > 0.005
    assert at_most_five_percent([paired_p(*pair) < 0.05 for pair in pairs])
    assert np.mean([paired_p(*two_equal_models(40, known=False)) < 0.05 for _ in range(50)]) > 0.2


@pytest.mark.parametrize("rare", [1, 2, 4])
def test_a_class_in_few_groups_makes_a_mean_over_classes_unsure(rare):
    random, groups = np.random.default_rng(0), np.arange(30).repeat(20)
    labels = (groups < rare).astype(int)

    def model():
        right = random.random(600) < random.beta(3, 1, 30)[groups]  # 0.75 on average
        predictions = predictions_of(labels, np.eye(2)[np.where(right, labels, 1 - labels)], groups)
        return Estimate("balanced_accuracy", predictions.counts.recall.mean(), predictions)

    intervals = [model().interval or (0, 1) for _ in range(200)]
    assert at_most_five_percent([not low <= 0.75 <= high for low, high in intervals])
    assert at_most_five_percent([paired_p(model(), model()) < 0.05 for _ in range(200)])


def test_one_mistake_does_not_narrow_a_grouped_interval():
    labels, groups = np.arange(500) % 2, np.arange(500) // 50
    perfect, flawed = (
        quick_estimate("accuracy", labels, np.eye(2)[answers], groups).interval
        for answers in (labels, np.r_[1, labels[1:]])
    )
    assert flawed[0] < perfect[0]


@pytest.mark.parametrize("count", [1, 5])
def test_a_perfect_score_on_a_few_groups_counts_each_group_once(count):
    labels = np.arange(100) % 2
    perfect = quick_estimate("accuracy", labels, np.eye(2)[labels], np.arange(100) % count)
    assert perfect.interval == pytest.approx(proportion_confint(count, count, method="beta"))
    assert paired_p(perfect, perfect) == 1


def test_fold_test_is_the_paired_t_test_with_a_wider_variance():
    one, other = [0.86, 0.88, 0.85, 0.87, 0.89], [0.85, 0.86, 0.85, 0.84, 0.88]
    many = sample_of("accuracy", np.arange(50_000) % 2)
    for shared in (5, 3):
        plain = stats.ttest_rel(one[:shared], other[:shared])
        t = plain.statistic / np.sqrt(1 + shared / 4)
        assert across_folds_p(one, other[:shared], 5, many) == pytest.approx(
            2 * stats.t.sf(t, shared - 1)
        )


def test_equal_learners_are_rarely_separable_across_overlapping_folds():
    """Two nearest-mean classifiers, each on its own equally telling features."""
    random, labels, fold_ids = np.random.default_rng(0), np.arange(200) % 2, np.arange(200) % 5

    def fold_scores():
        x = random.normal(size=(200, 4)) + 0.6 * labels[:, None]
        for fold in range(5):
            means = [x[(fold_ids != fold) & (labels == each)].mean(0) for each in (0, 1)]
            answers = (x - np.mean(means, 0)) @ (means[1] - means[0]) > 0
            yield (answers == labels)[fold_ids == fold].mean()

    sample = sample_of("accuracy", labels)
    p_values = [across_folds_p([*fold_scores()], [*fold_scores()], 5, sample) for _ in range(500)]
    assert np.mean(np.array(p_values) < 0.05) <= 0.05


def test_importance_finds_the_parameter_that_matters():
    random = np.random.default_rng(0)
    params = [
        {"lr": 10 ** random.uniform(-5, -1), "idle": random.random(), "fixed": 1}
        | {"kind": random.choice(["a", "b"])}
        | ({"conditional": random.random()} if at % 2 else {})
        for at in range(40)
    ]
    shares = importances(params, [-abs(np.log10(each["lr"]) + 3.5) for each in params])
    assert shares["lr"] > 0.6
    assert "fixed" not in shares
    assert sum(shares.values()) == pytest.approx(1)
    assert importances(params, [1.0] * 40) == importances(params[:3], [1, 2, 3]) == {}


@pytest.mark.parametrize("values", [["a", "b", [1, 2]], [None, 0.1, 0.9]])
def test_importance_finds_a_categorical_or_conditional_parameter_among_few_candidates(values):
    random = np.random.default_rng(0)
    params = [{"idle": random.random(), "key": values[i % 3]} for i in range(12)]
    params = [{key: value for key, value in each.items() if value is not None} for each in params]
    assert [*importances(params, [i % 3 for i in range(12)])] == ["key", "idle"]


@pytest.mark.parametrize(
    ("dimension", "value", "edge"),
    [
        (Range(low=1e-4, high=1e-1, log=True), 1.2e-4, "lower"),
        (Range(low=1e-4, high=1e-1, log=True), 1e-3, None),
        (Range(low=1e-4, high=1e-1), 1e-3, "lower"),
        (Range(low=2, high=5), 5, "upper"),
        (Range(low=0, high=10, step=4), 8, "upper"),
        (Range(low=3, high=3), 3, None),
        (Choices(choices=[32, 64, 16]), 64, "upper"),
        (Choices(choices=[32, 64, 16]), 32, None),
        (Choices(choices=[32, 64]), 64, None),
        (Choices(choices=["a", "b", "c"]), "a", None),
    ],
)
def test_edges(dimension, value, edge):
    assert edge_of(dimension, value) == edge


def test_pareto_front_keeps_what_nothing_smaller_beats():
    assert pareto_front([30, 10, 20, 10, 40, 50], [0.9, 0.5, 0.6, 0.7, 0.9, 0.95]) == [3, 0, 5]
