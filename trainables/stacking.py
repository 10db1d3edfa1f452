"""Joining a model's outputs over many batches."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor


def stacked(count: int, batches: Iterable[Sequence[Tensor]]) -> list[np.ndarray]:
    """A float32 (count, width) array for each of a batch's outputs.

    Filled in place: small results kept between large temporaries would fragment the heap.
    """
    wholes: list[Tensor] = []
    start = 0
    for batch in batches:
        wholes = wholes or [torch.empty(count, part.shape[1], device=part.device) for part in batch]
        for whole, part in zip(wholes, batch, strict=True):
            whole[start : start + len(part)] = part
        start += len(batch[0])
    return [whole.cpu().numpy() for whole in wholes]
