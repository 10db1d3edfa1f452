"""Telling a network's layers apart, and setting each kind up for training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

from torch import nn


def _layers(network: nn.Module) -> list[nn.Module]:
    return [module for module in network.modules() if any(True for _ in module.parameters(False))]


def head_parameters(network: nn.Module) -> set[nn.Parameter]:
    head = network.get_classifier() if hasattr(network, "get_classifier") else None  # type: ignore[operator]
    if head is not None:  # a timm model; distilled ones have two heads
        return set(nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters())
    dense = [layer for layer in _layers(network) if isinstance(layer, nn.Linear | nn.Conv2d)]
    return set((dense or _layers(network))[-1].parameters(False))


def output_parameters(network: nn.Module) -> dict[str, nn.Parameter]:
    """By name, those of the layers that give the logits: the head without its norm layers."""
    names = getattr(network, "pretrained_cfg", {}).get("classifier") or ()  # as timm lists them
    layers = map(network.get_submodule, [names] if isinstance(names, str) else names)
    chosen = set(nn.ModuleList(layers).parameters()) or head_parameters(network)
    return {name: each for name, each in network.named_parameters() if each in chosen}


def is_plain_3x3(layer: nn.Module) -> bool:
    """Whether this is a dense 3×3 convolution that keeps a map's size by padding it with zeros."""
    if type(layer) is not nn.Conv2d:
        return False
    shape = (layer.kernel_size, layer.stride, layer.dilation, layer.groups, layer.padding_mode)
    return shape == ((3, 3), (1, 1), (1, 1), 1, "zeros") and layer.padding in ((1, 1), "same")


def freeze(network: nn.Module, share: float) -> list[nn.Module]:
    """Freeze the first `share` of the layers before the head. Returns the frozen batch norms."""
    head = head_parameters(network)
    body = [layer for layer in _layers(network) if head.isdisjoint(layer.parameters(False))]
    frozen = body[: round(share * len(body))]
    for layer in frozen:
        for parameter in layer.parameters(False):
            parameter.requires_grad_(False)
    return [layer for layer in frozen if hasattr(layer, "running_mean")]


def hidden_convolutions(network: nn.Module) -> set[nn.Parameter]:
    """The weights that Muon suits: not the first convolution's, a depthwise one's or the head's."""
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    weights = {layer.weight for layer in convolutions[1:] if layer.groups == 1}
    return {w for w in weights if isinstance(w, nn.Parameter)} - head_parameters(network)


def training_batch_norms(network: nn.Module) -> list[nn.Module]:
    """The batch norms that now update their running statistics."""
    layers = (
        each for each in network.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)
    )
    return [layer for layer in layers if layer.training and layer.track_running_stats]


def raise_batch_norm_momentum(network: nn.Module, steps: int) -> None:
    """Raise batch norm's momentum so that its running statistics settle within a short epoch.

    Otherwise early validations would measure how stale those are, and the first rung would favour
    small batches for no other reason.
    """
    for layer in network.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.momentum is not None:
            layer.momentum = max(layer.momentum, min(6 / steps, 0.6))


@contextmanager
def skip_redundant_kernels(network: nn.Module) -> Iterator[None]:
    """Skip two kernels that do not affect training, and restore the network afterwards.

    Batch norm cancels the bias of the convolution before it, and with a momentum it never reads
    `num_batches_tracked`. Both are put back on leaving, so checkpoints are unchanged.
    """
    with ExitStack() as undo:
        for module in network.modules():
            if _is_training_batch_norm(module):
                undo.enter_context(replaced(module, "num_batches_tracked", None))
            for first, second in pairwise(module) if type(module) is nn.Sequential else ():
                if (
                    isinstance(first, nn.Conv2d)
                    and first.bias is not None
                    and _is_training_batch_norm(second)
                ):
                    bias, mean = first.bias.detach(), second.get_buffer("running_mean")
                    mean.sub_(bias)
                    undo.callback(mean.add_, bias)
                    undo.enter_context(replaced(first, "bias", None))
        yield


def _is_training_batch_norm(layer: nn.Module) -> bool:
    """Whether this is a training batch norm that tracks its statistics with a momentum."""
    if not isinstance(layer, nn.BatchNorm2d):
        return False
    return layer.training and layer.track_running_stats and layer.momentum is not None


@contextmanager
def replaced(layer: nn.Module, name: str, value: object) -> Iterator[None]:
    before = getattr(layer, name)
    setattr(layer, name, value)
    try:
        yield
    finally:
        setattr(layer, name, before)
