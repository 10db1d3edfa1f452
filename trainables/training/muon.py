"""Muon for convolutions.

torch's takes only matrices, and both it and timm's orthogonalise in bf16, which a CPU without
bf16 hardware emulates slowly.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.85
_ITERATIONS = 3
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan's coefficients, steepest at zero
# On a GPU, this many wasted multiplications cost about as much as launching one more matrix
# product, so that much padding is free. On a CPU, padding never pays.
_FREE_PADDING = 2**28
_LEAST_GRAM_ROWS = 128  # below this, iterating on the Gram matrix saves no time


class Muon(torch.optim.Optimizer):
    # Makes GradScaler set `grad_scale` and `found_inf` on this optimiser, without a host sync.
    _step_supports_amp_scaling = True

    def __init__(self, groups: Iterable[dict[str, Any]], precision: torch.dtype) -> None:
        super().__init__(groups, {})
        self.precision = precision
        self.stacks: dict[tuple[Tensor, ...], list[Stack]] = {}

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._descend(weights, torch.as_tensor(group["lr"]), group["weight_decay"])

    def _descend(self, weights: list[Any], rate: Tensor, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        if (overflowed := getattr(self, "found_inf", None)) is not None:
            # A step that overflowed in fp16 must change neither the momenta nor the weights.
            skip, rate = overflowed.bool(), rate * (1 - overflowed)
            torch._foreach_div_(gradients, self.grad_scale)  # type: ignore[attr-defined]
            for gradient, momentum in zip(gradients, momenta, strict=True):
                torch.where(skip, momentum, gradient, out=gradient)
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov's look ahead
        torch._foreach_mul_(weights, 1 - rate * decay)
        if (key := tuple(weights)) not in self.stacks:
            self.stacks[key] = _stacks(weights)
        for stack in self.stacks[key]:
            stack.descend(rate, self.precision)


class Stack:
    """Weights whose updates are orthogonalised as one batch of matrices, padded with zeros.

    The iteration leaves rows and columns of zeros alone, so padding changes no update.
    """

    def __init__(self, weights: list[Any]) -> None:
        self.weights = weights
        self.gradients = weights[0].new_zeros(len(weights), *_padded_shape(weights))
        self.places = self._unpadded(self.gradients)

    def descend(self, rate: Tensor, precision: torch.dtype) -> None:
        for weight, place in zip(self.weights, self.places, strict=True):
            place.copy_(weight.grad)
        updates = self._unpadded(orthogonalise(self.gradients, precision))
        for weight, update in zip(self.weights, updates, strict=True):
            weight.addcmul_(update, rate, value=-1)

    def _unpadded(self, matrices: Tensor) -> list[Tensor]:
        """Each weight's part of `matrices`, as a channels-last view in the weight's shape."""
        views = []
        for weight, matrix in zip(self.weights, matrices, strict=True):
            short, long = _matrix_shape(weight)
            part = matrix[:short, :long] if len(weight) == short else matrix[:short, :long].T
            views.append(part.unflatten(1, weight.movedim(1, -1).shape[1:]).movedim(-1, 1))
        return views


def _stacks(weights: list[Tensor]) -> list[Stack]:
    """Group weights, largest first. Each joins the previous stack if the extra padding is cheap."""
    free = 0 if weights[0].device.type == "cpu" else _FREE_PADDING
    stacks: list[list[Tensor]] = []
    for weight in sorted(weights, key=_matrix_shape, reverse=True):
        last = stacks[-1] if stacks else []
        if last and _cost([*last, weight]) <= _cost(last) + _cost([weight]) + free:
            last.append(weight)
        else:
            stacks.append([weight])
    return [Stack(each) for each in stacks]


def _matrix_shape(weight: Tensor) -> list[int]:
    """The weight's shape as a matrix of one filter a row, transposed if that gives fewer rows."""
    return sorted((len(weight), weight.numel() // len(weight)))


def _padded_shape(weights: list[Tensor]) -> list[int]:
    return [max(lengths) for lengths in zip(*map(_matrix_shape, weights), strict=True)]


def _cost(weights: list[Tensor]) -> int:
    rows, columns = _padded_shape(weights)
    return len(weights) * rows * rows * columns


def orthogonalise(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Push the singular values of (N, rows, columns) towards 1 by Newton-Schulz iteration."""
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    matrices = torch.div(matrices, norms + 1e-7, out=torch.empty_like(matrices, dtype=precision))
    _, rows, columns = matrices.shape
    if matrices.is_cpu and rows >= _LEAST_GRAM_ROWS and columns >= 4 * rows:
        return torch.stack([_iterate_on_gram(matrix) for matrix in matrices])
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices


def _iterate_on_gram(matrix: Tensor) -> Tensor:
    """The same iteration with two products of the wide matrix, and the rest on small square ones.

    Rounding errors grow faster this way, so it suits only a few iterations.
    """
    a, b, c = _QUINTIC
    gram = matrix @ matrix.T
    factors: list[Tensor] = []
    for _ in range(_ITERATIONS):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return functools.reduce(torch.mm, reversed(factors)) @ matrix
