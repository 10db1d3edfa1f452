"""Fitting a head on frozen features."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from trainables.features.network import FittedHead, LinearHead, NearestNeighbours
from trainables.features.penalty_paths import fit_along_path
from trainables.metrics import truth_of
from trainables.models.catalogue import FeatureOptions


def fit_head(
    options: FeatureOptions,
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    classes: int,
    heartbeat: Callable[[float], None],
) -> FittedHead:
    """Images with equal `groups` stay together when a head chooses its own penalty."""
    if options.classifier in ("kernel", "logistic"):
        return fit_along_path(options, features, labels, groups, classes, heartbeat)
    columns = truth_of(labels, classes)
    if options.classifier == "svm":
        return _fit_svm(options, features, columns, heartbeat)
    buffers = {"known": _tensor(features), "present": _tensor(columns == 1)}
    if labels.ndim == 2:
        buffers["hidden"] = 1e30 * _tensor(labels.T < 0)
    return NearestNeighbours(options.k, **buffers)


def _fit_svm(
    options: FeatureOptions,
    features: np.ndarray,
    columns: np.ndarray,
    heartbeat: Callable[[float], None],
) -> LinearHead:
    # scikit-learn takes a second to load, which the other heads need not wait for.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    scaler = StandardScaler()
    scaled = scaler.fit_transform(features.astype(np.float64))
    count, width = scaled.shape
    # With up to 4 images per feature the dual solver is faster, and at this tolerance fits as well.
    solver: dict[str, Any] = {"dual": True, "tol": 0.01} if count <= 4 * width else {"dual": False}
    # liblinear penalises the intercept like a weight, and a rare class needs a large one. Scaling
    # its constant feature to the norm of all the others makes that penalty negligible.
    solver["intercept_scaling"] = math.sqrt(width)
    weights, offsets = [], []
    for number, column in enumerate(columns.T):
        heartbeat(number / columns.shape[1])
        known = slice(None) if column.min() >= 0 else column >= 0
        balance = "balanced" if options.class_weights == "balanced" else None
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm = LinearSVC(C=options.C, class_weight=balance, random_state=0, **solver)
            svm.fit(scaled[known], column[known])
        weights.append(svm.coef_[0] / scaler.scale_)
        offsets.append(svm.intercept_[0])
    return LinearHead(
        mean=_tensor(scaler.mean_), weights=_tensor(np.array(weights).T), offsets=_tensor(offsets)
    )


def _tensor(values: object) -> torch.Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)
