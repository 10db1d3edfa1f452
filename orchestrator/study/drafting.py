"""Writing a first study for a user's images."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

import search_spaces
from orchestrator.study.files import Document
from orchestrator.study.loading import checked_name
from orchestrator.study.merging import override_layer
from orchestrator.study.resolving import within
from trainables.data.dataset import Dataset
from trainables.data.groups import groups_of
from trainables.data.inspection import Findings, inspect
from trainables.data.layouts import open_source
from trainables.data.loading import load_dataset
from trainables.data.source import DroppableError, Progress, Source
from trainables.data.spec import READING_KEYS, DataSpec
from trainables.data.splits import UNUSED, make_split
from trainables.errors import InputError

_PHOTO_SIDE = 96  # from this image size on, pretrained weights are the better start
_FEW = 2000  # with at most this many images, try pretrained features at any image size
_MANY = 20_000  # with more images, a CPU gets a smaller size and one split in place of folds
_SKEW = 3
_STRIDE = 32  # of the pretrained networks
# Frozen backbones in order of merit. Each one's weights are under the Apache 2.0 licence.
_BACKBONES = ["timm/vit_small_patch14_dinov2.lvd142m", "timm/convnext_tiny.fb_in22k"]
_LARGE_BACKBONE = "timm/vit_base_patch14_dinov2.lvd142m"  # goes first on a GPU
_SMALL_BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
_COMMENTS = {
    "subfolders": "or pooled, if the folders are no groups",
    "unlabelled": "images without a label are left out",
    "missing_files": "rows whose image is missing are left out",
}


def draft_study(
    path: Path, name: str | None, overrides: Mapping[str, Any], gpu: bool, progress: Progress
) -> tuple[Path, Findings]:
    """Inspect the data and write a study for it.

    The images are decoded as the study will, which finds damaged ones and fills the cache. Raises
    if the layout is unclear. Other problems are in the findings, and the study is still written.
    """
    path = path.expanduser().resolve()
    file = _study_file(path, name)
    given = _given_keys(overrides)
    source, data, drop_errors = _open(given | {"path": str(path)})
    _check_columns_apply(given, source)
    findings = inspect(source.read(), source.layout.description)
    findings.problems += drop_errors.values()
    slow = findings.images > _MANY and not gpu
    data = {"size": _size(findings, slow), "folds": 1 if slow else 5} | data
    spec = DataSpec.model_validate(data)
    try:
        dataset = load_dataset(spec, progress)
        findings.units = len(np.unique(groups_of(dataset)))
        if "folds" not in given:
            spec = _with_possible_folds(dataset, spec, findings)
        _check_split(dataset, spec, findings)
    except InputError as error:
        findings.problems.append(str(error))
    # Remove notes about dropped images, as the study has those `drop` keys commented out.
    findings.notes = [n for n in findings.notes if not any(f"data.{k}" in n for k in drop_errors)]
    _write(file, _text(spec, _reading_lines(data, set(drop_errors)), findings, gpu, slow))
    return file, findings


def _study_file(path: Path, name: str | None) -> Path:
    usual = path.name if path.is_dir() else path.stem
    with within("the study needs another --name"):
        file = Path(f"{checked_name(usual if name is None else name.removesuffix('.yaml'))}.yaml")
    if os.path.lexists(file):
        raise InputError(f"{file} exists already. Run it, move it away, or give another --name.")
    return file


def _given_keys(overrides: Mapping[str, Any]) -> Document:
    allowed = (*READING_KEYS, "size", "resize", "folds")
    for dotted in overrides:
        section, key, *_ = f"{dotted}.".split(".")
        if section != "data" or key not in allowed:
            keys = ", ".join(f"data.{key}" for key in allowed)
            raise InputError(f"--set {dotted}: `init` takes {keys}. Edit the study for the rest.")
    return override_layer({}, dict(overrides)).get("data", {})


def _open(data: Document) -> tuple[Source, Document, dict[str, str]]:
    """Open the data, setting keys such as `unlabelled` to drop wherever reading fails without.

    Returns the source, the `data` keys that describe its layout, and the error behind each `drop`
    that the user has yet to agree to.
    """
    drop_errors = {}
    while True:
        with within("data"):
            spec = DataSpec.model_validate(data)
        try:
            source = open_source(spec)
        except DroppableError as error:  # go on without them, to report on the rest as well
            data = data | {error.key: "drop"}
            if not error.expected:
                drop_errors[error.key] = str(error)
        else:
            stated = spec.model_dump(exclude_unset=True, exclude={"columns"})
            return source, source.layout.settings | stated, drop_errors


def _check_columns_apply(given: Document, source: Source) -> None:
    settings = source.layout.settings
    named = any(given.get("columns", {}).values())
    if named and settings["layout"] != "manifest" and "manifests" not in settings:
        raise InputError(
            f"--label and --group name columns of a label file, but this data has none: it is "
            f"{source.layout.description}."
        )


def _size(findings: Findings, slow: bool) -> int | None:
    """None keeps small images as they are."""
    if len(findings.sizes) == 1 and max(next(iter(findings.sizes))) <= 64:
        return None
    if findings.side >= _PHOTO_SIDE:
        return min(round(findings.side / _STRIDE) * _STRIDE, 128 if slow else 224)
    return max(min(findings.side, 64), 4)


def _with_possible_folds(dataset: Dataset, spec: DataSpec, findings: Findings) -> DataSpec:
    """Lower `folds` until the smallest class can fill them.

    Groups that come from subfolders are ignored here: if they are too few, the user should decide.
    """
    if "subfolders" in spec.model_fields_set:
        dataset = replace(dataset, groups=np.full(len(dataset.ids), ""))
    for folds in range(spec.folds, 1, -1):
        fewer = spec.model_copy(update={"folds": folds})
        try:
            make_split(dataset, fewer)
        except InputError:
            continue
        if folds < spec.folds:
            findings.notes.append(f"the smallest class allows only {folds} folds")
        return fewer
    return spec


def _check_split(dataset: Dataset, spec: DataSpec, findings: Findings) -> None:
    split = make_split(dataset, spec)
    used = np.flatnonzero(split.fold_ids != UNUSED)
    _, distinct = np.unique(dataset.digests[used], return_index=True)
    duplicates = {
        "exact duplicate": len(used) - len(distinct),
        "near-duplicate": len(distinct) - len(np.unique(dataset.copies[used[distinct]])),
    }
    for kind, count in duplicates.items():
        if count:
            findings.notes.append(f"{count:,} {kind}(s), which stay with their originals")
    findings.notes += [note for note in split.notes if note not in findings.notes]


def _reading_lines(data: Document, commented_out: set[str]) -> list[str]:
    """The YAML lines of the keys for reading data. Those in `commented_out` start with `#`."""
    lines = []
    for key in DataSpec.model_fields:
        if key in READING_KEYS and data.get(key) is not None:
            value = data[key] if key in ("layout", "masks", *_COMMENTS) else _yaml(data[key])
            comment = (
                f" # {_COMMENTS[key]}" if key in _COMMENTS and value in ("drop", "groups") else ""
            )
            lines.append(f"{'# ' if key in commented_out else ''}{key}: {value}{comment}")
    return lines


def _yaml(value: Any) -> str:
    """On one line, with all text in quotes, so that `007` and `no` stay text."""
    if isinstance(value, dict):
        pairs = (f"{_key(key)}: {_yaml(each)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return json.dumps(value)


def _key(name: str) -> str:
    return name if name in ("path", "label", "split", "group") else _yaml(name)


def _text(spec: DataSpec, reading: list[str], findings: Findings, gpu: bool, slow: bool) -> str:
    environment = Environment(
        loader=PackageLoader("orchestrator.study", "."), trim_blocks=True, lstrip_blocks=True
    )
    photos = findings.side >= _PHOTO_SIDE
    return environment.get_template("draft.yaml.jinja").render(
        schema=Path(search_spaces.__file__).with_name("study.schema.json").as_uri(),
        path=_yaml(Path(os.path.relpath(spec.path or "")).as_posix()),
        reading=reading,
        size=spec.size,
        # The variants compare the size with a number: the side of a square of the same area.
        spec=spec.model_copy(update={"size": math.isqrt(math.prod(spec.height_and_width or [0]))}),
        own_split=len(findings.parts) > 1,
        skewed=findings.imbalance >= _SKEW and not findings.multilabel,
        photos=photos,
        features=photos or findings.images <= _FEW,
        gpu=gpu,
        small=_SMALL_BACKBONE,
        backbones=[_LARGE_BACKBONE] * gpu + _BACKBONES,
        slow=slow and spec.folds == 1,
    )


def _write(file: Path, text: str) -> None:
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None
