"""A network's outputs for many images, computed once and cached. Slots share the work by chunks."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, harmonic_mean

import numpy as np
import torch
from torch import Tensor

from trainables import cache
from trainables.data.dataset import Dataset
from trainables.devices.cores import on_two_cores
from trainables.jobs import Activity, Link, ProbeResult
from trainables.training.device import Device

_CHUNKS, _CHUNK_ROWS = 48, (32, 2048)


@dataclass(frozen=True)
class CachedOutputs:
    activity: str  # computing them, in words for the user
    key: object  # all that they depend on, apart from the images and the precision
    network: Callable[[Tensor], Mapping[str, Tensor]]  # from a batch of pixels to named outputs
    dataset: Dataset
    device: Device
    # In float32, as the stored model computes. Otherwise in any reduced precision of the device.
    exact: bool

    @property
    def batch_size(self) -> int:
        return 8 if self.device.where.type == "cpu" else 64

    def folders(self, rows: np.ndarray, link: Link) -> list[Path]:
        """One for each chunk of `rows`, in order. Each holds a NAME.npy for each output."""
        chunks, said = self._chunks(rows), None
        missing, paces = dict(chunks), list[float]()

        def write(part: np.ndarray, folder: Path) -> None:
            started = self.device.clock()
            self._write(part, link, folder)
            paces.append((self.device.clock() - started) / len(part))

        while missing := {e: part for e, part in missing.items() if not cache.path(e).exists()}:
            pace = fmean(paces) if paces and not self.exact else 0
            if (activity := Activity(self.activity, 1 - len(missing) / len(chunks), pace)) != said:
                link.send(said := activity)
            built = (
                cache.ensure(entry, partial(write, part), wait=False).exists()
                for entry, part in missing.items()
            )
            if not any(built):  # other slots are at work on them all
                link.heartbeat(0)
                time.sleep(0.05)
        if said is not None:
            link.send(Activity(self.activity, 1))
        return [cache.path(entry) for entry, _ in chunks]

    def pace(self, rows: np.ndarray) -> ProbeResult:
        """What these rows take, and then a test image."""
        missing = sum(len(p) for entry, p in self._chunks(rows) if not cache.path(entry).exists())
        each = exact = self._image_seconds(rows)
        if self.device.precision != torch.float32:
            exact = replace(self, exact=True)._image_seconds(rows)
        return ProbeResult(0, 0, len(rows) * each, exact, uncached=missing / len(rows))

    def _image_seconds(self, rows: np.ndarray) -> float:
        on_cpu = self.device.where.type == "cpu"
        sample = rows[: self.batch_size // 2 if on_cpu else self.batch_size]

        def measure() -> float:
            started = self.device.clock()
            self.compute(sample)
            return (self.device.clock() - started) / len(sample)

        measure()  # loads the kernels
        # The faster core takes more chunks, so it is their rates that add up.
        return harmonic_mean(on_two_cores(measure)) if on_cpu else measure()

    @torch.no_grad()
    def compute(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        pixels = torch.from_numpy(self.dataset.images[rows]).to(self.device.where)
        with nullcontext() if self.exact else self.device.autocast():
            outputs = self.network(pixels)
        return {name: each.cpu().numpy() for name, each in outputs.items()}

    def _chunks(self, rows: np.ndarray) -> list[tuple[str, np.ndarray]]:
        """(cache entry, rows) for each chunk."""
        size = int(np.clip(len(rows) // _CHUNKS, *_CHUNK_ROWS))
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        precision = torch.float32 if self.exact else self.device.precision
        key = cache.key(self.key, precision, self.dataset.shape.size)
        return [(f"features/{cache.key(key, self.dataset.digests[p].tolist())}", p) for p in parts]

    def _write(self, rows: np.ndarray, link: Link, folder: Path) -> None:
        files: dict[str, np.ndarray] = {}
        for start in range(0, len(rows), self.batch_size):
            link.heartbeat(0)
            for name, values in self.compute(rows[start : start + self.batch_size]).items():
                if name not in files:
                    files[name] = np.empty((len(rows), *values.shape[1:]), values.dtype)
                files[name][start : start + len(values)] = values
        for name, values in files.items():
            np.save(folder / f"{name}.npy", values)
