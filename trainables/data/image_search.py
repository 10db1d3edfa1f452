"""Finding the file that a manifest means by `0a1b`, `0a1b.png` or a path from another machine."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trainables.data.files import composed, has_image_ending, walk, without_ending
from trainables.data.masks import MASK_WORDS
from trainables.data.source import Part, part_named, words
from trainables.errors import InputError, examples

# Folders that hold label files, while the images lie beside them.
ANNOTATION_FOLDERS = {"annotation", "annotations", "label", "labels", "meta", "metadata"}
ANNOTATION_FOLDERS |= {"csv", "list", "lists", "split", "splits"}
_SAMPLE = 200


class Hit(NamedTuple):
    folder: str  # what the manifest leaves off the front: "" or "train_images/"
    path: str  # relative to the data's folder


class Mention(NamedTuple):
    """A row of a manifest, with what may tell two files of one name apart."""

    name: str
    part: Part
    label: str


class ImageSearch:
    """Over the images in the data's folder, or in those that `data.images` names."""

    def __init__(self, root: Path, folders: Sequence[str]) -> None:
        self.root = root
        self.folders = [posixpath.normpath(each.replace("\\", "/")) for each in folders]
        self.found_in: set[str] = set()  # the folders that a search has taken images from
        for folder in self.folders:
            if not (root / Path(folder).expanduser()).is_dir():
                raise InputError(f"data.images: there is no folder {root / folder}")

    @cached_property
    def files(self) -> list[str]:
        """Every file, relative to the data's folder unless `data.images` is absolute."""
        beside = self.root.name.lower() in ANNOTATION_FOLDERS
        found = []
        for folder in self.folders or [".." if beside else "."]:
            top = self.root / Path(folder).expanduser()
            front, start = "" if folder == "." else f"{Path(folder).expanduser()}/", len(f"{top}/")
            found += [front + file[start:] for file in walk(top)]
        return list(dict.fromkeys(found))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Under their names, with and without the ending."""
        index = defaultdict(list)
        for file in filter(has_image_ending, self.files):
            name = composed(file.rpartition("/")[2])
            index[name].append(file)
            index[without_ending(name)].append(file)
        return index

    def knows(self, name: str) -> bool:
        """Whether some image has this name, in whichever folder and with whichever ending."""
        return composed(without_ending(name.rpartition("/")[2])) in self._by_name

    def knows_any(self, names: Sequence[str], home: str) -> bool:
        return self._lie_at_home(names, home) or any(map(self.knows, names))

    def locate(self, mentions: Sequence[Mention], home: str) -> list[str]:
        """Each one's path within the data; `home` is the manifest's folder, such as `train/`.

        One that is not found gets the path where it was expected.
        """
        names = [mention.name for mention in mentions]
        if not self.folders and self._lie_at_home(names, home):
            self.found_in.add("")
            return [self._as_written(name, home) for name in names]
        hits: list[list[Hit]] = [[] for _ in names]
        for shortened in _readings(names):
            hits = [self._hits(name) for name in shortened]
            if any(hits):
                break
        hits = _narrowed(hits, mentions, home)
        if torn := next((each for each in hits if len(each) > 1), None):
            raise InputError(
                f"a row could mean any of {examples([composed(hit.path) for hit in torn])}. Name "
                "the folder with the images to classify as data.images, or write whole paths."
            )
        folders = [each[0].folder for each in hits if each]
        self.found_in.update(folders)
        usual = folders[0] if folders else f"{self.folders[0]}/" if self.folders else home
        return [
            each[0].path if each else name and posixpath.join(usual, name)
            for each, name in zip(hits, names, strict=True)
        ]

    def _lie_at_home(self, names: Sequence[str], home: str) -> bool:
        sample = [name for name in names[:: len(names) // _SAMPLE + 1] if name]
        there = sum((self.root / self._as_written(name, home)).is_file() for name in sample)
        return 2 * there >= len(sample) > 0

    def _as_written(self, name: str, home: str) -> str:
        """In the spelling of its accents that the disk has."""
        path = name if not name or name.startswith("/") else home + name
        if path.isascii():
            return path
        spellings = [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
        return next((each for each in spellings if os.path.lexists(self.root / each)), path)

    def _hits(self, name: str) -> list[Hit]:
        name, hits = composed(name), []
        for file in self._by_name.get(name.rpartition("/")[2], ()):
            whole = composed(file)
            for path in (whole, without_ending(whole)):
                if f"/{path}".endswith(f"/{name}"):
                    hits.append(Hit(path[: -len(name)], file))
                    break
        return hits


def _readings(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """As written; without ever more leading folders; then with whatever ending the files have."""
    distinct = len(set(names))
    for current in (names, [without_ending(name) for name in names]):
        # Once two names have become one, nothing tells their files apart.
        while len(set(current)) == distinct:
            yield current
            if not any("/" in name for name in current):
                break
            current = [name.split("/", 1)[-1] for name in current]


def _narrowed(hits: list[list[Hit]], mentions: Sequence[Mention], home: str) -> list[list[Hit]]:
    """Applies each rule that settles a tie to all rows alike.

    Otherwise a row whose own file is missing would get its namesake from another folder.
    """
    repeats = len({mention.name for mention in mentions}) < len(mentions)
    rules: list[Callable[[Mention, str], bool]] = [
        lambda row, folder: repeats and folder.rstrip("/").rpartition("/")[2] == row.label,
        lambda row, folder: folder.startswith(home),
        lambda row, folder: MASK_WORDS.isdisjoint(words(folder)),
        lambda row, folder: (part_named(folder) == Part.TEST) == (row.part == Part.TEST),
        lambda row, folder: part_named(folder) == row.part,
    ]
    for rule in rules:
        if not (torn := [at for at, each in enumerate(hits) if len(each) > 1]):
            break
        kept = [
            [hit for hit in each if rule(row, hit.folder)]
            for row, each in zip(mentions, hits, strict=True)
        ]
        helped = sum(0 < len(kept[at]) < len(hits[at]) for at in torn)
        if helped > sum(not kept[at] for at in torn):
            hits = kept
    return hits
