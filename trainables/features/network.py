"""A frozen backbone and its fitted head as torch modules, which save and export like any other."""

from contextlib import nullcontext
from typing import Any

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from trainables.data.dataset import Shape
from trainables.models.catalogue import FeatureOptions
from trainables.models.classifier import Assets
from trainables.models.reference import create, load_weights
from trainables.models.weights import source_of
from trainables.models.zero_init import zero_init

MOST_CENTRES = 4096  # a kernel head compares an image with at most so many training images
_PSEUDOCOUNT = 0.1  # added to each count of votes, so that its logarithm is finite


class Backbone(nn.Module):
    """A pretrained network that returns a dict of features, keyed by values of `model.layer`."""

    def __init__(self, options: FeatureOptions, shape: Shape, assets: Assets) -> None:
        super().__init__()
        with zero_init() if "weights" in assets else nullcontext():
            self.body: Any = create(source_of(options.backbone), shape, options.input_size, True)
        if "weights" in assets:
            load_weights(self.body, assets["weights"], with_head=True)
        self.preprocessing = self.body.preprocessing
        self.multi = options.layer == "multi"
        self.top: nn.Module | None = None
        if not hasattr(self.body, "forward_head"):  # torchvision's models end in a linear layer
            name = [n for n, each in self.body.named_modules() if isinstance(each, nn.Linear)][-1]
            self.top = self.body.get_submodule(name)
            self.body.set_submodule(name, nn.Identity())
        elif self.multi:
            self.body.reset_classifier(0)  # type: ignore[operator]

    def forward(self, images: Tensor, with_earlier: bool = False) -> dict[str, Tensor]:
        """Built for `layer: multi`, it returns only that.

        Otherwise `multi` has the earlier layers only `with_earlier`, which finding recrops needs.
        """
        if self.top is not None:
            pooled = self.body(images)
            others = {} if self.multi else {"penultimate": pooled, "logits": self.top(pooled)}
            return {"multi": pooled} | others
        maps, earlier = self._maps(images, self.multi or with_earlier)
        pooled = self.body.forward_head(maps, pre_logits=True)
        outputs = {"multi": torch.cat([pooled, *earlier], 1)}
        if not self.multi:
            outputs |= {"penultimate": pooled, "logits": self.body.forward_head(maps)}
        return outputs

    def _maps(self, images: Tensor, with_earlier: bool) -> tuple[Tensor, list[Tensor]]:
        """The last feature maps, and perhaps some (N, width) summaries of earlier ones.

        Earlier layers keep the textures and colours that the last has learned to ignore.
        """
        if not (with_earlier and hasattr(self.body, "forward_intermediates")):
            return self.body.forward_features(images), []
        forward, count = self.body.forward_intermediates, len(self.body.feature_info)
        if not (isinstance(self.body, VisionTransformer) and self.body.num_prefix_tokens):
            last, stages = forward(images, indices=min(count, 3))
            return last, [each.mean((2, 3)) for each in stages[:-1]]
        blocks = sorted({max(count * quarters // 4 - 1, 0) for quarters in (2, 3, 4)})
        last, outputs = forward(
            images, indices=blocks, norm=True, return_prefix_tokens=True, output_fmt="NLC"
        )
        class_tokens = [prefix[:, 0] for _, prefix in outputs[:-1]]
        return last, [*class_tokens, *(patches.mean(1) for patches, _ in outputs)]


class FittedHead(nn.Module):
    """A head whose buffers' shapes depend on the data, so loading a state dict creates them."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, value in state.items():
            if name.startswith(prefix):
                self.register_buffer(name.removeprefix(prefix), torch.empty_like(value))
        super()._load_from_state_dict(state, prefix, *rest)


class LinearHead(FittedHead):
    """A logistic regression, or one linear SVM per class."""

    mean: Tensor
    weights: Tensor  # (features, K), which include the division by each feature's spread
    offsets: Tensor

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.weights + self.offsets


class KernelHead(FittedHead):
    """A weighted sum of an image's similarities to training images."""

    mean: Tensor
    spread: Tensor
    centres: Tensor  # (N, features): the training images', standardised
    weights: Tensor  # (N, K)
    offsets: Tensor

    def forward(self, features: Tensor) -> Tensor:
        standardised = (features - self.mean) / self.spread
        return gaussian_kernel(standardised, self.centres) @ self.weights + self.offsets


def gaussian_kernel(rows: Tensor, centres: Tensor) -> Tensor:
    """exp(-distance² / 2) for each pair. Two standardised rows are about √2 apart."""
    own, others = (torch.linalg.vector_norm(each, dim=1).square() / 2 for each in (rows, centres))
    return (rows @ centres.T - own[:, None] - others).exp()


class NearestNeighbours(FittedHead):
    """k nearest neighbours. The logits are the logarithms of the vote counts, or of their odds."""

    known: Tensor  # (N, features) of the training images
    present: Tensor  # (N, K): their labels, as 1 and 0
    hidden: Tensor  # multi-label only: (K, N), added to distances to exclude unknown labels

    def __init__(self, k: int, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self.k = k

    def forward(self, features: Tensor) -> Tensor:
        k = min(self.k, len(self.known))
        # Squared distances, less the query's own norm, which changes no order.
        distances = self.known.square().sum(1) - 2 * features @ self.known.T
        if not hasattr(self, "hidden"):
            votes = self.present[distances.topk(k, largest=False).indices].sum(1)
            return (votes + _PSEUDOCOUNT).log()
        nearest = (distances[:, None] + self.hidden).topk(k, largest=False).indices  # (B, K, k)
        classes = torch.arange(len(self.hidden), device=features.device)[:, None]
        votes = self.present[nearest, classes].sum(2)
        return ((votes + _PSEUDOCOUNT) / (k - votes + _PSEUDOCOUNT)).log()


class Frozen(nn.Module):
    def __init__(self, backbone: Backbone, layer: str, head: FittedHead) -> None:
        super().__init__()
        self.backbone, self.layer, self.head = backbone, layer, head
        self.preprocessing = backbone.preprocessing

    @property
    def unused_parameters(self) -> list[nn.Parameter]:
        """Those of the backbone's own last layer, unless its outputs are the features."""
        if self.layer == "logits":
            return []
        if self.backbone.top is not None:
            return list(self.backbone.top.parameters())
        head = self.backbone.body.get_classifier()  # distilled models have two
        return list(nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters())

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[self.layer])


def unfitted_head(options: FeatureOptions) -> FittedHead:
    if options.classifier == "knn":
        return NearestNeighbours(options.k)
    return KernelHead() if options.classifier == "kernel" else LinearHead()


def random_head(
    options: FeatureOptions, images: int, width: int, classes: int, multilabel: bool
) -> FittedHead:
    """As large and as slow as a head that is fitted to this many images of `width` features."""
    common = {"mean": torch.rand(width), "offsets": torch.rand(classes)}
    if options.classifier == "kernel":
        centres = torch.zeros(min(images, MOST_CENTRES), width)
        weights, spread = torch.rand(len(centres), classes), torch.full([width], width**0.5)
        return KernelHead(spread=spread, centres=centres, weights=weights, **common)
    if options.classifier != "knn":
        return LinearHead(weights=torch.rand(width, classes), **common)
    buffers = {"known": torch.rand(images, width), "present": torch.zeros(images, classes)}
    if multilabel:
        buffers["hidden"] = torch.zeros(classes, images)
    return NearestNeighbours(options.k, **buffers)


def frozen(options: FeatureOptions, shape: Shape, assets: Assets) -> nn.Module:
    return Frozen(Backbone(options, shape, assets), options.layer, unfitted_head(options))
