"""What the folders in a manifest's paths stand for: a split, a class, storage, or a group."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from trainables.data.columns import plain
from trainables.data.folder import CONTAINER_WORDS
from trainables.data.labels import Cell, in_name
from trainables.data.source import Layout, Part, part_named, words
from trainables.data.spec import DataSpec
from trainables.data.table import Table

_STORAGE_WORDS = CONTAINER_WORDS | {"chunk", "shard"}
# Outside class folders, up to this many folders are taken for storage rather than for groups.
_FEW = 4
# Share of images that must lie in their label's folder. A manifest may relabel the others.
_MOSTLY = 0.9


def with_folder_roles(table: Table, spec: DataSpec, has_split: bool, has_groups: bool) -> Table:
    """Take the split and the groups from the images' folders, where no column gives them."""
    rows, description, settings = table.rows.copy(), table.layout.description, table.layout.settings
    paths, labels = rows["id"].tolist(), rows["label"].tolist()
    if spec.label_pattern is not None and not any(labels):
        labels = [in_name(spec.label_pattern, path) for path in paths]
    pooled = spec.subfolders == "pooled"
    # If `data.path` is the manifest itself and subfolders are pooled, ignore folders entirely.
    has_split |= spec.columns.split == "" or (pooled and Path(spec.path or "").is_file())
    if not has_split and (parts := _parts(paths, labels)):
        rows["split"] = pd.Series([part.name for part in parts], rows.index, dtype=object)
        description += "; split by the images' folders"
    has_groups |= pooled or spec.columns.group == "" or spec.group_pattern is not None
    if not has_groups and any(groups := _groups(paths, labels, spec.borrowed)):
        rows["group"] = pd.Series(groups, rows.index, dtype=object)
        description += f"; each folder such as {next(filter(None, groups))} is a group"
        settings = settings | {"subfolders": "groups"}
    return replace(table, rows=rows, layout=Layout(description, settings))


def _parts(paths: Sequence[str], labels: Sequence[Cell]) -> list[Part] | None:
    """Each image's part, if most lie in folders such as `train` and `test`. The rest are TRAIN."""
    named = [part_named(_folder(path)) for path in paths]
    kinds = set(named) - {None}
    if len(kinds) < 2 or 2 * named.count(None) >= len(named):
        return None
    parts = [part or Part.TRAIN for part in named]
    pairs = set(zip(named, labels, strict=True))
    are_classes = len(pairs) == len(set(labels)) > 1  # as `train_station` and `test_tube` are
    return None if are_classes else parts


def _groups(paths: Sequence[str], labels: Sequence[Cell], sample: bool) -> list[str]:
    """Each image's group: its outermost folder that is no split, class or storage folder, or "".

    Outside class folders it takes more than _FEW folders to count as groups, unless the data is a
    `sample` of a larger set, as is given to `evaluate`.
    """
    counts = Counter(zip(map(_folder, paths), labels, strict=True))
    rests = {folder: list(filter(_may_be_group, folder.split("/"))) for folder, _ in counts}
    named, any_number = False, sample
    while tops := {folder: rest[0] for folder, rest in rests.items() if rest}:
        names = set(tops.values())
        by_label: dict[Cell, Counter[str]] = defaultdict(Counter)
        for (folder, label), count in counts.items():
            if folder in tops:
                by_label[label][tops[folder]] += count
        if not named and _follow_labels(by_label):
            # This level follows the labels. If it is not named after them, the class folders may
            # lie deeper, as in `a/abbey`.
            named = _are_named_after_labels(by_label)
            any_number |= named or len(names) >= len(by_label) > 1  # inside class folders
        elif not _are_hash_shards(names) and (any_number or len(names) > _FEW):
            break
        rests = {folder: rest[1:] for folder, rest in rests.items()}
    return [tops.get(_folder(path), "") for path in paths]


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _may_be_group(name: str) -> bool:
    """Not `train`, `images_part_1` or `batch2`."""
    storage = words(name) and _STORAGE_WORDS.issuperset(words(name))
    return name not in ("", "..") and not storage and part_named(name) is None


def _follow_labels(by_label: dict[Cell, Counter[str]]) -> bool:
    """Whether each label keeps to one folder, as with a wrapper or with class folders."""
    at_home = sum(max(folders.values()) for folders in by_label.values())
    return at_home >= _MOSTLY * sum(folders.total() for folders in by_label.values())


def _are_named_after_labels(by_label: dict[Cell, Counter[str]]) -> bool:
    return all(
        plain("".join(label)) == plain(folders.most_common(1)[0][0])
        for label, folders in by_label.items()
    )


def _are_hash_shards(names: Collection[str]) -> bool:
    """Whether folders are named `00` to `ff`. Only numbers, or `a1` and `b2`, may be patients."""
    hexadecimal = all(re.fullmatch("[0-9a-f]{1,2}", name) for name in names)
    return hexadecimal and len({name[0].isdigit() for name in names}) == 2
