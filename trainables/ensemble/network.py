"""An ensemble as a torch module, which saves and exports like any other."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import EnsembleOptions, parse_options
from trainables.models.classifier import Assets, Classifier, Preprocessing, build_classifier


class Ensemble(nn.Module):
    def __init__(self, members: Sequence[Classifier], weights: Sequence[float]) -> None:
        super().__init__()
        self.members, self.weights = nn.ModuleList(members), list(weights)
        # Pixels reach it as they are, because each member has its own preprocessing.
        last = all(each.preprocessing.channels_last for each in members)
        self.preprocessing = Preprocessing(std=(1 / 255,), channels_last=last)

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 2, 3, 1)
        pairs = zip(self.members, self.weights, strict=True)
        return torch.stack([weight * member(pixels) for member, weight in pairs]).sum(0)


def ensemble(options: EnsembleOptions, shape: Shape, assets: Assets) -> nn.Module:
    members = [
        build_classifier(parse_options(each.model), shape, assets, each.views)
        for each in options.members
    ]
    return Ensemble(members, [each.weight for each in options.members])
