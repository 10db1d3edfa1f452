"""A winner's evidence bundle: all that a report needs, as two .npz files without pickles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

# Arrays that evidence.npz and a sweep's split.npz store under another key than their name here.
_STORED_KEYS = {"fold_ids": "sides"}


def save_arrays(file: Path, arrays: Mapping[str, Any]) -> None:
    stored = {_STORED_KEYS.get(name, name): array for name, array in arrays.items()}
    np.savez_compressed(file, **stored)


@contextmanager
def open_arrays(file: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """What `save_arrays` wrote. An array is read only when it is looked up."""
    with np.load(file) as stored:
        yield _RenamedArrays(stored)


class _RenamedArrays(Mapping[str, np.ndarray]):
    def __init__(self, stored: Mapping[str, np.ndarray]) -> None:
        names = {key: name for name, key in _STORED_KEYS.items()}
        self._stored = stored
        self._keys = {names.get(key, key): key for key in stored}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stored[self._keys[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._keys  # Mapping's own would read the array

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(frozen=True, eq=False)
class _Arrays:
    file: ClassVar[str]

    def save(self, folder: Path) -> None:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)}
        save_arrays(folder / self.file, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with open_arrays(folder / cls.file) as arrays:
            return cls._of(dict(arrays))

    @classmethod
    def _of(cls, arrays: dict[str, np.ndarray]) -> Self:
        return cls(**arrays)


@dataclass(frozen=True, eq=False)
class Evidence(_Arrays):
    """`*_rows` index the first five arrays. Probabilities are calibrated, as float32 (rows, K)."""

    file = "evidence.npz"

    ids: np.ndarray
    digests: np.ndarray
    labels: np.ndarray
    fold_ids: np.ndarray  # as in trainables.data.splits
    groups: np.ndarray  # numbers, not the user's names; an image in no group has its own
    classes: np.ndarray
    validation_rows: np.ndarray  # each predicted by the fold that did not train on it
    validation_probabilities: np.ndarray
    test_rows: np.ndarray  # predicted by the final model, as are the next
    test_probabilities: np.ndarray
    train_rows: np.ndarray  # a sample of those that it trained on
    train_probabilities: np.ndarray
    kernels: np.ndarray  # (filters, channels, h, w) of the first convolution; empty without one
    named_groups: np.ndarray = field(default_factory=lambda: np.array(False))  # () any in the data

    @property
    def examples(self) -> np.ndarray:
        """The test rows, or else the validation rows, in the order in which they get thumbnails."""
        rows = self.test_rows if len(self.test_rows) else self.validation_rows
        return np.random.default_rng(0).permutation(rows)

    @classmethod
    def _of(cls, arrays: dict[str, np.ndarray]) -> Self:
        rows = np.arange(len(arrays["labels"]))
        groups = arrays.get("groups", rows)  # version 0.1 stored none
        named = (groups != rows).any()  # version 0.2 stored only groups that had names
        return cls(**{"groups": groups, "named_groups": named} | arrays)


@dataclass(frozen=True, eq=False)
class Pictures(_Arrays):
    """What shows the images themselves, and so may have to stay off a remote server."""

    file = "pictures.npz"

    rows: np.ndarray  # samples of each class, random predictions, mistakes, suspected labels
    thumbnails: np.ndarray  # uint8 (rows, h, w, C)
    mapped_row: np.ndarray  # () the image whose feature maps follow; it has a thumbnail
    map_names: np.ndarray  # (layers,)
    maps: np.ndarray  # (layers, channels, h, w), all resized alike; NaN for a missing channel
    # The most confident mistakes, which have thumbnails, and each one's float32 map from 0 to 1.
    salient_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    saliency: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    @property
    def by_row(self) -> dict[int, np.ndarray]:
        return dict(zip(self.rows.tolist(), self.thumbnails, strict=True))
