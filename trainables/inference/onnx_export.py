"""A winner as ONNX: uint8 (batch, height, width, channels) in, calibrated probabilities out."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization

from trainables.devices.messages import first_line
from trainables.errors import SweepError
from trainables.inference.latency import latency_of
from trainables.inference.predictor import Predictor, in_batches

_INPUT = "images"
_CALIBRATION_BATCH = 8
_RESIZED = {
    "squash": "resized bicubically",
    "pad": "resized bicubically to fit with its aspect ratio kept, and centred on black",
}


class _Exported(torch.nn.Module):
    """The classifier with its calibration and any confidence threshold, as one module to export."""

    def __init__(self, predictor: Predictor, threshold: float | None) -> None:
        super().__init__()
        calibration = predictor.card.calibration
        self.classifier, self.threshold = predictor.classifier, threshold
        self.scale, self.offset = torch.tensor(calibration.scale), torch.tensor(calibration.offset)
        self.multilabel = calibration.multilabel

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        scaled = self.classifier(images) * self.scale + self.offset
        probabilities = scaled.sigmoid() if self.multilabel else scaled.softmax(1)
        if self.threshold is None:
            return (probabilities,)
        if self.multilabel:
            confidence = torch.maximum(probabilities, 1 - probabilities).amin(1)
        else:
            confidence = probabilities.amax(1)
        return probabilities, confidence >= self.threshold


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def write_onnx(predictor: Predictor, file: Path, threshold: float | None) -> None:
    """With a threshold, a second output, `accepted`, says which predictions reach it."""
    card = predictor.card
    predictor.classifier.cpu()
    example = torch.zeros(2, *card.shape.size, card.shape.channels, dtype=torch.uint8)
    outputs = ["probabilities"] if threshold is None else ["probabilities", "accepted"]
    try:
        with _quietly():
            program = torch.onnx.export(
                _Exported(predictor, threshold).eval(),
                (example,),
                input_names=[_INPUT],
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise SweepError(f"this model cannot be written as ONNX: {cause}") from None
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    facts = {
        "classes": json.dumps(card.classes),
        "multilabel": json.dumps(card.calibration.multilabel),
        "input": f"The whole image, upright, {_RESIZED[card.resize]}; RGB or grey, from 0 to 255.",
        "resize": card.resize,
        "white": str(card.white),
    }
    if threshold is not None:
        facts["threshold"] = repr(threshold)
    onnx.helper.set_model_props(model, facts)
    onnx.save(model, file)


class _QuantisationData(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        starts = range(0, len(images), _CALIBRATION_BATCH)
        self.batches = ({_INPUT: images[at : at + _CALIBRATION_BATCH]} for at in starts)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def quantise(source: Path, target: Path, images: np.ndarray) -> None:
    with _quietly():
        quantization.quantize_static(
            source,
            target,
            _QuantisationData(images),
            op_types_to_quantize=["Conv", "Gemm", "Relu", "Clip", "MaxPool"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            reduce_range=True,  # full-range weights overflow on x86 without VNNI
        )


class Session:
    def __init__(self, file: Path) -> None:
        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])

    def probabilities(self, images: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return in_batches(self._run, images, rows)

    def latency_ms(self, image: np.ndarray) -> float:
        return latency_of(lambda: self._run(image)).typical

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        return self.session.run(["probabilities"], {_INPUT: pixels})[0]
