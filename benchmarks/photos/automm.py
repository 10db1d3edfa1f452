"""The rival AutoGluon: its MultiModalPredictor with the preset `medium_quality` (MobileNetV3).

    PYTHONPATH=DIR python -m benchmarks.photos.automm SET_FOLDER METRIC SEED SECONDS

It prints each test image's class, as a JSON list. AutoGluon asks for older versions of torch, timm
and pandas than `sweep` uses, so it gets a folder of its own, and shares the environment's torch:

    pip install --no-deps --target DIR -r benchmarks/photos/autogluon-requirements.txt
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.multimodal import MultiModalPredictor
from sklearn.utils.class_weight import compute_class_weight

from benchmarks.photos import layout


def for_skewed_classes(labels: pd.Series) -> dict:
    """Class weights, which AutoGluon takes only for its focal loss."""
    weights = compute_class_weight("balanced", classes=np.unique(labels), y=labels)
    return {"optim.loss_func": "focal_loss", "optim.focal_loss.alpha": weights.tolist()}


def predict(folder: Path, metric: str, seed: int, seconds: float) -> list[str]:
    train, test = layout.images(folder, "train"), layout.images(folder, "test")
    table = pd.DataFrame({"image": map(str, train), "label": layout.labels(train)})
    balanced = metric == "balanced_accuracy"
    with tempfile.TemporaryDirectory() as models:
        predictor = MultiModalPredictor(
            label="label",
            problem_type="multiclass",
            presets="medium_quality",
            # It cannot choose checkpoints by balanced accuracy. Macro F1 is the nearest it has.
            eval_metric="f1_macro" if balanced else metric,
            hyperparameters=for_skewed_classes(table["label"]) if balanced else None,
            path=models,
        )
        predictor.fit(table, time_limit=round(seconds), seed=seed)
        return predictor.predict(pd.DataFrame({"image": map(str, test)})).tolist()


if __name__ == "__main__":
    folder, metric, seed, seconds = sys.argv[1:]
    predicted = predict(Path(folder), metric, int(seed), float(seconds))
    print(f"\n{json.dumps(predicted)}")  # on a line of its own, after the progress bars
