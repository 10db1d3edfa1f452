"""What a constant answer scores, and whether a winner does better by more than noise.

`sweep show` runs this, so it is in closed form, without scikit-learn or SciPy.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from orchestrator.scores.sample_size import Sample
from orchestrator.state.summary import Baseline, Summary
from orchestrator.state.workspace import SweepFolder
from orchestrator.wording import metric_name, score_text
from trainables import metrics
from trainables.evidence import Evidence, open_arrays

_RISK = 0.05  # the probability that a model which ignores the images beats the baseline
_TINY = 1e-9
_BEST_WITH_ALL_YES = ("precision", "recall", "f1")  # for multi-label data


def baseline_of(summary: Summary, evidence: Mapping[str, np.ndarray]) -> Baseline:
    """The baseline of a sweep's winner, from the arrays of its `Evidence`."""
    assert summary.best is not None
    subset = "test" if summary.metric in (summary.best.test or {}) else "validation"
    rows, labels = evidence[f"{subset}_rows"], evidence["labels"]
    classes, multilabel = len(summary.classes), labels.ndim == 2
    groups = evidence["groups"][rows] if "groups" in evidence else rows  # version 0.1 stored none
    sample = Sample(
        summary.metric,
        multilabel,
        metrics.truth_of(labels[rows], classes),
        metrics.predicted_classes(evidence[f"{subset}_probabilities"], multilabel),
        _groups_by_label(groups, labels[rows], classes),
    )
    trained = metrics.truth_of(labels[_training_rows(evidence["fold_ids"], rows)], classes)
    prior = _shares(trained == 1, trained)
    score = constant_score(sample, prior)
    guess = max(score, _guess_score(sample))
    # A validation score is the best of several, so each candidate had a chance to be lucky.
    tries = 1 if subset == "test" else len(summary.candidates)
    return Baseline(
        answer=_describe_constant(sample, prior, summary.classes),
        images=subset,
        score=score,
        guess=guess,
        beaten=beats(sample, _winners_score(summary, subset), guess, tries),
    )


