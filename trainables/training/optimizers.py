"""A recipe's optimisers, fused, with their rates in one tensor that a CUDA graph can read."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from trainables.training.device import Device
from trainables.training.layer_decay import rate_scales
from trainables.training.layers import head_parameters, hidden_convolutions
from trainables.training.muon import Muon
from trainables.training.recipe import Recipe

_DECOUPLED_DECAY = 0.05


class Optimizers:
    def __init__(self, network: nn.Module, recipe: Recipe, device: Device) -> None:
        grouped = _group(network, recipe)
        self.peaks = torch.tensor([rate for _, rate, _ in grouped], device=device.where)
        self.rates = self.peaks.clone()
        groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for rate, ((kind, _, decay), parameters) in zip(self.rates, grouped.items(), strict=True):
            groups[kind].append({"params": parameters, "lr": rate, "weight_decay": decay})
        self.all = [_make(kind, each, recipe, device) for kind, each in groups.items()]
        self.scaler = torch.GradScaler(device.where.type, enabled=device.precision == torch.float16)

    def step(self, loss: torch.Tensor, factor: torch.Tensor) -> None:
        """Descend on `loss` at `factor` times the peak rates."""
        torch.mul(self.peaks, factor, out=self.rates)
        self.scaler.scale(loss).backward()
        for optimizer in self.all:
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()

    def abandon_step(self) -> None:
        """Reset the gradients and the GradScaler's per-step state after a step has raised."""
        saved = self.scaler.state_dict()
        self.scaler = torch.GradScaler(self.rates.device.type, enabled=self.scaler.is_enabled())
        self.scaler.load_state_dict(saved)
        for optimizer in self.all:
            optimizer.zero_grad()
            for name in ("grad_scale", "found_inf"):
                vars(optimizer).pop(name, None)

    def state_bytes(self) -> int:
        states = (state for optimizer in self.all for state in optimizer.state.values())
        return sum(tensor.nbytes for state in states for tensor in state.values())

    def state_dict(self) -> dict[str, Any]:
        states = [optimizer.state_dict()["state"] for optimizer in self.all]
        return {"states": states, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for optimizer, state in zip(self.all, saved["states"], strict=True):
            # Loading copies the groups, whose `lr` would then no longer be a view of `self.rates`.
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            optimizer.param_groups = groups
        if saved["scaler"]:
            self.scaler.load_state_dict(saved["scaler"])


def _group(
    network: nn.Module, recipe: Recipe
) -> dict[tuple[str, float, float], list[nn.Parameter]]:
    """Trainable parameters by (optimiser, peak rate, weight decay)."""
    head, scales = head_parameters(network), rate_scales(network, recipe.layer_decay)
    for_muon = hidden_convolutions(network) if recipe.optimizer == "muon" else set()
    kind = "adamw" if recipe.optimizer == "muon" else recipe.optimizer
    decoupled = kind == "adamw"
    decay = recipe.weight_decay
    if decay is None:
        decay = _DECOUPLED_DECAY if decoupled else 0.0
    groups = defaultdict(list)
    for parameter in network.parameters():
        if not parameter.requires_grad:
            continue
        if parameter in for_muon:
            groups["muon", recipe.muon_lr * scales[parameter], decay].append(parameter)
        else:
            rate = recipe.lr * (recipe.head_lr_scale if parameter in head else scales[parameter])
            groups[kind, rate, 0.0 if decoupled and parameter.ndim < 2 else decay].append(parameter)
    return groups


def _make(
    kind: str, groups: list[dict[str, Any]], recipe: Recipe, device: Device
) -> torch.optim.Optimizer:
    if kind == "muon":
        return Muon(groups, device.precision)
    if kind == "sgd":
        nesterov = recipe.nesterov and recipe.momentum > 0
        sgd = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=nesterov, fused=True)
        # Fused SGD starts with uninitialised momentum buffers, which stay so if fp16 skips the
        # first step.
        if recipe.momentum:
            for group in groups:
                for weight in group["params"]:
                    sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    adam = torch.optim.AdamW if kind == "adamw" else torch.optim.Adam
    return adam(groups, fused=True, capturable=device.cuda)
