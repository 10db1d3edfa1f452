"""A saved winner as an MLflow `pyfunc`, which needs no import of MLflow.

Do not rename or move this module: stored MLflow models name `trainables.serving` as their loader.
"""

from pathlib import Path

import numpy as np

from trainables.inference.predictor import Predictor


class Served:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: np.ndarray) -> np.ndarray:
        """Probabilities (N, K), in the order of the class names, of uint8 (N, H, W, C) images."""
        return self.predictor.probabilities(model_input)


def _load_pyfunc(path: str) -> Served:
    return Served(Predictor.load(Path(path)))
