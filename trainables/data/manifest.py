"""Label files that list images, one for all of them or one for each split."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from trainables.data.columns import (
    Roles,
    as_booleans,
    find_column,
    find_roles,
    path_column,
    plain,
    sidecar_columns,
)
from trainables.data.files import has_image_ending, tidy, to_nfc
from trainables.data.folder_roles import with_folder_roles
from trainables.data.image_search import ImageSearch, Mention
from trainables.data.label_file import read_cells
from trainables.data.source import GROUP_COLUMN_ADVICE, PART_NAMES, Layout, Part, part_named
from trainables.data.spec import DataSpec, as_list
from trainables.data.table import Table, by_value, make_rows
from trainables.errors import InputError, examples, suggestion

_NAMED_FOLDERS = 12  # more image folders than this are not written into a study


@dataclass(frozen=True)
class Manifest:
    root: Path  # the data's folder
    name: str  # the file's path within it
    cells: pd.DataFrame
    path: str  # the column that names the images
    embedded: bool  # whether that column holds the images themselves
    class_columns: Sequence[str]  # columns whose cells are known to hold exactly one label

    @classmethod
    def read(cls, search: ImageSearch, name: str, spec: DataSpec, head: bool = False) -> "Manifest":
        file, embedded = search.root / name, None
        class_columns: list[str] = []
        with _errors_naming(file):
            if file.suffix.lower() == ".parquet":
                from trainables.data.parquet import read_parquet

                cells, embedded, class_columns = read_parquet(file, spec)
            else:
                cells = read_cells(file, spec, head)
            path = embedded or path_column(cells, spec, search.knows)
        cells = cells if embedded else cells[(cells != "").any(axis=1)]
        return cls(search.root, name, cells, path, embedded is not None, class_columns)

    @property
    def home(self) -> str:
        """The file's folder within the data, as a path prefix: "" or "train/"."""
        return self.name[: self.name.rfind("/") + 1]

    @property
    def part(self) -> Part | None:
        return part_named(self.name)

    def roles(self, spec: DataSpec) -> Roles:
        with _errors_naming(self.root / self.name):
            return find_roles(self.cells, spec, self.path)

    def sidecar_columns(self, spec: DataSpec) -> dict[str, str]:
        with _errors_naming(self.root / self.name):
            return sidecar_columns([name for name in self.cells if name != self.path], spec)

    def image_names(self) -> list[str]:
        return [_normalised(name) for name in self.cells[[self.path]].iloc[:, 0].tolist()]


def read_manifests(manifests: Sequence[Manifest], search: ImageSearch, spec: DataSpec) -> Table:
    roles = [each.roles(spec) for each in manifests]
    several = len(manifests) > 1
    # Shards of one split, such as test-0.parquet and test-1.parquet, are no split of their own.
    split = len({each.part or Part.TRAIN for each in manifests}) > 1
    frames, wanted = [], []
    for manifest, role in zip(manifests, roles, strict=True):
        with _errors_naming(manifest.root / manifest.name):
            rows = _rows(manifest, role, search, split)
            if several:
                rows["place"] = [f"{to_nfc(manifest.name)} {place}" for place in rows["place"]]
            wanted.append(_wanted_cells(manifest, spec))
        frames.append(rows)
    rows, cells = (pd.concat(each, ignore_index=True) for each in (frames, wanted))
    rows, cells = rows[rows.pop("filled").astype(bool)], cells.fillna("")
    ids = rows["id"].tolist()
    order = sorted(range(len(ids)), key=ids.__getitem__)  # so the row order changes no split
    files = [each.root / each.name for each in manifests]
    table = Table(
        rows=rows.iloc[order],
        layout=_layout(manifests, roles, search, spec),
        origin=search.root if several else files[0],
        label_files=files,
        cells=cells,
        notes=_unused_notes(roles[0], spec),
        no_label="no label" if roles[0].labels else "the name does not match data.label_pattern",
    )
    if manifests[0].embedded:
        return table
    has_split = split or any(each.split for each in roles)
    return with_folder_roles(table, spec, has_split, any(each.group for each in roles))


