"""Layer-wise learning-rate decay: the further a block is from the head, the slower it learns."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from trainables.training.layers import head_parameters


def rate_scales(network: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    """1 for the head, `decay` for the block before it, its square for the next, and so on."""
    if decay == 1:
        return dict.fromkeys(network.parameters(), 1.0)
    depths = _timm_depths(network) if hasattr(network, "group_matcher") else _depths(network)
    deepest = max(depths.values())
    scales = {parameter: decay ** (deepest - depth) for parameter, depth in depths.items()}
    return scales | dict.fromkeys(head_parameters(network), 1.0)


def _timm_depths(network: Any) -> dict[nn.Parameter, int]:
    from timm.models import group_parameters

    depths = group_parameters(network, network.group_matcher(coarse=False), reverse=True)
    return {parameter: depths[name] for name, parameter in network.named_parameters()}


def _depths(network: nn.Module) -> dict[nn.Parameter, int]:
    """Blocks in the order of their definition. A lone norm layer joins the block before it."""
    head, depth = head_parameters(network), 0
    depths: dict[nn.Parameter, int] = {}
    for block in _blocks(network, len(list(network.parameters()))):
        body = [parameter for parameter in block if parameter not in head]
        depth += any(parameter.ndim > 1 for parameter in body)
        depths |= dict.fromkeys(body, max(depth, 1))
    return depths | dict.fromkeys(head, max(depth, 1) + 1)


def _blocks(module: nn.Module, total: int) -> Iterator[list[nn.Parameter]]:
    """A module is one block, unless it is a list of others or has most of the `total` tensors."""
    parameters = list(module.parameters())
    is_list = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    if is_list or len(parameters) > total / 2:
        yield list(module.parameters(recurse=False))
        for child in module.children():
            yield from _blocks(child, total)
    else:
        yield parameters
