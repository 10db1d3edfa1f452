"""Batches of raw pixels on the device, without a DataLoader."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from trainables.data.dataset import Dataset
from trainables.training.device import Device

_RESIDENT_SHARE = 0.25  # of a slot's GPU memory that one data set may fill
_PREFETCH_BYTES = 2**30  # a smaller data set stays in the page cache, so a thread gains nothing
_UPLOAD_ROWS = 4096


class Batches(Protocol):
    def __call__(self, rows: np.ndarray, size: int) -> Iterator[Tensor]:
        """uint8 (size, H, W, C) batches of `rows`, in order. The last may be smaller."""


class Resident:
    """All images on the GPU."""

    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        self.images = torch.empty(images.shape, dtype=torch.uint8, device=device)
        for start in range(0, len(images), _UPLOAD_ROWS):
            part = slice(start, start + _UPLOAD_ROWS)
            self.images[part] = torch.from_numpy(images[part].copy())

    def __call__(self, rows: np.ndarray, size: int) -> Iterator[Tensor]:
        for batch in torch.from_numpy(rows).to(self.images.device).split(size):
            yield self.images[batch]


class Mapped:
    """Images read from the mapped cache, which all slots of a machine share."""

    def __init__(self, images: np.ndarray, device: torch.device, prefetch: bool) -> None:
        self.images, self.device, self.prefetch = images, device, prefetch

    def __call__(self, rows: np.ndarray, size: int) -> Iterator[Tensor]:
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        for batch in self._prefetched(parts) if self.prefetch else map(self._read, parts):
            yield batch.to(self.device, non_blocking=self.device.type == "cuda")

    def _read(self, rows: np.ndarray) -> Tensor:
        batch = torch.from_numpy(self.images[rows])
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def _prefetched(self, parts: list[np.ndarray]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as reader:
            coming = [reader.submit(self._read, part) for part in parts[:2]]
            for part in parts[2:]:
                coming.append(reader.submit(self._read, part))
                yield coming.pop(0).result()
            yield from (future.result() for future in coming)


@functools.lru_cache(maxsize=2)
def _uploaded(dataset: Dataset, where: torch.device) -> Resident:
    """Kept between trials, so a warm slot uploads a data set once."""
    return Resident(dataset.images, where)


def batches_for(dataset: Dataset, device: Device, neighbours: int) -> Batches:
    size = dataset.images.nbytes
    if device.cuda:
        # Assume at least 4 slots on the GPU. A trial that ran out of memory is retried with fewer,
        # and the data must not take up the memory that this frees.
        fits = size <= _RESIDENT_SHARE * torch.cuda.mem_get_info()[1] / max(neighbours, 4)
    else:
        fits = device.where.type == "mps" and size <= _PREFETCH_BYTES
    if fits:
        return _uploaded(dataset, device.where)
    return Mapped(dataset.images, device.where, prefetch=device.cuda or size > _PREFETCH_BYTES)