def sidecar_rows(manifest: Manifest, search: ImageSearch, spec: DataSpec) -> pd.DataFrame:
    """A sidecar's rows: each image's file, split and group, with None for what it does not give."""
    columns = manifest.sidecar_columns(spec)
    try:
        labels = manifest.roles(spec).labels[:1]  # to tell equal names in class folders apart
    except InputError:
        labels = []
    roles = Roles(manifest.path, labels, columns.get("split"), columns.get("group"), [], True)
    with _errors_naming(manifest.root / manifest.name):
        rows = _rows(manifest, roles, search, split=True)
    rows["place"] = [f"{to_nfc(manifest.name)} {place}" for place in rows["place"]]
    if not roles.split and (manifest.part is None or spec.columns.split == ""):
        rows["split"] = None
    if not roles.group:
        rows["group"] = None
    return rows[rows["filled"].astype(bool)]


def unlisted_notes(table: Table, search: ImageSearch) -> list[str]:
    """For images in the data's folder that no label file names."""
    listed = set(table.rows["id"].tolist())
    images = map(to_nfc, filter(has_image_ending, search.files))
    if not (others := [name for name in images if name not in listed]):
        return []
    return [f"{len(others):,} image(s) are in no label file, and are not used: {examples(others)}"]


@contextmanager
def _errors_naming(file: Path) -> Iterator[None]:
    """Put the file's name in front of any error in the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or error}") from None


def _normalised(name: str) -> str:
    name = name.replace("\\", "/")
    if name.endswith(".0") and name[:-2].isdigit():  # an id that was saved as a fraction
        return name[:-2]
    odd = "./" in name or "//" in name or name.endswith(("/", "/."))
    return PurePosixPath(name).as_posix() if odd else name


def _rows(manifest: Manifest, roles: Roles, search: ImageSearch, split: bool) -> pd.DataFrame:
    cells, own = manifest.cells, manifest.part or Part.TRAIN
    labels = _labels(manifest, roles)
    splits = cells[roles.split].tolist() if roles.split else None
    if manifest.embedded:
        ids, files = _embedded_images(manifest)
    else:
        paths = search.locate(_mentions(manifest, labels, splits), manifest.home)
        front = os.path.join(search.root, "")  # noqa: PTH118  (far quicker than a Path per row)
        ids = [to_nfc(path) for path in paths]
        files = [path if path.startswith("/") else front + path for path in paths]
    used = [name for name in (roles.path, roles.split, roles.group, *roles.labels) if name]
    word = "row" if manifest.name.lower().endswith(".parquet") else "line"
    return make_rows(
        len(cells),
        id=ids,
        file=files,
        label=labels,
        split=splits or (own if split else Part.TRAIN).name,
        group=cells[roles.group].tolist() if roles.group else "",
        place=[f"{word} {number}" for number in cells.index.tolist()],
        filled=manifest.embedded or (cells[used] != "").any(axis=1).tolist(),
    )


def _mentions(manifest: Manifest, labels: list[Any], splits: list[str] | None) -> list[Mention]:
    names = manifest.image_names()
    parts = [manifest.part or Part.TRAIN] * len(names)
    # Only where names recur does a split column say which folder an image lies in.
    if splits and len(set(names)) < len(names):
        parts = [PART_NAMES.get(each.lower(), Part.TRAIN) for each in splits]
    return list(map(Mention, names, parts, labels))


def _embedded_images(manifest: Manifest) -> tuple[list[str], list[str]]:
    """An id ends in the image's original name, so that patterns can read it."""
    from trainables.data.parquet import extract_images

    folder = extract_images(manifest.root / manifest.name, manifest.path)
    names = manifest.cells[manifest.path]
    ids = [to_nfc(f"{manifest.name}/{row:09}/{name}".rstrip("/")) for row, name in names.items()]
    return ids, [f"{folder}/{row}" for row in names.index]


