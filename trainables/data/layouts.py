"""Choosing the reader for a study's data. Each is imported only when it is needed."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from trainables import cache
from trainables.data.files import LABEL_FILE_ENDINGS
from trainables.data.source import Source
from trainables.data.spec import READING_KEYS, DataSpec
from trainables.data.standard import STANDARD
from trainables.errors import InputError, UnavailableError, nearest


def open_source(spec: DataSpec) -> Source:
    if spec.name is not None:
        _refuse_reading_keys(spec, "a standard data set")
        return _standard(resolve_name(STANDARD[spec.name].reader))
    path = Path(spec.path or "")
    if not path.exists():
        hint = nearest(path.name, [each.name for each in path.parent.glob("*")])
        raise InputError(f"data.path: {path} does not exist. {hint}")
    layouts = _possible_layouts(path)
    if spec.layout not in (None, *layouts):
        raise InputError(f"data.layout: {path} can be read only as {' or '.join(layouts)}")
    if layouts == ("arrays",):
        _refuse_reading_keys(spec, "an .npz file")
        return resolve_name("trainables.data.arrays:archive")(path)
    return resolve_name("trainables.data.own_data:own_images")(path, spec)


def _standard(reader: Callable[[Path], Source]) -> Source:
    """Open a standard data set. If a read-only cache lacks it, use the temporary cache."""
    try:
        return reader(cache.data_root())
    except UnavailableError:
        read_only = cache.read_only_root()
        if read_only is not None and cache.data_root().is_relative_to(read_only):
            # Report the first error: it names the permanent folder.
            with suppress(UnavailableError):
                return reader(cache.root() / "data")
        raise


def _possible_layouts(path: Path) -> tuple[str, ...]:
    if path.is_dir():
        return "class-folders", "manifest", "file-names"
    if path.suffix.lower() == ".npz":
        return ("arrays",)
    if path.suffix.lower() in LABEL_FILE_ENDINGS:
        return ("manifest",)
    raise InputError(
        f"data.path: {path} is not a folder, a manifest (CSV, JSON Lines, Parquet or a list) or "
        "an .npz file. Unpack an archive, or save a spreadsheet as CSV."
    )


def _refuse_reading_keys(spec: DataSpec, kind: str) -> None:
    """Raise for keys such as filters and patterns, which this kind of data would ignore."""
    harmless = {"layout", "columns", "label_separator"}
    given = spec.model_dump(include=set(READING_KEYS) - harmless, exclude_defaults=True)
    if given and not spec.borrowed:
        raise InputError(f"data.{next(iter(given))} is for image files, and not for {kind}")
