"""Where the cache lies, and the temporary folder that stands in if it cannot be written."""

import atexit
import logging
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from trainables.cache import holds
from trainables.cache.eviction import KINDS
from trainables.errors import InputError

_PREFIX = "sweep-temporary-cache-"
# In a temporary cache, a link to the read-only one. A slot is told of the first, and so finds both.
_LINK = ".read-only"

_temporary: dict[Path, Path] = {}  # by the configured root
_one_thread = threading.Lock()


def configured_root() -> Path:
    """The folder that the user knows as the cache."""
    return Path(os.environ.get("SWEEP_CACHE") or user_cache_path("sweep")).expanduser().resolve()


def root() -> Path:
    """Where new entries go: the configured folder, or else one that ends with this process."""
    configured = configured_root()
    with _one_thread:
        if configured not in _temporary and not _is_writable(configured):
            _temporary[configured] = _make_temporary(configured)
    return _temporary.get(configured, configured)


def read_only_root() -> Path | None:
    """The cache that `root` stands in for, if it does."""
    link = root() / _LINK
    return link.readlink() if link.is_symlink() else None


def data_root() -> Path:
    """Where standard data sets lie, in torchvision's layout."""
    if given := os.environ.get("SWEEP_DATA"):
        return Path(given).expanduser().resolve()
    read_only = read_only_root()
    usable = read_only if read_only and os.access(read_only, os.X_OK) else root()
    return (usable / "data").resolve()


def _is_writable(cache: Path) -> bool:
    """Its subfolders count too, since a run under `sudo` may have made some."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        folders = [cache, *filter(Path.exists, (cache / kind for kind in (*KINDS, "devices")))]
    except OSError:
        return False
    return all(os.access(folder, os.W_OK | os.X_OK) for folder in folders)


def _make_temporary(read_only: Path) -> Path:
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()  # only its owner can enter
    except OSError as error:
        raise InputError(
            f"neither the cache {read_only} nor a temporary folder can be written ({error}). "
            "Set SWEEP_CACHE to a folder that can."
        ) from None
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    holds.hold(folder, _LINK)  # before the link exists, or it could be taken for abandoned
    (folder / _LINK).symlink_to(read_only)
    _remove_abandoned(folder.parent)
    logging.getLogger(__name__).warning(
        "The cache %s cannot be written, so what it lacks is kept in %s until this process ends. "
        "To keep it longer, set SWEEP_CACHE.",
        read_only,
        folder,
    )
    return folder


def _remove_abandoned(parent: Path) -> None:
    """The temporary caches of this user's processes that were killed."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and (folder / _LINK).is_symlink():
                with holds.claim(folder) as free:
                    if free:
                        shutil.rmtree(folder)
