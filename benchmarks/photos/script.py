"""The rival "script": what an expert might write for a few thousand photos and little compute.

    python -m benchmarks.photos.script SET_FOLDER METRIC SEED

It averages two models. One is a logistic regression on the joined features of a frozen MobileNetV3
and a frozen DINOv2-S. The other is DINOv2 with its last two blocks trained, on activations that are
computed once. It prints each test image's class, as a JSON list.
"""

import json
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight
from threadpoolctl import threadpool_limits
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from benchmarks.photos import layout
from trainables.training.device import pick_device

MOBILENET, DINO = "mobilenetv3_large_100.ra_in1k", "vit_small_patch14_dinov2.lvd142m"
SIZE, BATCH, TRAINED_BLOCKS, EPOCHS = 224, 32, 2, 3
FROZEN_BATCH = 8  # on a CPU, small batches stay in the cache
INVERSE_PENALTIES = [0.001, 0.01, 0.1, 1.0]
DEVICE = pick_device()  # its precision is bf16 only where the hardware has it


def decode(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        image.draft("RGB", (SIZE, SIZE))
        return np.asarray(image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def normalised(pixels: Tensor) -> Tensor:
    """From uint8 (N, H, W, 3) to (N, 3, H, W) in channels_last."""
    mean, std = 255 * torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
    return ((pixels - mean) / std).permute(0, 3, 1, 2).to(DEVICE.where)


def pretrained(name: str, **options) -> nn.Module:
    model = timm.create_model(name, pretrained=True, num_classes=0, **options)
    return model.to(DEVICE.where, memory_format=torch.channels_last).eval()


class Tail(nn.Module):
    """DINOv2's last blocks: from tokens to the class token beside the mean patch."""

    def __init__(self, dino: nn.Module) -> None:
        super().__init__()
        self.blocks, self.norm = dino.blocks[-TRAINED_BLOCKS:], dino.norm

    def forward(self, tokens: Tensor) -> Tensor:
        with DEVICE.autocast():
            tokens = self.norm(self.blocks(tokens)).float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


class Head(nn.Module):
    """A fitted regression as a layer that can be trained further."""

    def __init__(self, fitted: Pipeline) -> None:
        super().__init__()
        scaler, regression = fitted
        self.mean = nn.Buffer(torch.tensor(scaler.mean_).float())
        self.scale = nn.Buffer(torch.tensor(scaler.scale_).float())
        self.weight = nn.Parameter(torch.tensor(regression.coef_).float().contiguous())
        self.bias = nn.Parameter(torch.tensor(regression.intercept_).float())

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear((features - self.mean) / self.scale, self.weight, self.bias)


@torch.inference_mode()
def apply(model: nn.Module, inputs: Tensor, prepare=lambda batch: batch) -> Tensor:
    return torch.cat([model(prepare(batch)) for batch in inputs.split(FROZEN_BATCH)])


def frozen(model: nn.Module, pixels: Tensor) -> Tensor:
    """The model is converted to the device's precision once, which is quicker than autocast."""
    precision = DEVICE.precision
    return apply(model.to(precision), pixels, lambda batch: normalised(batch).to(precision))


def without_tail(dino: nn.Module) -> nn.Module:
    """Changes `dino`, so that it returns the tokens that its Tail takes."""
    dino.blocks, dino.norm = dino.blocks[:-TRAINED_BLOCKS], nn.Identity()
    dino.global_pool = ""
    return dino


def regress(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Pipeline:
    """The penalty is chosen by log loss, which is less noisy than accuracy."""

    def merit(model, features, labels) -> float:
        return -log_loss(labels, model.predict_proba(features), sample_weight=weights[labels])

    regression = LogisticRegressionCV(
        Cs=INVERSE_PENALTIES,
        l1_ratios=[0],
        cv=3,
        scoring=merit,
        class_weight=dict(enumerate(weights)),
        max_iter=300,
        use_legacy_attributes=False,
    )
    with threadpool_limits(1):  # the thread pools of NumPy and SciPy would slow each other
        return make_pipeline(StandardScaler(), regression).fit(features, labels)


def half_of_the_patches(tokens: Tensor) -> Tensor:
    """Drawn anew for each image. The class token stays."""
    count, length, _ = tokens.shape
    patches = 1 + torch.rand(count, length - 1).argsort(1)[:, : length // 2]
    kept = torch.cat([torch.zeros(count, 1, dtype=torch.long), patches], 1)
    return tokens[torch.arange(count)[:, None], kept]


def fine_tune(model: nn.Module, tokens: Tensor, labels: np.ndarray, weights: np.ndarray) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    steps = EPOCHS * math.ceil(len(labels) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-4, steps)
    targets = torch.tensor(labels, device=DEVICE.where)
    image_weights = torch.tensor(weights[labels], dtype=torch.float32, device=DEVICE.where)
    model.train()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH):
            logits = model(half_of_the_patches(tokens[rows]).float())
            # Weighted by image: `weight=` would also move the smoothing towards rare classes.
            losses = nn.functional.cross_entropy(
                logits, targets[rows], reduction="none", label_smoothing=0.1
            )
            optimizer.zero_grad()
            (losses * image_weights[rows]).mean().backward()
            optimizer.step()
            schedule.step()
    model.eval()


def predict(folder: Path, metric: str, seed: int) -> list[str]:
    torch.manual_seed(seed)
    train, test = layout.images(folder, "train"), layout.images(folder, "test")
    classes, labels = np.unique(layout.labels(train), return_inverse=True)
    weighting = "balanced" if metric == "balanced_accuracy" else None
    weights = compute_class_weight(weighting, classes=np.arange(len(classes)), y=labels)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        pixels = torch.from_numpy(np.stack(list(threads.map(decode, train + test))))

    dino = pretrained(DINO, img_size=SIZE)
    tail = Tail(dino)
    tokens = frozen(without_tail(dino), pixels)  # (N, 257, 384), training images first
    of_dino = apply(tail, tokens, Tensor.float).cpu().numpy()
    of_mobilenet = frozen(pretrained(MOBILENET), pixels).float().cpu().numpy()
    joined, count = np.hstack([of_mobilenet, of_dino]), len(train)
    by_regression = regress(joined[:count], labels, weights).predict_proba(joined[count:])

    model = nn.Sequential(tail, Head(regress(of_dino[:count], labels, weights))).to(DEVICE.where)
    fine_tune(model, tokens[:count], labels, weights)
    by_tuning = apply(model, tokens[count:], Tensor.float).softmax(1).cpu().numpy()
    return classes[(by_regression + by_tuning).argmax(1)].tolist()


if __name__ == "__main__":
    folder, metric, seed = sys.argv[1:]
    print(json.dumps(predict(Path(folder), metric, int(seed))))
