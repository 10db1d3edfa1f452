"""Labels that are probably wrong, judged by predictions of models that did not train on them.

The rule is that of confident learning (Northcutt, Jiang and Chuang, 2021): an image is suspected
if the model prefers another class, and is at least as sure of it as it is, on average, for the
images that carry that class's label. That says little of a weak model, so the other class must
also be likelier than not.
"""

from typing import NamedTuple

import numpy as np

from trainables.metrics import ratio, truth_of


class Suspects(NamedTuple):
    """The likeliest error first."""

    indices: np.ndarray
    classes: np.ndarray  # the one to give the image; with several labels, to add or to remove
    confidences: np.ndarray  # in that change


def suspected_errors(labels: np.ndarray, probabilities: np.ndarray) -> Suspects:
    truth, images = truth_of(labels, probabilities.shape[1]), np.arange(len(labels))
    against = _sure_of(probabilities, truth == 1) * (truth == 0)
    if labels.ndim == 2:
        against += _sure_of(1 - probabilities, truth == 0) * (truth == 1)
        rival = 0.5
    else:
        rival = probabilities[images, labels]
    confidences, margins = against.max(1), against.max(1) - rival
    suspected = np.flatnonzero(margins > 0)
    order = suspected[np.argsort(-margins[suspected], kind="stable")]
    return Suspects(order, against.argmax(1)[order], confidences[order])


def _sure_of(probabilities: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The probabilities that reach their class's mean over its own images, and 0 for the rest."""
    usual = ratio((probabilities * labelled).sum(0), labelled.sum(0), np.inf)
    return probabilities * (probabilities >= np.maximum(usual, 0.5))
