"""Where a set's images lie: FOLDER/{train,test}/CLASS/file."""

from pathlib import Path


def images(folder: Path, part: str) -> list[Path]:
    """In a fixed order, so that an image is known by its position."""
    return sorted((folder / part).glob("*/*"))


def labels(files: list[Path]) -> list[str]:
    return [file.parent.name for file in files]
