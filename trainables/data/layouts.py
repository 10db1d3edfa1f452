"""Choosing the reader for a study's data."""

from pathlib import Path
from pkgutil import resolve_name

from trainables import cache
from trainables.data.published import PUBLISHED
from trainables.data.source import Source
from trainables.data.spec import DataSpec
from trainables.errors import InputError, nearest


def open_source(spec: DataSpec) -> Source:
    if spec.name is not None:
        return resolve_name(PUBLISHED[spec.name].reader)(cache.data_root())
    path = Path(spec.path or "")
    if path.is_dir():
        return resolve_name("trainables.data.folder:class_folders")(path)
    if not path.exists():
        hint = nearest(path.name, [each.name for each in path.parent.glob("*")])
        raise InputError(f"data.path: {path} does not exist. {hint}")
    if path.suffix.lower() == ".npz":
        return resolve_name("trainables.data.arrays:archive")(path)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return resolve_name("trainables.data.manifest:manifest")(path, spec)
    raise InputError(
        f"data.path: {path} is not a folder, a CSV manifest or an .npz file. "
        "Unpack an archive, or save a spreadsheet as CSV."
    )
