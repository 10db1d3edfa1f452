"""A sweep's checkpoints, within a disk budget, and its folds' validation logits."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trainables.atomic import write_atomically


class Checkpoints:
    """A trial whose checkpoint is missing trains again from the start, to the same result.

    So saving does not wait for the disk, and what an earlier run left is checked when it is read.
    """

    def __init__(self, folder: Path, budget: float, rank: Callable[[int], Any]) -> None:
        """`rank` sorts candidates' numbers, the most promising first."""
        self.folder, self.budget, self.rank = folder / "checkpoints", budget, rank
        self.sizes: dict[tuple[int, int], int] = {}
        for file in self.folder.glob("*"):
            if file.suffix == ".pt":
                number, fold = file.stem.split("_")
                self.sizes[int(number), int(fold)] = file.stat().st_size
            else:
                file.unlink()
        self.unchecked = set(self.sizes)

    def load(self, number: int, fold: int) -> bytes | None:
        file = self._file(number, fold)
        if (number, fold) in self.unchecked and not _is_intact(file):
            self.drop(number, fold)
        self.unchecked.discard((number, fold))
        return file.read_bytes() if file.exists() else None

    def has(self, number: int, fold: int) -> bool:
        return (number, fold) in self.sizes

    def save(self, number: int, fold: int, checkpoint: bytes) -> None:
        self.sizes[number, fold] = len(checkpoint)
        while sum(self.sizes.values()) > self.budget:
            self.drop(*max(self.sizes, key=lambda key: self.rank(key[0])))
        if (number, fold) in self.sizes:
            write_atomically(self._file(number, fold), checkpoint, durable=False)

    def drop(self, number: int, fold: int) -> None:
        if self.sizes.pop((number, fold), None) is not None:
            self._file(number, fold).unlink(missing_ok=True)

    def drop_candidate(self, number: int) -> None:
        for key in [key for key in self.sizes if key[0] == number]:
            self.drop(*key)

    def _file(self, number: int, fold: int) -> Path:
        return self.folder / f"{number}_{fold}.pt"


def _is_intact(checkpoint: Path) -> bool:
    """It is a zip file with checksums, which torch itself does not verify."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, OSError, EOFError):
        return False


class FoldLogits:
    """Each finished fold's logits for its validation images, which a winner's evidence needs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "logits"

    def save(self, number: int, fold: int, logits: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, logits)
        write_atomically(self._file(number, fold), buffer.getvalue())

    def load(self, number: int, fold: int) -> np.ndarray | None:
        """None if the file is missing or torn."""
        try:
            logits = np.load(self._file(number, fold))
        except (OSError, ValueError, EOFError):
            return None
        return logits if logits.any() else None  # a power cut can leave zeros in place of data

    def _file(self, number: int, fold: int) -> Path:
        return self.folder / f"{number}_{fold}.npy"
