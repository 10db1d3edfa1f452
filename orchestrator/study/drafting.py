"""Writing a first study for a user's images."""

import json
import os
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader

import search_spaces
from trainables.data.dataset import Dataset
from trainables.data.inspection import Findings, inspect
from trainables.data.layouts import open_source
from trainables.data.loading import load_dataset
from trainables.data.source import Progress
from trainables.data.spec import DataSpec
from trainables.data.splits import make_split
from trainables.errors import InputError

_PHOTO_SIDE = 96  # from here on, pretrained weights are the better start
_FEW = 2000  # images, below which they are worth a try at any size
_MANY = 20_000  # above which a CPU gets smaller images, and one split in place of folds
_SKEW = 3


def draft_study(path: Path, gpu: bool, progress: Progress) -> tuple[Path, Findings]:
    """Decodes the images as the study will, which finds damaged ones and fills the cache."""
    path = path.expanduser().resolve()
    file = Path(f"{path.name if path.is_dir() else path.stem}.yaml")
    if os.path.lexists(file):
        raise InputError(f"{file} exists already. Run it, or move it away to get a new one.")
    findings = inspect(open_source(DataSpec(path=str(path))).read())
    photos, slow = findings.side >= _PHOTO_SIDE, findings.images > _MANY and not gpu
    stride = 32  # of the pretrained networks
    size = min(findings.side, 64)
    if photos:
        size = min(round(findings.side / stride) * stride, 128 if slow else 224)
    as_they_are = len(findings.sizes) == 1 and max(next(iter(findings.sizes))) <= 64
    spec = DataSpec(
        path=str(path), size=None if as_they_are else max(size, 4), folds=1 if slow else 5
    )
    try:
        spec = _check(load_dataset(spec, progress), spec, findings)
    except InputError as error:
        findings.problems.append(str(error))

    environment = Environment(
        loader=PackageLoader("orchestrator.study", "."), trim_blocks=True, lstrip_blocks=True
    )
    text = environment.get_template("draft.yaml.jinja").render(
        schema=Path(search_spaces.__file__).with_name("study.schema.json").as_uri(),
        path=json.dumps(Path(os.path.relpath(path)).as_posix(), ensure_ascii=False),
        spec=spec,
        own_split=len(findings.parts) > 1,
        skewed=findings.imbalance >= _SKEW and not findings.multilabel,
        photos=photos,
        features=photos or findings.images <= _FEW,
        gpu=gpu,
        slow=slow,
    )
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None
    return file, findings


def _check(dataset: Dataset, spec: DataSpec, findings: Findings) -> DataSpec:
    """With as many folds as the smallest class allows."""
    if twins := len(dataset.digests) - len(np.unique(dataset.digests)):
        findings.notes.append(f"{twins:,} exact duplicate(s), which stay with their originals")
    while True:
        try:
            notes = make_split(dataset, spec).notes
        except InputError:
            if spec.folds <= 2:
                raise
            spec = spec.model_copy(update={"folds": spec.folds - 1})
        else:
            findings.notes += [note for note in notes if note not in findings.notes]
            return spec
