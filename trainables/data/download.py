"""Downloading a standard data set once."""

import contextlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from trainables.errors import UnavailableError


def download(root: Path, files: Sequence[Path], fetch: Callable[[], object], remedy: str) -> None:
    """Call `fetch` unless `files` exist. `remedy` says which file to put where if that fails."""
    if all(file.exists() for file in files):
        return
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".download.lock"), contextlib.redirect_stdout(io.StringIO()):
            if not all(file.exists() for file in files):
                fetch()
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UnavailableError(f"the download failed ({cause}). {remedy}") from error
