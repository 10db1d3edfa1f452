"""A saved winner: a folder with its weights, its card and any code of the user's."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors.torch import load_file, save_file

from trainables.calibration import Calibration
from trainables.data.dataset import Shape
from trainables.models.catalogue import parse_options
from trainables.models.classifier import Classifier, Views, build_classifier


@dataclass(frozen=True)
class Card:
    model: dict[str, Any]
    shape: Shape
    views: Views
    classes: list[str]
    calibration: Calibration
    format: int = 1


_CARD = TypeAdapter(Card)


class Predictor:
    def __init__(self, classifier: Classifier, card: Card) -> None:
        self.classifier, self.card = classifier.eval(), card

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = _CARD.validate_python(json.loads((folder / "card.json").read_bytes()))
        assets = {"code": folder / "code"} if (folder / "code").exists() else {}
        classifier = build_classifier(parse_options(card.model), card.shape, assets, card.views)
        classifier.load_state_dict(load_file(folder / "weights.safetensors"))
        return cls(classifier, card)

    def save(self, folder: Path, assets: Mapping[str, Path]) -> None:
        weights = self.classifier.state_dict()
        # safetensors refuses tensors that share memory or are not contiguous.
        copies = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
        save_file(copies, folder / "weights.safetensors")
        (folder / "card.json").write_bytes(_CARD.dump_json(self.card, indent=2))
        if "code" in assets:
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(assets["code"], folder / "code", ignore=ignored)

    @torch.no_grad()
    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """Calibrated (N, K), for a batch of uint8 (N, H, W, C) in the card's shape."""
        logits = self.classifier(torch.tensor(pixels, device=self.classifier.mean.device))
        return self.card.calibration(logits.cpu().numpy())