def _groups_by_label(groups: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Split each group by label, since one guess for a group gets only one label right."""
    return groups if labels.ndim == 2 else groups * classes + labels


def with_baseline(summary: Summary, folder: SweepFolder) -> Summary:
    """Add the winner's baseline, reading only the arrays that it needs from the workspace."""
    if summary.best is not None:
        file = folder.winner(summary.best.key) / "evidence" / Evidence.file
        # A running extension may have replaced this winner since the ledger was read.
        with suppress(FileNotFoundError), open_arrays(file) as arrays:
            summary.best.baseline = baseline_of(summary, arrays)
    return summary


def baseline_warning(summary: Summary, baseline: Baseline) -> str:
    """The words that follow a winner's name, if it has not beaten its baseline."""
    metric, score = summary.metric, _winners_score(summary, baseline.images)
    own, constant, guess = (score_text(metric, s) for s in (score, baseline.score, baseline.guess))
    scored = f"allowing for noise: {baseline.images} {metric_name(metric)} {own} against"
    leads = own != guess and metrics.merit(metric, score - baseline.guess) > 0
    better = "is not clearly better" if leads else "is no better"
    text = f"{better} than {baseline.answer}, {scored} a baseline of {constant}."
    if guess != constant and own != constant and score > baseline.score:
        text = f"{better} than guessing, {scored} {guess}, and {constant} by {baseline.answer}."
    if leads:
        text += " There are too few independent images to tell that lead from luck."
    return text


def _winners_score(summary: Summary, subset: str) -> float:
    assert summary.best is not None
    return (summary.best.test or {})[summary.metric] if subset == "test" else summary.best.mean


def _training_rows(fold_ids: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """In cross-validation without a test set, every image is both trained on and scored."""
    development = np.flatnonzero(fold_ids >= 0)
    others = np.setdiff1d(development, scored)
    return others if len(others) else development


def _shares(marked: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(K,): the share of images that are marked, among those whose truth is known."""
    known = truth >= 0
    return (marked & known).sum(0) / known.sum(0).clip(1)


def _describe_constant(sample: Sample, prior: np.ndarray, classes: list[str]) -> str:
    if sample.metric in metrics.FROM_PROBABILITIES:
        return "always answering with the classes' shares of the training images"
    if sample.metric == "top5":
        return "always answering the five commonest classes"
    if not sample.multilabel:
        return f"always answering the commonest class, '{classes[prior.argmax()]}'"
    if sample.metric in _BEST_WITH_ALL_YES:
        return "always answering yes to every class"
    return "always giving each class its commonest answer"


def constant_score(sample: Sample, prior: np.ndarray) -> float:
    """The score of the metric's constant answer. `prior` is each class's share in training."""
    shares = _shares(sample.truth == 1, sample.truth)
    if sample.metric == "auc":
        return 0.5
    if sample.metric == "average_precision":
        return _mean(shares[(shares > 0) & (shares < 1)])
    if sample.metric == "loss":
        return _constant_loss(sample, shares, prior)
    predicted = _constant_prediction(sample, prior)
    if not sample.by_class:  # accuracy or top-5
        return float(shares[predicted].sum())
    counts = metrics.Confusion.per_image(sample.truth, predicted).total()
    scores = counts.class_scores(sample.metric, sample.multilabel)
    return _mean(scores[~np.isnan(scores)])


def _constant_loss(sample: Sample, shares: np.ndarray, prior: np.ndarray) -> float:
    if not sample.multilabel:
        return float(shares @ metrics.losses(prior))
    losses = shares * metrics.losses(prior) + (1 - shares) * metrics.losses(1 - prior)
    return _mean(losses[(sample.truth >= 0).any(0)])


def _constant_prediction(sample: Sample, prior: np.ndarray) -> np.ndarray:
    """(K,): the classes that the baseline predicts for every image."""
    if sample.multilabel:
        return np.ones(len(prior), bool) if sample.metric in _BEST_WITH_ALL_YES else prior > 0.5
    commonest = np.argsort(-prior, kind="stable")[: 5 if sample.metric == "top5" else 1]
    return np.isin(np.arange(len(prior)), commonest)


def _guess_score(sample: Sample) -> float:
    """What random answers score on average, where that can be more than a constant does."""
    shares = _shares(sample.truth == 1, sample.truth)
    if sample.metric == "accuracy":  # the model's own answers, shuffled among the images
        predicted = _shares(sample.predicted, sample.truth)
        agreed = shares * predicted + (1 - shares) * (1 - predicted)
        known = (sample.truth >= 0).any(0)
        return _mean(agreed[known]) if sample.multilabel else float(shares @ predicted)
    if sample.metric == "average_precision":
        return _mean(_random_ranking(shares, len(sample.truth))[(shares > 0) & (shares < 1)])
    if sample.by_class and not sample.multilabel and sample.metric != "auc":
        return 1 / np.count_nonzero(shares)
    return 0.0


def _random_ranking(shares: np.ndarray, images: int) -> np.ndarray:
    """The expected average precision, which with few images is well above a class's share."""
    harmonic = (1 / np.arange(1, images + 1)).sum()
    return shares + (1 - shares) * (harmonic - 1) / max(images - 1, 1)


def beats(sample: Sample, score: float, guess: float, tries: int = 1) -> bool:
    """A one-sided likelihood-ratio test: luck reaches a ratio of 20 at most once in 20 times.

    A gain in loss is the log of that ratio for one image. For a share, it is Chernoff's bound.
    """
    gain = guess - score if sample.metric == "loss" else _divergence(score, guess)
    return sample.conservative_size * gain > math.log(tries / _RISK)


def _divergence(score: float, guess: float) -> float:
    """The KL divergence between two Bernoulli rates; 0 unless the score is the higher."""
    score, guess = (min(max(each, _TINY), 1 - _TINY) for each in (score, guess))
    if score <= guess:
        return 0.0
    return score * math.log(score / guess) + (1 - score) * math.log((1 - score) / (1 - guess))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0
