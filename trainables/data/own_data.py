"""Working out where the labels of a user's image files are, and reading them from there."""

import re
from pathlib import Path

from trainables.data.columns import UnclearLabelError
from trainables.data.discovery import Candidates, choose, find_candidates
from trainables.data.files import composed
from trainables.data.folder import CONTAINER_WORDS, class_folders, file_names
from trainables.data.image_search import ImageSearch
from trainables.data.labels import in_name
from trainables.data.manifest import Manifest, read_manifests, unlisted_notes
from trainables.data.source import Source, words
from trainables.data.spec import READING_KEYS, DataSpec, as_list
from trainables.data.table import Table, to_listing
from trainables.errors import InputError, examples


def own_images(path: Path, spec: DataSpec) -> Source:
    try:
        table = _read_folder(path, spec) if path.is_dir() else _read_file(path, spec)
        listing = to_listing(table, spec)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    options = path, spec.model_dump(include=set(READING_KEYS)), spec.borrowed, listing.notes
    files = [*table.label_files, *listing.images]
    return Source(files, lambda: listing, decodes=True, options=options, layout=table.layout)


def _read_file(file: Path, spec: DataSpec) -> Table:
    if spec.manifests is not None:
        raise InputError("data.manifests names files in a folder, so data.path must be that folder")
    search = ImageSearch(file.parent, as_list(spec.images))
    return read_manifests([Manifest.read(search, file.name, spec)], search, spec)


def _read_folder(root: Path, spec: DataSpec) -> Table:
    if spec.layout == "class-folders":
        return class_folders(root, spec)
    if spec.layout == "file-names":
        return file_names(root, spec)
    search = ImageSearch(root, as_list(spec.images))
    if spec.manifests is not None:
        names = [name.replace("\\", "/") for name in as_list(spec.manifests)]
        return _listed([Manifest.read(search, name, spec) for name in names], [], search, spec)
    found = find_candidates(search, spec)
    if not found.manifests:
        return _without_manifest(found, search, spec)
    folders = None if _asks_for_manifest(spec) else _try_class_folders(root, spec)
    if folders is None or len(_class_names(folders)) < 2:
        return _listed(*choose(found, spec), search, spec)
    return _folders_or_manifest(folders, found, search, spec)


def _asks_for_manifest(spec: DataSpec) -> bool:
    named = any(name for _, name in spec.columns) or spec.images or spec.label_pattern
    return spec.layout == "manifest" or (bool(named) and not spec.borrowed)


def _listed(
    manifests: list[Manifest], notes: list[str], search: ImageSearch, spec: DataSpec
) -> Table:
    if not manifests:
        raise InputError("data.manifests: name at least one file")
    table = read_manifests(manifests, search, spec)
    table.notes += notes + unlisted_notes(table, search)
    return table


def _without_manifest(found: Candidates, search: ImageSearch, spec: DataSpec) -> Table:
    """Class folders or file names, unless a label file that cannot be read is the likelier plan."""
    root, pattern = search.root, spec.label_pattern
    faults = {name: each for name, each in found.faults.items() if not name.endswith(".txt")}
    if spec.layout == "manifest":
        absent = InputError(f"data.layout: no file in {root} lists its images with labels")
        raise next(iter(found.faults.values()), absent)
    if pattern is not None and not spec.borrowed:
        return file_names(root, spec)
    table = _try_class_folders(root, spec)
    if table is None or _are_containers(table):
        if pattern is not None and any(in_name(pattern, name) for name in search.files):
            return file_names(root, spec)
        if faults:
            raise next(iter(faults.values()))
    return table or class_folders(root, spec)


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
    """Folders named `p1`, `p2` and so on may well be patients."""
    names = _class_names(folders)
    return len({re.sub(r"\d+", "", name) for name in names}) == 1 and any(map(words, names))


def _folders_or_manifest(
    folders: Table, found: Candidates, search: ImageSearch, spec: DataSpec
) -> Table:
    """For folders that could be classes, beside files that list their images too."""
    names = examples([composed(each.name) for each in found.manifests])
    folders.notes.append(f"the folders give the classes, rather than {names} (see data.layout)")
    no_classes = _are_containers(folders) or "images" in _class_names(folders)
    try:
        manifests, notes = choose(found, spec)
        listed = _listed(manifests, notes, search, spec)
    except InputError as error:
        unclear = isinstance(error, UnclearLabelError)
        if no_classes or (unclear and _are_numbered(folders)):
            advice = "If the folders are the classes, set data.layout to class-folders."
            raise InputError(f"{error}\n{advice}") from None
        return folders
    if _labels_loose_images(listed, folders):
        return listed
    grouped = any(listed.rows["group"].tolist())
    if _agree(folders, listed, "label"):
        return listed if grouped else folders
    if no_classes or (grouped and _agree(folders, listed, "group")):
        return listed
    roles = manifests[0].roles(spec)
    if roles.sure or roles.path.isdigit() or _are_numbered(folders):  # a digit: a list, no header
        raise InputError(
            f"the folders in {search.root} and the labels in {names} sort the images differently. "
            "Which are the classes? Set data.layout to class-folders or manifest, or run "
            "`sweep init --label COLUMN`."
        )
    return folders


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
