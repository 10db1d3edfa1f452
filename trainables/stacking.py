"""Joining a model's outputs over many batches."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor


def stacked(count: int, batches: Iterable[Sequence[Tensor]]) -> list[np.ndarray]:
    """A float32 (count, width) array for each of a batch's outputs.

    Filled in place: small results kept between large temporaries would fragment the heap.
    """
    outputs: list[Tensor] = []
    start = 0
    for batch in batches:
        if not outputs:
            outputs = [torch.empty(count, part.shape[1], device=part.device) for part in batch]
        for output, part in zip(outputs, batch, strict=True):
            output[start : start + len(part)] = part
        start += len(batch[0])
    return [output.cpu().numpy() for output in outputs]
