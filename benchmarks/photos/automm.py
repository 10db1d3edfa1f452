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

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

from benchmarks.photos import layout


def predict(folder: Path, metric: str, seed: int, seconds: float) -> list[str]:
    train, test = layout.images(folder, "train"), layout.images(folder, "test")
    table = pd.DataFrame({"image": map(str, train), "label": layout.labels(train)})
    with tempfile.TemporaryDirectory() as models:
        predictor = MultiModalPredictor(
            "label", "multiclass", presets="medium_quality", eval_metric=metric, path=models
        )
        predictor.fit(table, time_limit=round(seconds), seed=seed)
        return predictor.predict(pd.DataFrame({"image": map(str, test)})).tolist()


if __name__ == "__main__":
    folder, metric, seed, seconds = sys.argv[1:]
    predicted = predict(Path(folder), metric, int(seed), float(seconds))
    print(f"\n{json.dumps(predicted)}")  # on a line of its own, after the progress bars
