"""Muon for convolutions.

torch's takes only matrices, and both it and timm's orthogonalise in bf16, which a CPU without
bf16 hardware emulates slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.85
_ITERATIONS = 3
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan's coefficients, steepest at zero


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], precision: torch.dtype) -> None:
        super().__init__(groups, {})
        self.precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate = group["lr"]
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                # With channels last, flattening in this order copies nothing.
                ahead = weight.grad.lerp(state["momentum"], _MOMENTUM).movedim(1, -1)
                update = orthogonalise(ahead.flatten(1), self.precision).reshape(ahead.shape)
                weight.mul_(1 - rate * group["weight_decay"])
                weight.sub_(update.movedim(-1, 1).to(weight.dtype).mul_(rate))


def orthogonalise(matrix: Tensor, precision: torch.dtype) -> Tensor:
    """Push the singular values towards 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, precision).T
    a, b, c = _QUINTIC
    matrix = (matrix / (matrix.norm() + 1e-7)).to(precision)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
