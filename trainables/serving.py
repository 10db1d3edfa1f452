"""A saved winner as an MLflow `pyfunc`, which needs no import of MLflow."""

from pathlib import Path

import numpy as np

from trainables.data.decode import conform_array
from trainables.predictor import Predictor

_BATCH = 64


class Served:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: np.ndarray) -> np.ndarray:
        """Probabilities (N, K), in the order of the class names, of uint8 (N, H, W, C) images."""
        shape = self.predictor.card.shape
        pixels = np.stack([conform_array(each, shape.size, shape.channels) for each in model_input])
        batches = (pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH))
        return np.concatenate([self.predictor.probabilities(b) for b in batches], dtype=np.float32)


def _load_pyfunc(path: str) -> Served:
    return Served(Predictor.load(Path(path)))
