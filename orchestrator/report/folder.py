"""Writing a report's files into a folder that may hold other things too."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from trainables.atomic import write_atomically
from trainables.errors import InputError, examples

MANIFEST = ".sweep-report"  # a line per file that a report wrote: its SHA-256 and its path
_LINE = re.compile(r"^(\w{64})  ((?:(?:tables|figures|studies)/)?[\w-]+\.\w+)$", re.MULTILINE)


class ReportFolder:
    """Replaces or deletes only files that an earlier report wrote and nobody has edited."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"--out: {path} is a file, and a report needs a folder")
        self.path = path

    def replace(self, files: Mapping[str, bytes]) -> None:
        try:
            self._replace(files)
        except OSError as error:
            raise InputError(f"--out: cannot write the report to {self.path}: {error}") from None

    def _replace(self, files: Mapping[str, bytes]) -> None:
        own = self._own()
        self._refuse_to_overwrite(name for name in files if name not in own)
        new = [(_digest(content), name) for name, content in files.items()]
        # List old and new files before writing, so that an interrupted report can be replaced.
        self._record([*((digest, name) for name, digest in own.items()), *new])
        for name, content in files.items():
            self._write(name, content)
        for name in own.keys() - files.keys():
            (self.path / name).unlink()
            with suppress(OSError):  # the folder is not empty
                (self.path / name).parent.rmdir()
        self._record(new)

    def _own(self) -> dict[str, str]:
        manifest = self.path / MANIFEST
        lines = _LINE.findall(manifest.read_text("ascii", "replace")) if manifest.exists() else []
        return {
            name: digest
            for digest, name in lines
            if (file := self.path / name).is_file() and _digest(file.read_bytes()) == digest
        }

    def _refuse_to_overwrite(self, names: Iterable[str]) -> None:
        if taken := [n for n in names if (self.path / n).exists() or (self.path / n).is_symlink()]:
            raise InputError(
                f"--out: the report would overwrite files in {self.path} that it did not write, or "
                f"that were edited since: {examples(taken)}. "
                "Move them, or name another folder."
            )

    def _record(self, lines: list[tuple[str, str]]) -> None:
        self._write(MANIFEST, "".join(f"{digest}  {name}\n" for digest, name in lines).encode())

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content, durable=False)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
