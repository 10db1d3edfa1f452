"""Fitting a head on frozen features."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from trainables.features.network import Fitted, Margins, Neighbours
from trainables.models.catalogue import FeatureOptions


def fit_head(
    options: FeatureOptions,
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    heartbeat: Callable[[float], None],
) -> Fitted:
    columns = labels if labels.ndim == 2 else labels[:, None] == np.arange(classes)
    if options.classifier == "svm":
        return _margins(options, features, columns.astype(np.int8), heartbeat)
    buffers = {"known": _tensor(features), "present": _tensor(columns == 1)}
    if labels.ndim == 2:
        buffers["hidden"] = 1e30 * _tensor(labels.T < 0)
    return Neighbours(options.k, **buffers)


def _margins(
    options: FeatureOptions,
    features: np.ndarray,
    columns: np.ndarray,
    heartbeat: Callable[[float], None],
) -> Margins:
    scaler = StandardScaler()
    scaled = scaler.fit_transform(features.astype(np.float64))
    count, width = scaled.shape
    # Up to a few images per feature the dual is faster, and at this tolerance reaches the same fit.
    solver: dict[str, Any] = {"dual": True, "tol": 0.01} if count <= 4 * width else {"dual": False}
    # liblinear penalises the intercept like a weight, and a rare class needs a large one. Giving
    # it a feature as long as all the others together sets it nearly free.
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
    return Margins(
        mean=_tensor(scaler.mean_), weights=_tensor(np.array(weights).T), offsets=_tensor(offsets)
    )


def _tensor(values: object) -> torch.Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)
