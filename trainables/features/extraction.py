"""Extracting features once per backbone and machine. Slots share the work, a chunk each."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from trainables import cache
from trainables.data.dataset import Dataset
from trainables.models.classifier import Classifier
from trainables.stacking import stacked

_FORMAT = 1
_LAYERS = ("penultimate", "logits")
_CHUNKS, _CHUNK_ROWS = 16, (32, 2048)


class Extractor:
    def __init__(self, model: Classifier, weights: str, dataset: Dataset) -> None:
        """`model` wraps a Backbone; `weights` is the cache entry that it was loaded from."""
        self.model, self.weights, self.dataset = model.eval(), weights, dataset
        self.batch_size = 16 if model.mean.device.type == "cpu" else 64

    def features(self, rows: np.ndarray, layer: str, heartbeat: Callable[[], None]) -> np.ndarray:
        chunks = self.chunks(rows)
        missing = dict(chunks)
        while missing:
            for entry, part in list(missing.items()):
                if cache.ensure(
                    entry, partial(self._extract, part, heartbeat), wait=False
                ).exists():
                    del missing[entry]
            if missing:  # other slots are at work on them
                heartbeat()
                time.sleep(0.05)
        return np.concatenate([np.load(cache.path(entry) / f"{layer}.npy") for entry, _ in chunks])

    def chunks(self, rows: np.ndarray) -> list[tuple[str, np.ndarray]]:
        """(cache entry, rows) for each chunk, keyed by the weights, preprocessing and pixels."""
        size = int(np.clip(len(rows) // _CHUNKS, *_CHUNK_ROWS))
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        recipe = _FORMAT, self.weights, self.model.preprocessing, self.dataset.shape.size
        return [
            (f"features/{cache.key(recipe, self.dataset.digests[p].tolist())}", p) for p in parts
        ]

    @torch.no_grad()
    def run(self, rows: np.ndarray) -> dict[str, torch.Tensor]:
        return self.model(torch.from_numpy(self.dataset.images[rows]).to(self.model.mean.device))

    def _extract(self, rows: np.ndarray, heartbeat: Callable[[], None], folder: Path) -> None:
        def outputs() -> Iterator[list[torch.Tensor]]:
            for start in range(0, len(rows), self.batch_size):
                heartbeat()
                values = self.run(rows[start : start + self.batch_size])
                yield [values[layer] for layer in _LAYERS]

        for layer, values in zip(_LAYERS, stacked(len(rows), outputs()), strict=True):
            np.save(folder / f"{layer}.npy", values)
