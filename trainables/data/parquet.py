"""The cells of a Parquet file, which may hold the images too, as Hugging Face's do."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trainables import cache
from trainables.cache.digests import check_unchanged, content_key
from trainables.data.columns import find_column, plain
from trainables.data.label_file import as_cell
from trainables.data.spec import DataSpec
from trainables.errors import InputError

_BATCH_ROWS = 64  # images in memory at once


class Contents(NamedTuple):
    cells: pd.DataFrame  # text, indexed by row
    embedded: str | None  # the column of images; its cells are their original names
    class_columns: list[str]  # columns with one class a cell, whose names must not be split


def read_parquet(file: Path, spec: DataSpec) -> Contents:
    try:
        with pq.ParquetFile(file) as parquet:
            schema = parquet.schema_arrow
            embedded = _image_column(schema, spec)
            simple = [each.name for each in schema if _is_simple(each.type)]
            table, features = parquet.read(simple), _features(schema)
            columns = {name: _cells(table[name], features.get(name)) for name in simple}
            count = parquet.metadata.num_rows
            if embedded is not None:
                columns[embedded] = _original_names(parquet, embedded) or [""] * count
    except pa.ArrowException as error:
        raise _unreadable(error) from None
    single = [name for name in simple if "names" in features.get(name, ())]
    return Contents(pd.DataFrame(columns, range(1, count + 1), dtype=object), embedded, single)


def extract_images(file: Path, column: str) -> Path:
    """A folder in the cache with a file per row, named by its number. Written once."""

    def write(folder: Path) -> None:
        for row, content in enumerate(_contents(file, column), 1):
            if content is not None:
                (folder / str(row)).write_bytes(content)
        check_unchanged([file], file, stored)

    stored = content_key([file], file)
    try:
        return cache.ensure(f"embedded/{cache.key(stored, column)}", write)
    except pa.ArrowException as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> InputError:
    return InputError(
        f"this is not a whole Parquet file ({error}). If it came by Git, run `git lfs pull`."
    )


def _contents(file: Path, column: str) -> Iterator[bytes | None]:
    with pq.ParquetFile(file) as parquet:
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=[column]):
            for value in batch[column].to_pylist():
                yield value["bytes"] if isinstance(value, dict) else value


def _image_column(schema: pa.Schema, spec: DataSpec) -> str | None:
    found = [each.name for each in schema if _is_image(each.type)]
    if spec.columns.path and (named := find_column(spec.columns.path, schema.names)):
        return named if named in found else None
    found = [name for name in found if plain(name) in ("image", "img")] or found
    if len(found) > 1:
        names = " and ".join(f"'{name}'" for name in found)
        raise InputError(f"{names} could each be the image. Choose with data.columns.path.")
    return found[0] if found else None


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_simple(kind: pa.DataType) -> bool:
    """A value, or a list of labels; lists of fractions are embeddings or boxes."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = kind.value_type
        return not (pa.types.is_nested(item) or pa.types.is_floating(item) or _is_image(item))
    return not pa.types.is_nested(kind) and not _is_image(kind)


def _original_names(parquet: pq.ParquetFile, column: str) -> list[str]:
    kind = parquet.schema_arrow.field(column).type
    if not pa.types.is_struct(kind) or kind.get_field_index("path") < 0:
        return []
    paths = parquet.read([f"{column}.path"])[column].to_pylist()
    return [PurePosixPath((each or {}).get("path") or "").name for each in paths]


def _features(schema: pa.Schema) -> dict[str, Any]:
    """The `datasets` library describes the columns in the file's metadata."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return described.get("info", {}).get("features") or {}


def _class_names(feature: Any) -> list[str]:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if not isinstance(feature, dict):
        return []
    return feature.get("names") or _class_names(feature.get("feature"))


def _cells(column: pa.ChunkedArray, feature: Any) -> list[str]:
    names = _class_names(feature)

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return [named(each) for each in value]
        if not names or not isinstance(value, int):
            return value
        if value >= len(names):
            raise InputError(f"a label is {value}, but there are only {len(names)} class names")
        return names[value] if value >= 0 else None  # -1 stands for a withheld label

    return [as_cell(named(value)) for value in column.to_pylist()]
