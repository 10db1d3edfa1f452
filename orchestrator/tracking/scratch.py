"""Temporary folders that last until the process exits."""

import atexit
import shutil
import tempfile
from pathlib import Path


def scratch_folder() -> Path:
    folder = tempfile.TemporaryDirectory(prefix="sweep-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return Path(folder.name).resolve()


def scratch_copy(path: Path) -> Path:
    """Of a file or folder, which may then be replaced or deleted while the copy is in use."""
    copy = shutil.copytree if path.is_dir() else shutil.copyfile
    return Path(copy(path, scratch_folder() / path.name))
