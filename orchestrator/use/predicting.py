"""Predicting files, folders and the images that a CSV file lists, as a table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from orchestrator.spreadsheets import csv_text
from trainables.atomic import write_atomically
from trainables.data.files import LABEL_FILE_ENDINGS, find_images
from trainables.data.image_search import ImageSearch, Mention
from trainables.data.manifest import Manifest
from trainables.data.source import Part
from trainables.data.spec import DataSpec
from trainables.errors import InputError, examples, listed, suggestion

if TYPE_CHECKING:
    from trainables.inference.predictor import Prediction, Predictor

_LISTS = tuple(each for each in LABEL_FILE_ENDINGS if each != ".parquet")
_STUDY_ADVICE = re.compile(r", or (name its encoding|say `data).*")  # of no use without a study


@dataclass(frozen=True)
class ImageList:
    """What is to be predicted."""

    files: list[Path]
    names: list[str]  # as the user wrote them
    column: str = "image"  # the title over those names
    header: Sequence[str] = ()  # of the CSV file, if they come from one


@dataclass(frozen=True)
class Answers:
    images: ImageList
    predictions: "list[Prediction]"
    classes: list[str]
    probabilities: np.ndarray

    def table(self) -> pd.DataFrame:
        """A row for each image: its name, label and confidence, and each class's probability."""
        own = {
            self.images.column: self.images.names,
            "label": self._labels("; "),
            "confidence": [round(each.confidence, 7) for each in self.predictions],
        }
        titles = [f"{name} (class)" if name in own else name for name in self.classes]
        return pd.DataFrame(own | dict(zip(titles, self.probabilities.T, strict=True)))

    def submission(self, positive: str | None = None) -> pd.DataFrame:
        """The CSV file's own columns, as a competition wants its sample submission filled in."""
        by_title = {self.images.column: self.images.names}
        by_class = dict(zip(self.classes, self.probabilities.T, strict=True))
        answer = self._labels(" ") if positive is None else by_class[positive]
        return pd.DataFrame(
            {title: (by_class | by_title).get(title, answer) for title in self.images.header}
        )

    def _labels(self, separator: str) -> list[str]:
        labels = (each.label for each in self.predictions)
        return [each if isinstance(each, str) else separator.join(each) for each in labels]


def predict(
    predictor: "Predictor",
    images: ImageList,
    out: Path | None,
    submission: bool,
    positive: str | None,
) -> Answers:
    classes = predictor.card.classes
    if submission:
        _check_submission(images, classes, positive)
    probabilities = predictor.file_probabilities(images.files)
    answers = Answers(
        images, predictor.labelled(images.files, probabilities), classes, probabilities
    )
    if out is None:
        return answers
    if submission:  # a program scores it, and needs every cell exactly as it is
        text = answers.submission(positive).to_csv(index=False, lineterminator="\n")
    else:
        table = answers.table()
        rows = zip(*(table[title].to_numpy() for title in table), strict=True)
        text = csv_text(chain([table.columns], rows))
    try:
        write_atomically(out, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"--out: cannot write {out}: {error.strerror}") from None
    return answers


def check_out(out: Path, paths: Sequence[Path], images: ImageList, submission: bool) -> None:
    """Only earlier answers are replaced, so that a slip cannot cost a file of labels."""
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out: {out} should end in .csv")
    if not out.exists():
        return
    if any(map(out.samefile, paths)):
        raise InputError(f"--out: {out} is the list of images. Name another file.")
    with suppress(OSError, ValueError):
        cells = pd.read_csv(out, dtype=str, na_filter=False)
        is_table = list(cells)[1:3] == ["label", "confidence"]
        if is_table or (submission and list(cells.get(images.column, ())) == images.names):
            return
    raise InputError(f"--out: {out} holds something other than earlier answers. Name another file.")


def _check_submission(images: ImageList, classes: list[str], positive: str | None) -> None:
    """Its columns must be the image's and either one for the answer, or only classes."""
    titles = [title for title in images.header if title != images.column]
    if not titles:
        raise InputError(
            "--submission fills in a sample submission: give a CSV file that has a column for the "
            "images, and one for the answer or one for each class"
        )
    if len(titles) > 1 and (unknown := [title for title in titles if title not in classes]):
        raise InputError(
            f"--submission: with several columns each must be a class, unlike {examples(unknown)}. "
            f"The winner's classes are {examples(classes)}."
        )
    if positive is not None and titles[0] in classes:
        raise InputError("--positive is not needed, as the sample's columns name their classes")
    if positive is not None and positive not in classes:
        raise InputError(f"--positive: no class '{positive}'. {suggestion(positive, classes)}")


def find(paths: Sequence[Path], folder: Path | None) -> ImageList:
    """`folder` holds a list's images, if they are not under the list's own folder."""
    lists = [each for each in paths if each.suffix.lower() in _LISTS and each.is_file()]
    if lists and len(paths) > 1:
        raise InputError(f"{lists[0]} lists images, so give it alone")
    if lists:
        return _listed(lists[0], folder)
    if folder is not None:
        raise InputError("--images says where the images of a CSV file are, but none was given")
    files = find_images(paths)
    return ImageList(files, list(map(str, files)))


def _listed(file: Path, folder: Path | None) -> ImageList:
    if folder is not None and not folder.is_dir():
        raise InputError(f"--images: there is no folder {folder}")
    root = file.absolute().parent
    search = ImageSearch(root, [str(folder.absolute())] if folder else [])
    try:
        manifest = Manifest.read(search, file.name, DataSpec(path=str(file)))
        part = Part.TEST if manifest.part is None else manifest.part
        mentions = [Mention(name, part, "") for name in manifest.image_names()]
        found = search.locate(mentions, "")
    except InputError as error:
        message = _STUDY_ADVICE.sub(".", str(error)).replace("as data.images", "with --images")
        raise InputError(message) from None
    cells = manifest.cells
    names, files = cells[[manifest.path]].iloc[:, 0].tolist(), [root / each for each in found]
    column, lines = manifest.path, list(cells.index)
    header = [] if column.isdigit() else [title for title in cells.columns if title]
    # A lone column's unusual title, such as `uid`, has been read as an image's name.
    if not header and len(names) > 1 and names[0].isalpha() and not files[0].is_file():
        header, names, files, lines = names[:1], names[1:], files[1:], lines[1:]
        column = header[0]
    missing = [
        f"line {line}: {name or '(no name)'}"
        for line, name, each in zip(lines, names, files, strict=True)
        if not each.is_file()
    ]
    if missing or not names:
        where = f"under {folder or root}. If they lie elsewhere, name their folder with --images"
        raise InputError(listed(f"{file} names no images, or some that are not {where}", missing))
    return ImageList(files, names, column, header) if header else ImageList(files, names)
