"""Building a network without drawing its random weights, which is most of the time it takes."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = ("uniform_", "normal_", "kaiming_uniform_", "trunc_normal_", "erfinv_")


class _ZeroInit(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") not in _RANDOM_FILLS:
            return func(*args, **kwargs)
        with torch.no_grad():
            return (args[0] if args else kwargs["tensor"]).zero_()


def zero_init() -> TorchFunctionMode:
    """A context in which layers start as zeros. For networks whose weights are loaded next."""
    return _ZeroInit()
