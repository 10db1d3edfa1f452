"""Scores from labels and probabilities, as scikit-learn defines them.

Labels are class numbers (N,), or for multi-label data (N, K) of 1, 0 and -1, where -1 leaves the
image out for that class. A multi-label score is the mean of its per-class scores.
"""

from typing import Literal, get_args

import numpy as np

Metric = Literal[
    "accuracy",
    "top5",
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
    "auc",
    "average_precision",
    "loss",
]
METRICS: tuple[Metric, ...] = get_args(Metric)
_RANKING = ("auc", "average_precision")


def probabilities_of(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    logits = logits.astype(np.float64)
    if multilabel:
        return np.exp(-np.logaddexp(0, -logits))
    scaled = np.exp(logits - logits.max(1, keepdims=True))
    return scaled / scaled.sum(1, keepdims=True)


def truth_of(labels: np.ndarray, classes: int) -> np.ndarray:
    """(N, K) of 1, 0 and -1, for either kind of labels."""
    return labels if labels.ndim == 2 else (labels[:, None] == np.arange(classes)).astype(np.int8)


def claims_of(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """(N, K): the classes that a model answers with."""
    if multilabel:
        return probabilities > 0.5
    return truth_of(probabilities.argmax(1), probabilities.shape[1]) == 1


def confidence_of(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """The top probability; with several labels, the certainty of the least certain class."""
    chances = probabilities.astype(np.float64)
    return np.maximum(chances, 1 - chances).min(1) if multilabel else chances.max(1)


def mistaken(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Which images are wrong; with several labels, in any class whose truth is known."""
    if labels.ndim == 1:
        return probabilities.argmax(1) != labels
    return (((probabilities > 0.5) != labels) & (labels >= 0)).any(1)


def worst_mistakes(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The places of the wrong images, the most confident wrong answer first."""
    wrong = np.flatnonzero(mistaken(labels, probabilities))
    stated = probabilities if labels.ndim == 1 else np.abs(probabilities - labels) * (labels >= 0)
    return wrong[np.argsort(-stated[wrong].max(1), kind="stable")]


def losses(chances: np.ndarray) -> np.ndarray:
    """Of the probabilities that were given to the truth."""
    tiny = np.finfo(chances.dtype).eps
    return -np.log(chances.clip(tiny, 1 - tiny).astype(np.float64))


def merit(metric: str, value: float) -> float:
    """The value on a scale where more is always better."""
    return -value if metric == "loss" else value


def applicable(classes: int, multilabel: bool) -> list[Metric]:
    return [name for name in METRICS if name != "top5" or (classes > 5 and not multilabel)]


def score_all(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Every metric that is defined on these images."""
    names = applicable(probabilities.shape[1], labels.ndim == 2)
    scores = {name: score(name, labels, probabilities) for name in names}
    return {name: value for name, value in scores.items() if np.isfinite(value)}


def score(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> float:
    if labels.ndim == 2 or metric in _RANKING:
        scores = per_class(metric, labels, probabilities)
        defined = scores[~np.isnan(scores)]
        return float(defined.mean()) if len(defined) else float("nan")
    return _single_label(metric, labels, probabilities, "macro")


def per_class(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each class against the rest, decided at 0.5; NaN where the metric is undefined."""
    labels = truth_of(labels, probabilities.shape[1])
    return np.array(
        [
            _binary(metric, truth[truth >= 0].astype(int), chance[truth >= 0])
            for truth, chance in zip(labels.T, probabilities.T, strict=True)
        ]
    )


def _binary(metric: str, truth: np.ndarray, chance: np.ndarray) -> float:
    if not len(truth) or (metric in _RANKING and truth.min() == truth.max()):
        return float("nan")
    if metric in _RANKING:
        from sklearn.metrics import average_precision_score, roc_auc_score

        return float((roc_auc_score if metric == "auc" else average_precision_score)(truth, chance))
    return _single_label(metric, truth, np.stack([1 - chance, chance], 1), "binary")


def _single_label(metric: str, labels: np.ndarray, chances: np.ndarray, average: str) -> float:
    predicted = chances.argmax(1)
    # Every epoch needs these two, and importing scikit-learn would delay each slot by a second.
    if metric == "accuracy":
        return float(np.mean(predicted == labels))
    if metric == "loss":
        return float(losses(chances[np.arange(len(labels)), labels]).mean())

    from sklearn import metrics

    if metric == "top5":
        classes = np.arange(chances.shape[1])
        return float(metrics.top_k_accuracy_score(labels, chances, k=5, labels=classes))
    if metric == "balanced_accuracy":
        present = np.unique(labels)
        return float(metrics.recall_score(labels, predicted, labels=present, average="macro"))
    scorer = getattr(metrics, f"{metric}_score")
    return float(scorer(labels, predicted, average=average, zero_division=0))
