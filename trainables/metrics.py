"""Scores from labels and probabilities, as scikit-learn defines them.

Labels are class numbers (N,), or for multi-label data (N, K) of 1, 0 and -1, where -1 leaves the
image out for that class. A multi-label score is the mean of its per-class scores.

Slots and `sweep show` import this, and scikit-learn takes over a second to load. So it is imported
only for AUC, average precision and top-5.
"""

from typing import Literal, NamedTuple, Self, get_args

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
MEANS_OVER_IMAGES = ("accuracy", "top5", "loss")  # with one label an image
FROM_PROBABILITIES = ("auc", "average_precision", "loss")  # others need only the predicted classes


class Confusion(NamedTuple):
    """Each class against the rest: true and false positives and negatives, in arrays of one shape.

    The scores work element by element, so the jackknife can have one per left-out image.
    """

    tp: np.ndarray
    fn: np.ndarray
    fp: np.ndarray
    tn: np.ndarray

    @classmethod
    def per_image(cls, truth: np.ndarray, predicted: np.ndarray) -> Self:
        """(N, K) flags. An image whose truth is unknown has none of the four."""
        positive, negative, rest = truth == 1, truth == 0, ~predicted
        return cls(positive & predicted, positive & rest, negative & predicted, negative & rest)

    def total(self) -> "Confusion":
        """(K,) counts, from flags per image."""
        return Confusion(*(flags.sum(0) for flags in self))

    @property
    def positives(self) -> np.ndarray:
        return self.tp + self.fn

    @property
    def negatives(self) -> np.ndarray:
        return self.fp + self.tn

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.tp, self.tp + self.fp, 0)

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.tp, self.positives, 0)

    @property
    def f1(self) -> np.ndarray:
        return ratio(2 * self.tp, 2 * self.tp + self.fn + self.fp, 0)

    @property
    def accuracy(self) -> np.ndarray:
        return ratio(self.tp + self.tn, self.positives + self.negatives)

    def class_scores(self, metric: str, multilabel: bool) -> np.ndarray:
        """The terms of the metric's mean over classes; NaN for a class that it leaves out."""
        if metric == "balanced_accuracy" and not multilabel:
            return np.where(self.positives > 0, self.recall, np.nan)
        if metric == "balanced_accuracy":
            specificity = ratio(self.tn, self.negatives, 0)
            terms = (self.positives > 0).astype(int) + (self.negatives > 0)
            return ratio(self.recall + specificity, terms)
        seen = self.positives + (self.negatives if multilabel else self.fp)
        return np.where(seen > 0, getattr(self, metric), np.nan)


def ratio(part: np.ndarray, whole: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(whole), float(otherwise)), where=whole > 0)


def probabilities_of(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    logits = logits.astype(np.float64)
    if multilabel:
        return np.exp(-np.logaddexp(0, -logits))
    scaled = np.exp(logits - logits.max(1, keepdims=True))
    return scaled / scaled.sum(1, keepdims=True)


def truth_of(labels: np.ndarray, classes: int) -> np.ndarray:
    """(N, K) of 1, 0 and -1, for either kind of labels."""
    return labels if labels.ndim == 2 else (labels[:, None] == np.arange(classes)).astype(np.int8)


def predicted_classes(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """(N, K) flags: the most likely class, or with several labels each class above 0.5."""
    if multilabel:
        return probabilities > 0.5
    return truth_of(probabilities.argmax(1), probabilities.shape[1]) == 1


def confidence_of(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """The top probability; with several labels, the certainty of the least certain class."""
    p = probabilities.astype(np.float64)
    return np.maximum(p, 1 - p).min(1) if multilabel else p.max(1)


def mistaken(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Which images are wrong; with several labels, in any class whose truth is known."""
    if labels.ndim == 1:
        return probabilities.argmax(1) != labels
    return (((probabilities > 0.5) != labels) & (labels >= 0)).any(1)


def worst_mistakes(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The indices of the wrong images, the most confident mistake first."""
    wrong = np.flatnonzero(mistaken(labels, probabilities))
    confidence = (
        probabilities if labels.ndim == 1 else np.abs(probabilities - labels) * (labels >= 0)
    )
    return wrong[np.argsort(-confidence[wrong].max(1), kind="stable")]


def losses(probabilities: np.ndarray) -> np.ndarray:
    """Cross-entropy, from the probabilities that were given to the true labels."""
    tiny = np.finfo(probabilities.dtype).eps
    return -np.log(probabilities.clip(tiny, 1 - tiny).astype(np.float64))


def binary_losses(truth: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Each image's loss in one class."""
    return losses(np.where(truth == 1, probability, 1 - probability))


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
    if labels.ndim == 1 and metric in MEANS_OVER_IMAGES:
        return _mean_over_images(metric, labels, probabilities)
    scores = per_class(metric, labels, probabilities)
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if len(defined) else float("nan")


def per_class(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each class against the rest; NaN where the metric is undefined."""
    truth, multilabel = truth_of(labels, probabilities.shape[1]), labels.ndim == 2
    if metric not in FROM_PROBABILITIES:
        counts = Confusion.per_image(truth, predicted_classes(probabilities, multilabel)).total()
        return counts.class_scores(metric, multilabel)
    columns = zip(truth.T, probabilities.T, strict=True)
    return np.array([_binary_score(metric, y[y >= 0].astype(int), p[y >= 0]) for y, p in columns])


def _binary_score(metric: str, truth: np.ndarray, probability: np.ndarray) -> float:
    if not len(truth):
        return float("nan")
    if metric == "loss":
        return float(binary_losses(truth, probability).mean())
    if truth.min() == truth.max():
        return float("nan")

    from sklearn.metrics import average_precision_score, roc_auc_score

    scorer = roc_auc_score if metric == "auc" else average_precision_score
    return float(scorer(truth, probability))


def _mean_over_images(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> float:
    if metric == "accuracy":
        return float(np.mean(probabilities.argmax(1) == labels))
    if metric == "loss":
        return float(losses(probabilities[np.arange(len(labels)), labels]).mean())

    from sklearn.metrics import top_k_accuracy_score

    classes = np.arange(probabilities.shape[1])
    return float(top_k_accuracy_score(labels, probabilities, k=5, labels=classes))
