"""Exporting a winner as ONNX, and measuring the exported file."""

import importlib.util
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orchestrator.report.stats.threshold import choose_threshold, coverage_and_leakage
from orchestrator.tracking.stored import StoredSweep
from orchestrator.use.sweep_data import sweep_data
from trainables import metrics
from trainables.atomic import write_atomically
from trainables.data.dataset import Dataset
from trainables.data.image_io import conform_array
from trainables.data.source import Progress
from trainables.errors import InputError, SweepError
from trainables.inference.predictor import Predictor

_TOLERANCE = 1e-3  # between a probability from ONNX Runtime and from PyTorch
_CHECKED_IMAGES = 7
_CALIBRATION_IMAGES = 256


@dataclass(frozen=True)
class Measured:
    precision: str
    bytes: int
    latency_ms: float
    accuracy: float | None = None  # these three on the test images
    coverage: float | None = None
    leakage: float | None = None


@dataclass(frozen=True)
class Export:
    difference: float  # the largest difference from PyTorch's probabilities
    threshold: float | None
    files: list[Measured]  # the last is the one that was written


def export(
    sweep: StoredSweep,
    out: Path,
    int8: bool,
    max_leakage: float | None,
    data: Path | None,
    progress: Progress,
) -> Export:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise SweepError('export needs the `onnx` extra. In the checkout: pip install ".[onnx]"')
    from trainables.inference import onnx_export

    predictor, evidence = Predictor.load(sweep.model_folder), sweep.evidence
    threshold = None if max_leakage is None else _threshold(sweep, max_leakage)
    dataset = _dataset(sweep, predictor, data, progress) if int8 or threshold is not None else None
    sample = _sample(sweep, predictor)
    with tempfile.TemporaryDirectory() as scratch:
        files = {"float32": Path(scratch, "float32.onnx")}
        onnx_export.write_onnx(predictor, files["float32"], threshold)
        given = onnx_export.Session(files["float32"]).probabilities(sample)
        if (difference := np.abs(given - predictor.probabilities(sample)).max()) > _TOLERANCE:
            raise SweepError(
                f"the ONNX model differs from PyTorch by {difference:.2g}; not written"
            )
        if int8:
            assert dataset is not None
            files["int8"] = Path(scratch, "int8.onnx")
            chosen = np.random.default_rng(0).permutation(evidence.train_rows)[:_CALIBRATION_IMAGES]
            images = dataset.images[_rows(sweep, dataset, chosen)]
            onnx_export.quantise(files["float32"], files["int8"], images)

        measured = []
        for precision, file in files.items():
            session, scores = onnx_export.Session(file), []
            if dataset is not None and len(evidence.test_rows):
                rows = _rows(sweep, dataset, evidence.test_rows)
                probabilities = session.probabilities(dataset.images, rows)
                labels = evidence.labels[evidence.test_rows]
                scores.append(metrics.score("accuracy", labels, probabilities))
                if threshold is not None:
                    scores += coverage_and_leakage(labels, probabilities, threshold)
            size, latency = file.stat().st_size, session.latency_ms(sample[:1])
            measured.append(Measured(precision, size, latency, *scores))
        try:
            write_atomically(out, file.read_bytes())
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror}") from None
    return Export(float(difference), threshold, measured)


def _threshold(sweep: StoredSweep, max_leakage: float) -> float:
    evidence = sweep.evidence
    labels, groups = (each[evidence.validation_rows] for each in (evidence.labels, evidence.groups))
    threshold = choose_threshold(labels, evidence.validation_probabilities, groups, max_leakage)
    if threshold is None:
        raise SweepError(
            f"{len(labels):,} validation predictions are too few, or too often wrong, to certify "
            f"a leakage of at most {max_leakage:.2%}. Nothing was written. Allow more leakage, "
            "or train on more images; a group counts as one."
        )
    return threshold


def _dataset(
    sweep: StoredSweep, predictor: Predictor, moved: Path | None, progress: Progress
) -> Dataset:
    try:
        return sweep_data(sweep, predictor.card, moved, progress)
    except SweepError as error:
        need = "--int8 and --max-leakage need the sweep's images; --data says where they are now"
        raise type(error)(f"{need}. {error}") from None


def _rows(sweep: StoredSweep, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Map rows of the sweep's evidence to rows of the data as it is now, which may have grown."""
    now = {digest: row for row, digest in enumerate(dataset.digests.tolist())}
    found = [now.get(digest) for digest in sweep.evidence.digests[rows].tolist()]
    if None in found:
        raise InputError(f"{found.count(None)} of the sweep's images have changed or are gone")
    return np.array(found)


def _sample(sweep: StoredSweep, predictor: Predictor) -> np.ndarray:
    """Images to check an export on: the sweep's thumbnails, or without those, coarse noise."""
    shape, pictures = predictor.card.shape, sweep.pictures
    noise = np.random.default_rng(0).integers(0, 256, (_CHECKED_IMAGES, 8, 8, 3), np.uint8)
    images = noise if pictures is None else pictures.thumbnails[:_CHECKED_IMAGES]
    return np.stack([conform_array(each, shape.size, shape.channels) for each in images])
