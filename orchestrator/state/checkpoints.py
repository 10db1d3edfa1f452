"""A sweep's checkpoints, within a disk budget, and its folds' validation logits."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trainables.atomic import write_atomically


class Checkpoints:
    def __init__(self, folder: Path, budget: float, rank: Callable[[int], Any]) -> None:
        """`rank` sorts candidates' numbers, the most promising first."""
        self.folder, self.budget, self.rank = folder, budget, rank
        self.sizes: dict[tuple[int, int], int] = {}
        for file in folder.glob("checkpoints/*"):
            if file.suffix == ".pt":
                number, fold = file.stem.split("_")
                self.sizes[int(number), int(fold)] = file.stat().st_size
            else:
                file.unlink()

    def load(self, number: int, fold: int) -> bytes | None:
        """None if it was evicted, or torn by a power cut. The trial then trains again."""
        file = self._file(number, fold)
        return file.read_bytes() if zipfile.is_zipfile(file) else None

    def save(self, number: int, fold: int, checkpoint: bytes) -> None:
        self.sizes[number, fold] = len(checkpoint)
        while sum(self.sizes.values()) > self.budget:
            self.drop(*max(self.sizes, key=lambda key: self.rank(key[0])))
        if (number, fold) in self.sizes:
            write_atomically(self._file(number, fold), checkpoint)

    def drop(self, number: int, fold: int) -> None:
        if self.sizes.pop((number, fold), None) is not None:
            self._file(number, fold).unlink(missing_ok=True)

    def drop_candidate(self, number: int) -> None:
        for key in [key for key in self.sizes if key[0] == number]:
            self.drop(*key)

    def save_logits(self, number: int, fold: int, logits: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, logits)
        write_atomically(self._logits_file(number, fold), buffer.getvalue())

    def load_logits(self, number: int, fold: int) -> np.ndarray:
        return np.load(self._logits_file(number, fold))

    def _file(self, number: int, fold: int) -> Path:
        return self.folder / "checkpoints" / f"{number}_{fold}.pt"

    def _logits_file(self, number: int, fold: int) -> Path:
        return self.folder / "logits" / f"{number}_{fold}.npy"
