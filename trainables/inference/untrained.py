"""A candidate's model before training, which does the same work on an image as the trained one."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from trainables.data.dataset import Dataset
from trainables.features.network import Frozen, random_head
from trainables.models.catalogue import FeatureOptions
from trainables.models.classifier import Assets, Classifier, Views, build_classifier, channels_last
from trainables.models.options import ModelOptions


@torch.no_grad()
def untrained_classifier(
    options: ModelOptions, dataset: Dataset, assets: Assets, views: Views, training_images: int
) -> Classifier:
    model = channels_last(build_classifier(options, dataset.shape, assets, views)).eval()
    if isinstance(options, FeatureOptions):
        network, shape = model.network, dataset.shape
        assert isinstance(network, Frozen)
        image = model.prepare(torch.zeros(1, *shape.size, shape.channels))
        width = network.backbone(image)[options.layer].shape[1]
        size = training_images, width, shape.classes
        network.head = random_head(options, *size, multilabel=dataset.multilabel)
    return model


def operations(model: Classifier, image: np.ndarray) -> Hashable:
    """Equal for models that call the same torch functions, with results of the same shapes."""
    pixels = torch.tensor(image)
    with torch.no_grad(), _Trace() as trace:
        model(pixels)
    return tuple(trace.calls)


class _Trace(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, torch.Size | None]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        shape = result.shape if isinstance(result, torch.Tensor) else None
        self.calls.append((getattr(func, "__name__", ""), shape))
        return result
