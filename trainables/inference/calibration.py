"""Temperature scaling, which turns logits, SVM margins or votes into calibrated probabilities."""

from dataclasses import dataclass

import numpy as np

from trainables.metrics import probabilities_of

_SCALES = (0.02, 50.0)


@dataclass(frozen=True)
class Calibration:
    """probabilities = softmax(scale × logits), or per class sigmoid(scale × logit + offset)."""

    scale: list[float]
    offset: list[float]  # zero, except in multi-label winners that version 0.1 stored
    multilabel: bool

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        scaled = logits * np.array(self.scale) + np.array(self.offset)
        return probabilities_of(scaled, self.multilabel)


def calibrate(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """Fit a scale to validation predictions.

    A scale without an offset changes no predicted label, so the test scores the same classifier
    that the search chose.
    """
    if labels.ndim == 1:
        return Calibration([_scale(logits, labels)], [0.0], False)
    columns = [(z[y >= 0], y[y >= 0]) for z, y in zip(logits.T, labels.T, strict=True)]
    scales = [_scale(np.stack([np.zeros_like(z), z], 1), y) for z, y in columns]
    return Calibration(scales, [0.0], True)


def _scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The inverse temperature with the least cross-entropy.

    Targets are smoothed as in Platt scaling: a hundred right answers justify 99%, not 100%.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logits, smoothing = logits.astype(np.float64), 2 / (len(labels) + 2)
    wanted = (1 - smoothing) * logits[np.arange(len(labels)), labels] + smoothing * logits.mean(1)
    fit = minimize_scalar(
        lambda log: np.mean(logsumexp(np.exp(log) * logits, 1) - np.exp(log) * wanted),
        bounds=np.log(_SCALES),
        method="bounded",
    )
    return float(np.exp(fit.x))
