"""Working out where the labels of a user's image files are, and reading them from there."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from trainables.data.columns import RivalLabelsError, UnclearLabelError
from trainables.data.discovery import LabelFiles, choose, find_label_files
from trainables.data.files import has_image_ending, to_nfc
from trainables.data.folder import CONTAINER_WORDS, class_folders, file_names
from trainables.data.image_search import ImageSearch
from trainables.data.labels import in_name
from trainables.data.manifest import Manifest, read_manifests, unlisted_notes
from trainables.data.sidecars import find_sidecars, sidecars_for, with_sidecars
from trainables.data.source import Source, words
from trainables.data.spec import DataSpec, as_list
from trainables.data.table import Table, to_listing
from trainables.errors import InputError, examples

_IF_FOLDERS = (
    "If the folders are the classes, set data.layout to class-folders, and name any file with "
    "groups or a split as data.manifests."
)


def own_images(path: Path, spec: DataSpec) -> Source:
    try:
        table = _read_folder(path, spec) if path.is_dir() else _read_file(path, spec)
        listing = to_listing(table, spec)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    return Source.of_files(listing, table.layout)


def _read_file(file: Path, spec: DataSpec) -> Table:
    if spec.manifests is not None:
        raise InputError("data.manifests names files in a folder, so data.path must be that folder")
    search = ImageSearch(file.parent, as_list(spec.images))
    manifest = Manifest.read(search, file.name, spec)
    sidecars, named = manifest.sidecar_columns(spec), spec.columns.label or spec.label_pattern
    if sidecars and manifest.cells.shape[1] == len(sidecars) + 1 and not named:
        folders = _try_class_folders(file.parent, spec)  # the file has no labels
        if folders is not None and len(_class_names(folders)) > 1 and not _are_containers(folders):
            table = with_sidecars(folders, [manifest], search, spec)
            settings = table.layout.settings | {"layout": "manifest", "manifests": None}
            if not _are_the_groups(folders, table):
                return replace(table, layout=replace(table.layout, settings=settings))
    return read_manifests([manifest], search, spec)


def _read_folder(root: Path, spec: DataSpec) -> Table:
    if spec.layout == "class-folders" and not spec.manifests:
        return class_folders(root, spec)
    if spec.layout == "file-names":
        return file_names(root, spec)
    search = ImageSearch(root, as_list(spec.images))
    if spec.manifests is not None:
        names = [name.replace("\\", "/") for name in as_list(spec.manifests)]
        manifests = [Manifest.read(search, name, spec) for name in names]
        if spec.layout == "class-folders":
            return with_sidecars(class_folders(root, spec), manifests, search, spec)
        return _from_manifests(manifests, [], search, spec)
    found = find_label_files(search, spec)
    if not found.manifests:
        return _without_manifest(found, search, spec)
    folders = None if _asks_for_manifest(spec) else _try_class_folders(root, spec)
    if folders is None or len(_class_names(folders)) < 2:
        return _from_manifests(*choose(found, spec), search, spec)
    return _folders_or_manifest(folders, found, search, spec)


def _asks_for_manifest(spec: DataSpec) -> bool:
    named = spec.columns.label or spec.images or spec.label_pattern
    return spec.layout == "manifest" or (bool(named) and not spec.borrowed)


def _from_manifests(
    manifests: list[Manifest], others: list[Manifest], search: ImageSearch, spec: DataSpec
) -> Table:
    """Read the label files, and any of `others` that add groups or a split."""
    if not manifests:
        raise InputError("data.manifests: name at least one file")
    table = read_manifests(manifests, search, spec)
    sidecars = sidecars_for(table, others, spec)
    used = {each.name for each in sidecars}
    if alone := [to_nfc(each.name) for each in others if each.name not in used]:
        table.notes.append(f"these files list images too, but are left alone: {examples(alone)}")
    table.notes += unlisted_notes(table, search)
    return with_sidecars(table, sidecars, search, spec) if sidecars else table


def _without_manifest(found: LabelFiles, search: ImageSearch, spec: DataSpec) -> Table:
    """Read class folders or file names, or raise if an unreadable file likely has the labels."""
    root, pattern = search.root, spec.label_pattern
    faults = {name: each for name, each in found.faults.items() if not name.endswith(".txt")}
    if spec.layout == "manifest":
        absent = InputError(f"data.layout: no file in {root} lists its images with labels")
        raise next(iter(found.faults.values()), absent)
    if found.blocking:
        raise _with_advice(found.blocking[0], "class-folders" if pattern is None else "file-names")
    if pattern is not None and (not spec.borrowed or _reads_folders(pattern, search)):
        return file_names(root, spec)
    table = _try_class_folders(root, spec)
    if table is None or _are_containers(table):
        if pattern is not None and any(in_name(pattern, name) for name in search.files):
            return file_names(root, spec)
        if faults:
            raise next(iter(faults.values()))
    if table is not None and not spec.borrowed:
        _refuse_classes_inside_groups(table)
    return table or class_folders(root, spec)


def _reads_folders(pattern: str, search: ImageSearch) -> bool:
    images = filter(has_image_ending, search.files)
    return "/" in pattern and all(in_name(pattern, name) for name in images)


def _with_advice(error: InputError, layout: str = "class-folders") -> InputError:
    advice = f"To ignore that file, and any groups or split in it, set data.layout to {layout}."
    return InputError(f"{error}\n{advice}")


def _refuse_classes_inside_groups(folders: Table) -> None:
    """Raise for `patient/class/x.png`, which reads as many classes with the same few groups."""
    rows = folders.rows[folders.rows["label"].astype(bool)]
    pairs = set(zip(rows["label"].tolist(), rows["group"].tolist(), strict=True))
    inner, outer = Counter(group for _, group in pairs), sorted(_class_names(folders))
    if "" in inner or not 1 < len(inner) < len(outer) or 2 * len(pairs) <= len(inner) * len(outer):
        return
    places = zip(rows["id"].tolist(), rows["label"].tolist(), rows["group"].tolist(), strict=True)
    advice = "give a data.label_pattern and a data.group_pattern"
    if all(f"/{id}".rpartition("/")[0].endswith(f"/{a}/{b}") for id, (a,), b in places):
        advice = (
            "run `sweep init --label-pattern '([^/]+)/[^/]+$' "
            "--group-pattern '([^/]+)/[^/]+/[^/]+$'`, or set data.label_pattern and "
            "data.group_pattern so"
        )
    raise InputError(
        f"the folders {examples(outer)} in {folders.origin} hold the same few folders: "
        f"{examples(sorted(inner))}. If the inner ones are the classes and the outer ones groups, "
        f"such as patients, {advice}. If the outer ones are the classes, set data.layout to "
        "class-folders."
    )


def _try_class_folders(root: Path, spec: DataSpec) -> Table | None:
    try:
        return class_folders(root, spec)
    except InputError:
        return None


def _class_names(folders: Table) -> set[str]:
    return {name for label in set(folders.rows["label"].tolist()) for name in label}


def _are_containers(folders: Table) -> bool:
    """Whether the would-be classes are called `images_part_1`, `batch2` and the like."""
    names = [{word for word in words(name) if len(word) > 1} for name in _class_names(folders)]
    alike = all(each - CONTAINER_WORDS == names[0] - CONTAINER_WORDS for each in names)
    return alike and all(each & CONTAINER_WORDS for each in names)


def _are_numbered(folders: Table) -> bool:
    """Whether the would-be classes are called `p1`, `p2` and so on, and so may be patients."""
    names = _class_names(folders)
    return len({re.sub(r"\d+", "", name) for name in names}) == 1 and any(map(words, names))


def _folders_or_manifest(
    folders: Table, found: LabelFiles, search: ImageSearch, spec: DataSpec
) -> Table:
    """Decide where the labels are when there are both class folders and label files."""
    if found.blocking:
        raise _with_advice(found.blocking[0])
    no_classes = _are_containers(folders) or "images" in _class_names(folders)
    try:
        manifests, others = choose(found, spec)
        listed = _from_manifests(manifests, others, search, spec)
    except InputError as error:
        unclear = isinstance(error, UnclearLabelError)
        if no_classes or (unclear and _are_numbered(folders)):
            raise InputError(f"{error}\n{_IF_FOLDERS}") from None
        if isinstance(error, RivalLabelsError) and find_sidecars(found.manifests, spec):
            raise InputError(f"{error}\n{_IF_FOLDERS}") from None
        table = _from_folders(folders, found, search, spec)
        if table.label_files and _are_the_groups(folders, table):
            raise
        return table
    if _labels_loose_images(listed, folders):
        return listed
    roles = manifests[0].roles(spec)
    if _agree(folders, listed, "label"):
        sidecars = find_sidecars(found.manifests, spec)
        complete = all(each.root / each.name in listed.label_files for each in sidecars)
        return listed if roles.group and complete else _from_folders(folders, found, search, spec)
    patients = roles.group or (roles.sure and _are_numbered(folders))
    if no_classes or (patients and _are_the_groups(folders, listed)):
        return listed
    # A numbered path column means a list without a header.
    if roles.sure or roles.path.isdigit() or _are_numbered(folders):
        names = examples([to_nfc(each.name) for each in found.manifests])
        raise InputError(
            f"the folders in {search.root} and the labels in {names} sort the images differently. "
            "Which are the classes? For the labels, set data.layout to manifest, or run "
            f"`sweep init --label COLUMN`. {_IF_FOLDERS}"
        )
    return _from_folders(folders, found, search, spec)


def _from_folders(folders: Table, found: LabelFiles, search: ImageSearch, spec: DataSpec) -> Table:
    """Take the labels from the folders, and any groups and split from the label files."""
    sidecars = find_sidecars(found.manifests, spec)
    if sidecars or spec.columns.group or spec.columns.split:
        folders = with_sidecars(folders, sidecars or found.manifests, search, spec)
    if not folders.label_files:
        names = examples([to_nfc(each.name) for each in found.manifests])
        folders.notes.append(f"the folders give the classes, rather than {names} (see data.layout)")
    return folders


def _are_the_groups(folders: Table, listed: Table) -> bool:
    return any(listed.rows["group"].tolist()) and _agree(folders, listed, "group")


def _labels_loose_images(listed: Table, folders: Table) -> bool:
    """Whether the label files cover most of the class folders, and images outside them too."""
    labelled = folders.rows["label"].astype(bool)
    covered = folders.rows["file"].isin(set(listed.rows["file"].tolist()))
    return bool(covered[~labelled].any() and covered[labelled].mean() > 0.5)


def _agree(folders: Table, listed: Table, column: str) -> bool:
    """Whether both put the images that they share into the same sets, under whatever names."""
    classes = dict(zip(folders.rows["file"].tolist(), folders.rows["label"].tolist(), strict=True))
    rows = zip(listed.rows["file"].tolist(), listed.rows[column].tolist(), strict=True)
    pairs = {(classes[file], label) for file, label in rows if classes.get(file) and label}
    return len(pairs) == len({each for each, _ in pairs}) == len({each for _, each in pairs})
