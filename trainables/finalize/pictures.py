"""Choosing and drawing the bounded set of pictures in a winner's evidence."""

import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from trainables.data.dataset import Dataset
from trainables.data.image_io import conform_array
from trainables.data.splits import TRAIN_ONLY
from trainables.evidence import Evidence, Pictures
from trainables.finalize.saliency import saliency
from trainables.label_errors import suspected_errors
from trainables.metrics import worst_mistakes
from trainables.models.classifier import Classifier

_THUMBNAIL_SIDE = 96
_SAMPLES = 120  # over all classes
_EXAMPLES = 24  # each of random predictions, confident mistakes and suspected labels
_LEAST_SALIENT, _SALIENT, _SALIENCY_SECONDS = 2, 8, 1
_MAPPED_LAYERS, _MAPPED_CHANNELS, _MAP_SIDE = 6, 8, 64
_KERNELS = 64


def first_kernels(model: Classifier) -> np.ndarray:
    """The filters of the first convolution that is wider than one pixel."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and max(layer.kernel_size) > 1:
            return layer.weight[:_KERNELS].detach().cpu().contiguous().numpy()
    return np.empty((0, 0, 0, 0), np.float32)


def gather_pictures(model: Classifier, dataset: Dataset, evidence: Evidence) -> Pictures:
    rows, probabilities = evidence.test_rows, evidence.test_probabilities
    if not len(rows):
        rows, probabilities = evidence.validation_rows, evidence.validation_probabilities
    examples = evidence.examples[:_EXAMPLES]
    mistakes = rows[worst_mistakes(dataset.labels[rows], probabilities)[:_EXAMPLES]]
    validated = evidence.validation_rows
    suspects = suspected_errors(dataset.labels[validated], evidence.validation_probabilities)
    suspected = validated[suspects.indices[:_EXAMPLES]]
    chosen = np.unique([*_samples(dataset, evidence.train_rows), *examples, *mistakes, *suspected])

    shape = dataset.shape
    shrink = min(1, _THUMBNAIL_SIDE / max(shape.size))
    size = (max(1, round(shape.size[0] * shrink)), max(1, round(shape.size[1] * shrink)))
    thumbnails = [conform_array(dataset.images[row], size, shape.channels) for row in chosen]
    names, maps = _feature_maps(model, dataset.images[examples[:1]])
    # Validation mistakes are those of the folds' models, which a refit has since trained on.
    by_final_model = len(evidence.test_rows) > 0 or TRAIN_ONLY in evidence.fold_ids
    salient = _saliencies(model, dataset, mistakes[:_SALIENT]) if by_final_model else {}
    return Pictures(
        rows=chosen,
        thumbnails=np.stack(thumbnails),
        mapped_row=examples[0],
        map_names=np.array(names, str),
        maps=maps,
        salient_rows=np.array(list(salient), int),
        saliency=np.array(list(salient.values()), np.float32),
    )


def _saliencies(model: Classifier, dataset: Dataset, rows: np.ndarray) -> dict[int, np.ndarray]:
    """A slow model gets fewer, so that they hold up no deadline."""
    maps, ends = {}, time.monotonic() + _SALIENCY_SECONDS
    for count, row in enumerate(rows.tolist()):
        if count >= _LEAST_SALIENT and time.monotonic() > ends:
            break
        if (found := saliency(model, dataset.images[row], dataset.labels[row])) is not None:
            maps[row] = found
    return maps


def _samples(dataset: Dataset, rows: np.ndarray) -> list[int]:
    rows = np.random.default_rng(0).permutation(rows)
    labels, classes = dataset.labels[rows], len(dataset.classes)
    each = min(max(_SAMPLES // classes, 1), 8)
    samples: list[int] = []
    for number in range(min(classes, _SAMPLES)):
        in_class = labels[:, number] == 1 if dataset.multilabel else labels == number
        samples.extend(rows[in_class][:each])
    return samples


@torch.no_grad()
def _feature_maps(model: Classifier, image: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The outputs of convolutions spread over the network's depth."""
    outputs: dict[str, torch.Tensor] = {}

    def hook_for(name: str) -> object:
        def keep(layer: nn.Module, inputs: object, output: torch.Tensor) -> None:
            outputs.setdefault(name, output[:1, :_MAPPED_CHANNELS].float().clone())

        return keep

    hooks = [
        layer.register_forward_hook(hook_for(name))  # type: ignore[arg-type]
        for name, layer in model.network.named_modules()
        if isinstance(layer, nn.Conv2d)
    ]
    model(torch.tensor(image, device=model.mean.device))
    for hook in hooks:
        hook.remove()

    spatial = [name for name, output in outputs.items() if output[0, 0].numel() > 1]
    picks = np.linspace(0, len(spatial) - 1, min(_MAPPED_LAYERS, len(spatial))).round().astype(int)
    maps = np.full((len(picks), _MAPPED_CHANNELS, _MAP_SIDE, _MAP_SIDE), np.nan, np.float32)
    names = []
    for layer, pick in zip(maps, picks, strict=True):
        output = outputs[spatial[pick]]
        layer[: output.shape[1]] = functional.interpolate(output, _MAP_SIDE)[0].cpu().numpy()
        names.append(f"convolution {pick + 1} ({output.shape[2]}×{output.shape[3]})")
    return names, maps
