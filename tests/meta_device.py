"""Standing in for a GPU with the `meta` device, whose tensors have shapes and no values."""

import sys
from collections import Counter
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainables.training.device import Device
from trainables.training.step import Step

META = Device(torch.device("meta"), torch.float32, "meta")
aten = torch.ops.aten
_FREE = ("empty", "new_empty", "detach", "_unsafe_view", "_record_function")  # launch nothing


class PretendGpu(TorchDispatchMode):
    """Fails on tensors from two devices, and on any traffic with the host inside a step.

    Elsewhere, a value that is read from the device is 1.
    """

    def __init__(self):
        super().__init__()
        self.steps = []  # the operations of each
        self.stepping = False

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        tensors = [each for each in tree_leaves((arguments, options)) if torch.is_tensor(each)]
        on_device = any(each.is_meta for each in tensors)
        on_host = any(not each.is_meta and each.ndim for each in tensors)  # scalars may mix
        copying = operator in (aten._to_copy.default, aten.copy_.default)
        to_host = copying and on_device and _destination(arguments, options) == "cpu"
        reading = on_device and operator is aten._local_scalar_dense.default
        if self.stepping:
            assert not (reading or to_host), f"{operator} reads the device inside a step"
            assert not on_host, f"{operator} uses a host tensor inside a step"
            if not (operator.is_view or operator.__name__.startswith(_FREE)):
                self.steps[-1][operator.__name__] += 1
        assert copying or not (on_device and on_host), f"{operator} mixes devices"
        if operator.__name__.startswith("_fused_"):  # in place, and with no kernel for `meta`
            return None
        if reading:
            return 1
        if to_host and operator is aten.copy_.default:
            return arguments[0].fill_(1)
        if to_host:
            return torch.ones(arguments[0].shape, dtype=options.get("dtype") or arguments[0].dtype)
        return operator(*arguments, **options)


def _destination(arguments, options):
    return (options.get("device") or arguments[0].device).type


@contextmanager
def pretend_gpu(monkeypatch):
    mode, step = PretendGpu(), Step.__call__

    def watched(self, *inputs):
        mode.steps.append(Counter())
        mode.stepping = True
        try:
            step(self, *inputs)
        finally:
            mode.stepping = False

    monkeypatch.setattr(Step, "__call__", watched)
    for module in ("learner", "run_job", "features.learner"):
        monkeypatch.setattr(f"trainables.{module}.pick_device", lambda: META)
    monkeypatch.setattr(Device, "autocast", lambda self: torch.autocast("cpu", enabled=False))
    monkeypatch.setattr(Device, "synchronize", lambda self: None)
    # The fused optimisers refuse a device that they do not know.
    for module in ("adam", "sgd"):
        check = "_device_dtype_check_for_fused"
        monkeypatch.setattr(sys.modules[f"torch.optim.{module}"], check, lambda *tensors: None)
    with mode:
        yield mode
