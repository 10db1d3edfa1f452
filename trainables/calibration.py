"""Turning logits, margins or votes into probabilities that mean what they say."""

from dataclasses import dataclass

import numpy as np

from trainables.metrics import probabilities_of

_SCALES = (0.02, 50.0)


@dataclass(frozen=True)
class Calibration:
    """probabilities = softmax(scale × logits), or per class sigmoid(scale × logit + offset)."""

    scale: list[float]
    offset: list[float]
    multilabel: bool

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        scaled = logits * np.array(self.scale) + np.array(self.offset)
        return probabilities_of(scaled, self.multilabel)


def calibrate(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """Fit on validation predictions. The scale is positive, so no ranking changes.

    Targets stop short of 0 and 1 as Platt's do: a hundred right answers justify 99%, not 100%.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logits = logits.astype(np.float64)
    if labels.ndim == 2:
        fits = [_platt(z[y >= 0], y[y >= 0]) for z, y in zip(logits.T, labels.T, strict=True)]
        return Calibration([scale for scale, _ in fits], [offset for _, offset in fits], True)

    doubt = 2 / (len(labels) + 2)
    wanted = (1 - doubt) * logits[np.arange(len(labels)), labels] + doubt * logits.mean(1)
    fit = minimize_scalar(
        lambda log: np.mean(logsumexp(np.exp(log) * logits, 1) - np.exp(log) * wanted),
        bounds=np.log(_SCALES),
        method="bounded",
    )
    return Calibration([float(np.exp(fit.x))], [0.0], False)


def _platt(logits: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    from scipy.optimize import minimize

    present, absent = (truth == 1).sum(), (truth == 0).sum()
    targets = np.where(truth == 1, (present + 1) / (present + 2), 1 / (absent + 2))

    def loss(fit: np.ndarray) -> float:
        scaled = fit[0] * logits + fit[1]
        return float(np.mean(np.logaddexp(0, scaled) - targets * scaled))

    scale, offset = minimize(loss, [1.0, 0.0], bounds=[_SCALES, (None, None)]).x
    return float(scale), float(offset)