def _labels(manifest: Manifest, roles: Roles) -> list[Any]:
    cells = manifest.cells
    if not roles.labels:
        return [""] * len(cells)
    if len(roles.labels) == 1:
        column = cells[roles.labels[0]]
        if column.name in manifest.class_columns:
            column = by_value(column, lambda name: (tidy(name),) if name else ())
        return column.tolist()
    if (marks := as_booleans(cells[roles.labels])) is None:
        raise InputError(
            f"as there are several label columns ({examples(roles.labels)}), each must hold 1 or 0 "
            "in every row. Choose other rows with data.keep, or name a single column."
        )
    # Roboflow sets a column `Unlabeled` to 1 for an image of no class.
    classes = [None if plain(name) == "unlabeled" else tidy(name) for name in roles.labels]

    def named(row: tuple[bool, ...]) -> tuple[str, ...]:
        return tuple(sorted(name for name, on in zip(classes, row, strict=True) if on and name))

    return by_value(pd.Series(list(map(tuple, marks.to_numpy().tolist()))), named).tolist()


def _wanted_cells(manifest: Manifest, spec: DataSpec) -> pd.DataFrame:
    """The columns that `data.keep` names, under the names that it uses."""
    header, found = list(manifest.cells.columns), {}
    for name in spec.keep or ():
        if (column := find_column(name, header)) is not None:
            found[name] = manifest.cells[[column]].iloc[:, 0]
        elif name not in ("label", "split", "group") and not spec.borrowed:
            raise InputError(f"data.keep: no column '{name}'. {suggestion(name, header)}")
    return pd.DataFrame(found, manifest.cells.index, dtype=object)


def _unused_notes(roles: Roles, spec: DataSpec) -> list[str]:
    filters = {find_column(name, roles.unused) for name in spec.keep or ()}
    unused = [name for name in roles.unused if name not in filters]
    if not unused or roles.group or spec.group_pattern:
        return []
    return [f"these columns are not used: {examples(unused)}. {GROUP_COLUMN_ADVICE}"]


def _layout(
    manifests: Sequence[Manifest], roles: list[Roles], search: ImageSearch, spec: DataSpec
) -> Layout:
    names, first = [each.name for each in manifests], roles[0]
    settings: dict[str, Any] = {"layout": "manifest"}
    if Path(spec.path or "").is_dir():
        settings["manifests"] = names
    folders = _outermost(search.found_in)
    if "" not in folders and 0 < len(folders) <= _NAMED_FOLDERS:
        settings["images"] = folders
    shared = first.settings().items()
    columns = {
        role: name
        for role, name in shared
        if all((role, name) in r.settings().items() for r in roles)
    }
    if columns := columns | spec.columns.model_dump(exclude_none=True):
        settings["columns"] = columns
    words = [f"labels in {examples([to_nfc(name) for name in names])}"]
    if len(first.labels) > 1:
        words[0] += ", a column per class"
    elif first.labels:
        words[0] += f", column '{first.labels[0]}'"
    else:
        words = [f"labels in the names of the images in {to_nfc(names[0])}"]
    if manifests[0].embedded:
        words.append("images embedded")
    elif shown := as_list(settings.get("images")):
        words.append(f"images in {examples(shown)}")
    words += [
        f"{role} in column '{columns[role]}'" for role in ("split", "group") if columns.get(role)
    ]
    return Layout("; ".join(words), settings)


def _outermost(folders: set[str]) -> list[str]:
    """The folders, or their parents if they are too many to list, as with one for each patient."""
    names = {folder.rstrip("/") for folder in folders}
    while len(names) > _NAMED_FOLDERS:
        if (above := set(map(posixpath.dirname, names))) == names:
            break
        names = above
    return sorted(names)
