"""Logging a winner as an MLflow model, with its evidence."""

import json
import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from mlflow import MlflowClient, pyfunc
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

import trainables
from trainables.evidence import Pictures

_NEEDED = (
    *("torch", "torchvision", "timm", "safetensors", "numpy", "pillow"),
    *("pydantic", "filelock", "platformdirs", "psutil", "mlflow"),
)


def log_winner(client: MlflowClient, run: str, files: Path, pictures: bool) -> None:
    card = json.loads((files / "model" / "card.json").read_bytes())
    pixels = TensorSpec(np.dtype(np.uint8), (-1, -1, -1, card["shape"]["channels"]))
    chances = TensorSpec(np.dtype(np.float32), (-1, len(card["classes"])))
    # MLflow warns that there is no input example, which would be one of the user's images.
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        # The model carries the code that rebuilds it, so it serves where sweep is not installed.
        code = Path(scratch, "trainables")
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(trainables.__file__).parent, code, ignore=ignored)
        staged = Path(scratch, "staged")
        pyfunc.save_model(
            staged / "model",
            loader_module="trainables.serving",
            data_path=str(files / "model"),
            code_paths=[str(code)],
            signature=ModelSignature(Schema([pixels]), Schema([chances])),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _NEEDED],
            metadata={"classes": card["classes"]},
        )
        private = None if pictures else shutil.ignore_patterns(Pictures.file)
        shutil.copytree(files / "evidence", staged / "evidence", ignore=private)
        client.log_artifacts(run, str(staged))
