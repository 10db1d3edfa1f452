"""Finding the file that a manifest means by `0a1b`, `0a1b.png` or a path from another machine."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trainables.data.files import has_image_ending, to_nfc, walk, without_ending
from trainables.data.masks import MASK_WORDS
from trainables.data.source import Part, part_named, words
from trainables.errors import InputError, examples

# Folders that hold label files, while the images lie beside them.
ANNOTATION_FOLDERS = {"annotation", "annotations", "label", "labels", "meta", "metadata"}
ANNOTATION_FOLDERS |= {"csv", "list", "lists", "split", "splits"}
_SAMPLE = 200


class Hit(NamedTuple):
    """A file that matches a name in a manifest."""

    folder: str  # what the manifest leaves off the front: "" or "train_images/"
    path: str  # relative to the data's folder


class Mention(NamedTuple):
    """A manifest row's image name, with the part and label that can tell equal names apart."""

    name: str
    part: Part
    label: str


class ImageSearch:
    """Looks up images in the data's folder, or in the folders that `data.images` names."""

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
        """Image paths by file name, both with and without the extension."""
        index = defaultdict(list)
        for file in filter(has_image_ending, self.files):
            name = to_nfc(file.rpartition("/")[2])
            index[name].append(file)
            index[without_ending(name)].append(file)
        return index

    def knows(self, name: str) -> bool:
        """Whether some image has this name, in whichever folder and with whichever ending."""
        return to_nfc(without_ending(name.rpartition("/")[2])) in self._by_name

    def knows_any(self, names: Sequence[str], home: str) -> bool:
        return self._exist_as_written(names, home) or any(map(self.knows, names))

    def locate(self, mentions: Sequence[Mention], home: str) -> list[str]:
        """Each image's path within the data. `home` is the manifest's folder, such as `train/`.

        An image that is not found gets the path where it was expected.
        """
        names = [mention.name for mention in mentions]
        if not self.folders and self._exist_as_written(names, home):
            self.found_in.add("")
            return [self._as_written(name, home) for name in names]
        hits: list[list[Hit]] = [[] for _ in names]
        for shortened in _looser_names(names):
            hits = [self._hits(name) for name in shortened]
            if any(hits):
                break
        hits = _break_ties(hits, mentions, home)
        if ambiguous := next((each for each in hits if len(each) > 1), None):
            shown = examples([to_nfc(hit.path) for hit in ambiguous])
            raise InputError(
                f"a row could mean any of {shown}. Name the folder with the images to classify as "
                "data.images, or write whole paths."
            )
        folders = [each[0].folder for each in hits if each]
        self.found_in.update(folders)
        default = f"{self.folders[0]}/" if self.folders else home
        expected_in = folders[0] if folders else default
        paths = []
        for found, name in zip(hits, names, strict=True):
            if found:
                paths.append(found[0].path)
            else:
                paths.append(posixpath.join(expected_in, name) if name else "")
        return paths

    def _exist_as_written(self, names: Sequence[str], home: str) -> bool:
        """Whether at least half of the sampled names exist relative to the manifest's folder."""
        sample = [name for name in names[:: len(names) // _SAMPLE + 1] if name]
        there = sum((self.root / self._as_written(name, home)).is_file() for name in sample)
        return 2 * there >= len(sample) > 0

    def _as_written(self, name: str, home: str) -> str:
        """A name's path from the manifest's folder, in the Unicode form that is on disk."""
        path = name if not name or name.startswith("/") else home + name
        if path.isascii():
            return path
        spellings = [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
        return next((each for each in spellings if os.path.lexists(self.root / each)), path)

    def _hits(self, name: str) -> list[Hit]:
        name, hits = to_nfc(name), []
        for file in self._by_name.get(name.rpartition("/")[2], ()):
            whole = to_nfc(file)
            for path in (whole, without_ending(whole)):
                if f"/{path}".endswith(f"/{name}"):
                    hits.append(Hit(path[: -len(name)], file))
                    break
        return hits


def _looser_names(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """Ever looser forms of the names: minus more leading folders, then minus extensions too."""
    distinct = len(set(names))
    for current in (names, [without_ending(name) for name in names]):
        # Stop when two names become equal, since nothing could tell their files apart.
        while len(set(current)) == distinct:
            yield current
            if not any("/" in name for name in current):
                break
            current = [name.split("/", 1)[-1] for name in current]


def _break_ties(hits: list[list[Hit]], mentions: Sequence[Mention], home: str) -> list[list[Hit]]:
    """Choose between files that match the same row, by rules that apply to all rows or to none.

    Decided row by row, a row whose file is missing would get a file of the same name from another
    folder.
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
        if not (ambiguous := [at for at, each in enumerate(hits) if len(each) > 1]):
            break
        kept = [
            [hit for hit in each if rule(row, hit.folder)]
            for row, each in zip(mentions, hits, strict=True)
        ]
        helped = sum(0 < len(kept[at]) < len(hits[at]) for at in ambiguous)
        if helped > sum(not kept[at] for at in ambiguous):
            hits = kept
    return hits
