"""A saved winner: a folder with its weights, its card and any code of the user's."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file, save

from trainables.data.dataset import Shape
from trainables.data.files import find_images
from trainables.data.image_io import WHITE, conform_array, decode_files
from trainables.data.loading import Fit
from trainables.data.source import Resize
from trainables.errors import InputError
from trainables.inference.calibration import Calibration
from trainables.metrics import confidence_of
from trainables.models.catalogue import parse_options, with_legacy_size
from trainables.models.classifier import Classifier, Views, build_classifier, channels_last
from trainables.stacking import stacked
from trainables.training.device import pick_device
from trainables.user_code import copy_code


@dataclass(frozen=True)
class Card:
    """The contents of card.json: what it takes to rebuild a winner and preprocess its input."""

    model: dict[str, Any]
    shape: Shape
    views: Views
    classes: list[str]
    calibration: Calibration
    white: int = WHITE  # the value that is white in a 16-bit image
    resize: Resize = "squash"
    format: int = 2  # format 1 has no `resize`, and no `legacy_size` in `model`

    @property
    def fit(self) -> Fit:
        """How the training images were decoded."""
        return Fit(self.shape.size, self.shape.channels, self.white)


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str | list[str]  # a list for multi-label data
    confidence: float


_CARD = TypeAdapter(Card)
_BATCH = 64


def _read_card(file: Path) -> Card:
    stored = json.loads(file.read_bytes())
    if stored["format"] > Card.format:
        raise InputError(f"{file} was written by a later version of sweep. Upgrade to load it.")
    if stored["format"] == 1:
        stored |= {"model": with_legacy_size(stored["model"]), "format": Card.format}
    return _CARD.validate_python(stored)


def load_saved_weights(classifier: Classifier, folder: Path) -> None:
    classifier.load_state_dict(load_file(folder / "weights.safetensors"))


class Predictor:
    def __init__(self, classifier: Classifier, card: Card) -> None:
        self.classifier, self.card = classifier.eval(), card

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = _read_card(folder / "card.json")
        assets = {"code": folder / "code"} if (folder / "code").exists() else {}
        classifier = build_classifier(parse_options(card.model), card.shape, assets, card.views)
        load_saved_weights(classifier, folder)
        return cls(channels_last(classifier.to(pick_device().where)), card)

    def save(self, folder: Path, assets: Mapping[str, Path]) -> None:
        weights = self.classifier.state_dict()
        # safetensors refuses tensors that share memory or are not contiguous.
        copies = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
        (folder / "weights.safetensors").write_bytes(save(copies))
        (folder / "card.json").write_bytes(_CARD.dump_json(self.card, indent=2))
        if "code" in assets:
            copy_code(assets["code"], folder / "code")

    def predict(self, *paths: str | os.PathLike[str]) -> list[Prediction]:
        """For image files of any size, or folders of them."""
        files = find_images(paths)
        return self.labelled(files, self.file_probabilities(files))

    def file_probabilities(self, files: Sequence[Path]) -> np.ndarray:
        card = self.card
        batches = decode_files(files, card.shape.size, card.shape.channels, card.white, card.resize)
        return np.concatenate([self.probabilities(batch.pixels) for batch in batches])

    def labelled(self, files: Sequence[Path], probabilities: np.ndarray) -> list[Prediction]:
        classes = self.card.classes
        labels: list[Any]
        if self.card.calibration.multilabel:
            labels = [
                [classes[number] for number in np.flatnonzero(row > 0.5)] for row in probabilities
            ]
        else:
            labels = [classes[number] for number in probabilities.argmax(1)]
        confidences = confidence_of(probabilities, self.card.calibration.multilabel).tolist()
        return [
            Prediction(*each) for each in zip(map(str, files), labels, confidences, strict=True)
        ]

    def probabilities(self, images: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Calibrated float32 (N, K) for uint8 (N, H, W, C) images, or for those rows of them."""
        return self.card.calibration(in_batches(self._logits, images, rows)).astype(np.float32)

    @torch.no_grad()
    def _logits(self, pixels: np.ndarray) -> np.ndarray:
        shape, resize = self.card.shape, self.card.resize
        pixels = np.stack(
            [conform_array(each, shape.size, shape.channels, resize) for each in pixels]
        )
        tensor = torch.from_numpy(np.ascontiguousarray(pixels)).to(self.classifier.mean.device)
        return self.classifier(tensor).cpu().numpy()


def in_batches(
    work: Callable[[np.ndarray], np.ndarray], images: np.ndarray, rows: np.ndarray | None
) -> np.ndarray:
    rows = np.arange(len(images)) if rows is None else rows
    parts = (images[rows[start : start + _BATCH]] for start in range(0, len(rows), _BATCH))
    return stacked(len(rows), ([torch.from_numpy(work(part))] for part in parts))[0]
