"""Finding, among the files in a folder, the label files of its images."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from trainables.data.columns import NoPathError, Roles, names_sidecar_column
from trainables.data.files import LABEL_FILE_ENDINGS, to_nfc
from trainables.data.image_search import ANNOTATION_FOLDERS, ImageSearch
from trainables.data.label_file import NotTextError, first_words
from trainables.data.manifest import Manifest
from trainables.data.source import Part, part_named, words
from trainables.data.spec import DataSpec
from trainables.errors import InputError, examples

_NEVER_LABEL_FILES = re.compile(r"submission|readme|licen[cs]e|requirements", re.IGNORECASE)
_MAX_TEXT_FILES = 30  # more text files than this are captions or boxes, one for each image


@dataclass
class LabelFiles:
    """The files in the data's folder that may be label files."""

    manifests: list[Manifest] = field(default_factory=list)  # files that list these images
    faults: dict[str, InputError] = field(default_factory=dict)  # tables that cannot be read
    # The faults of files that may hold groups or a split, and so must not be ignored.
    blocking: list[InputError] = field(default_factory=list)


def find_label_files(search: ImageSearch, spec: DataSpec) -> LabelFiles:
    everything = ImageSearch(search.root, ()) if search.folders else search
    names = [name for name in everything.files if name.lower().endswith(LABEL_FILE_ENDINGS)]
    files_per_folder = Counter(posixpath.dirname(name) for name in names if not _is_parquet(name))
    found = LabelFiles()
    for name in names:
        folder, file = posixpath.split(name)
        crowded = files_per_folder[folder] > _MAX_TEXT_FILES and name.endswith(".txt")
        if crowded or name.startswith("../") or _NEVER_LABEL_FILES.search(file):
            continue
        try:
            if not _is_parquet(name):  # reading the first lines rejects most unrelated tables
                Manifest.read(search, name, spec, head=True)
            manifest = Manifest.read(search, name, spec)
        except InputError as error:
            found.faults[name] = error
            if _is_blocking(name, error, search, spec):
                found.blocking.append(error)
            continue
        if manifest.embedded or search.knows_any(manifest.image_names(), manifest.home):
            found.manifests.append(manifest)
        elif manifest.part != Part.TEST:  # a competition's test images are often not downloaded
            first = examples(manifest.image_names()) or "it has no rows"
            message = f"{search.root / name}: no row names an image that is here ({first})"
            found.faults[name] = InputError(message)
    return found


def choose(found: LabelFiles, spec: DataSpec) -> tuple[list[Manifest], list[Manifest]]:
    """The label files to read, one (or one set of shards) for each split, and the other ones."""
    roles: dict[str, Roles] = {}
    errors: dict[str, InputError] = {}
    for manifest in sorted(found.manifests, key=lambda each: each.part or Part.TRAIN):
        try:
            roles[manifest.name] = manifest.roles(spec)
        except InputError as error:
            errors[manifest.name] = error
    labelled = [each for each in found.manifests if each.name in roles]
    leading = [each for each in labelled if each.part in (None, Part.TRAIN)]
    # If the training file's label column is unclear, raise rather than fall back on another file.
    unclear = [each for each in found.manifests if each.name in errors and each.part != Part.TEST]
    if not labelled or (unclear and not any(roles[each.name].sure for each in leading)):
        raise errors[max(unclear or found.manifests, key=lambda each: each.cells.shape[1]).name]
    lead = roles[max(leading or labelled, key=lambda each: roles[each.name].sure).name]
    alike = [each for each in labelled if _has_labels_like(each, roles[each.name], lead)]
    chosen = _one_per_part(alike or labelled)
    for each in found.manifests:
        if each.part == Part.TEST and set(lead.labels).isdisjoint(each.cells.columns):
            errors.pop(each.name, None)  # its labels are withheld
    _refuse_faulty_siblings(chosen, found.faults | errors)
    names = {each.name for each in chosen}
    return chosen, [each for each in found.manifests if each.name not in names]


def _is_blocking(name: str, error: InputError, search: ImageSearch, spec: DataSpec) -> bool:
    """Whether ignoring this unreadable file could lose the images' groups or split."""
    if isinstance(error, NotTextError):  # nothing is known of its content; it may be mere notes
        listing = part_named(name) is not None or not ANNOTATION_FOLDERS.isdisjoint(words(name))
        return listing or not name.lower().endswith(".txt")
    if isinstance(error, NoPathError) or _is_parquet(name):
        return False
    try:
        cells = first_words(search.root / name, spec)
    except (InputError, OSError):
        return True
    return any(names_sidecar_column(cell, spec) for cell in cells) and any(map(search.knows, cells))


def _is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def _has_labels_like(manifest: Manifest, roles: Roles, lead: Roles) -> bool:
    """Whether a file has real labels of the same kind as the main label file, `lead`.

    A competition's test file has no label column, or the same placeholder in every row.
    """
    if not roles.labels:
        return True
    if not (roles.sure and lead.sure) and set(roles.labels).isdisjoint(lead.labels):
        return False
    values = set(manifest.cells[roles.labels].to_numpy().ravel().tolist())
    placeholder = manifest.part == Part.TEST and len(values) == 1 and len(manifest.cells) > 1
    return bool(values - {""}) and not placeholder


def _one_per_part(manifests: list[Manifest]) -> list[Manifest]:
    by_part: dict[Part | None, list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        by_part[manifest.part].append(manifest)
    if Part.TRAIN in by_part and len(by_part.keys() - {None}) > 1:
        by_part.pop(None, None)  # a list of everything, beside one for each split
    elif None in by_part:
        by_part[None] += by_part.pop(Part.TRAIN, [])
    for rivals in by_part.values():
        if len(rivals) > 1 and not _are_shards(rivals):
            raise InputError(
                f"which of {examples([to_nfc(each.name) for each in rivals])} in "
                f"{rivals[0].root} holds the labels? Give that file as the path, or list one "
                "for each split as data.manifests."
            )
    return [each for part in sorted(by_part, key=lambda part: part or 0) for each in by_part[part]]


def _are_shards(manifests: list[Manifest]) -> bool:
    """Whether the files make up one table: numbered shards, or one file in each image folder."""
    homes = {each.home for each in manifests}
    if len({re.sub(r"-[0-9a-f]{16}|\d+", "", Path(each.name).name) for each in manifests}) > 1:
        return False
    if all(each.embedded for each in manifests):
        return len(homes) == 1
    names = [each.home + name for each in manifests for name in set(each.image_names())]
    return len(set(names)) == len(names)


def _refuse_faulty_siblings(chosen: list[Manifest], faults: dict[str, InputError]) -> None:
    """Raise if another split or shard of a chosen file is broken, rather than lose its images."""
    kinds = {_name_pattern(each.name) for each in chosen}
    for name, error in faults.items():
        if _name_pattern(name) in kinds:
            raise error


def _name_pattern(name: str) -> str:
    """A file's name without its split and shard number."""
    parts = r"train(ing)?|val(id(ation)?)?|dev|test(ing)?"
    return re.sub(rf"-[0-9a-f]{{16}}|{parts}|\d+", "", name.lower())
