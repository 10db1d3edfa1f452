"""The folder that holds sweeps, their weights and the default MLflow store."""

import errno
import fcntl
import getpass
import os
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from orchestrator.state.ledger import Ledger
from orchestrator.state.sweep_state import SweepState
from orchestrator.study.schema import study_of
from trainables.atomic import discard, is_partial, staged
from trainables.errors import InputError, SweepError, suggestion
from trainables.evidence import open_arrays, save_arrays

_VARIANT = "%2F"  # stands for the slash in a folder's name
_DELETED = re.compile(r"%del[0-9a-f]{8}-")  # no sweep's folder starts so, as `%` is escaped
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def owner() -> str:
    return os.environ.get("SWEEP_OWNER") or getpass.getuser()


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Explain a disk that is full or read-only, and missing permissions."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            advice = "Free some space, and run the command again."
        elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            advice = "This command needs write access to the workspace, or to a copy of it."
        else:
            raise
        raise SweepError(f"cannot write to {place}: {error.strerror}. {advice}") from error


@dataclass(frozen=True)
class SweepFolder:
    name: str
    path: Path

    @property
    def exists(self) -> bool:
        try:
            (self.path / "ledger.db").stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError as error:
            raise SweepError(f"cannot read {self.path}: {error.strerror}") from None
        return True

    def ledger(self) -> Ledger:
        """For the process that runs the sweep."""
        return Ledger(self.path / "ledger.db")

    @contextmanager
    def read_ledger(self) -> Iterator[Ledger]:
        """Needs neither write access nor free space."""
        file = self.path / "ledger.db"
        try:
            with closing(Ledger(file, read_only=True)) as ledger:
                yield ledger
        except sqlite3.Error as error:
            raise SweepError(f"cannot read the sweep '{self.name}' from {file}: {error}") from None

    def state(self) -> SweepState:
        with self.read_ledger() as ledger:
            return SweepState.read(ledger)

    def initial_state(self) -> SweepState:
        """As it was created. Quick, however long the ledger is."""
        with self.read_ledger() as ledger:
            return SweepState(next(ledger.events(limit=1)))

    def split(self) -> dict[str, np.ndarray]:
        """Each image's `fold_ids`, with the `ids`, `checksums` and `digests` that identify it."""
        with open_arrays(self.path / "split.npz") as arrays:
            return dict(arrays)

    def winner(self, key: str) -> Path:
        return self.path / f"winner-{key}"

    def repeats(self, key: str) -> Path:
        """That winner's test probabilities with further seeds, as SEED.npy."""
        return self.path / f"repeats-{key}"

    @property
    def stop_request(self) -> Path:
        return self.path / "stop"

    def create(self, header: dict[str, Any], split: dict[str, Any]) -> None:
        self.remove()
        with staged(self.path) as partial:
            partial.mkdir()
            save_arrays(partial / "split.npz", split)
            Ledger.create(partial / "ledger.db", header)

    def remove(self) -> None:
        discard(self.path)

    def mark_deleted(self) -> "SweepFolder":
        """Take the sweep out of the workspace and free its name, in one step that needs no space.

        Until the returned folder is removed, `Workspace.being_deleted` lists it.
        """
        marked = self.path.with_name(f"%del{uuid.uuid4().hex[:8]}-{self.path.name}")
        return SweepFolder(self.name, self.path.rename(marked))

    @property
    def is_deleted(self) -> bool:
        return bool(_DELETED.match(self.path.name))

    def lock(self, purpose: str) -> FileLock:
        return FileLock(self._lock_file(purpose))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep others from running the sweep. The lock is released even if the process dies."""
        lock = self.lock("run")
        try:
            with writing_to(self.path.parents[1]):
                lock.acquire(timeout=0.3)  # `alive` holds the lock for a moment
        except Timeout:
            raise InputError(
                f"the sweep '{self.name}' is already running. Watch it with `sweep show`, "
                "or end it with `sweep stop`."
            ) from None
        try:
            yield
        finally:
            lock.release()

    @property
    def alive(self) -> bool:
        """Whether a process holds the sweep. FileLock would need write access to tell."""
        try:
            with self._lock_file("run").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            # On a disk without flock, FileLock's file exists only while it is held.
            return error.errno in (errno.EWOULDBLOCK, errno.ENOSYS)
        return False

    def _lock_file(self, purpose: str) -> Path:
        return self.path.parent.with_name("locks") / f"{_escaped(self.name)}.{purpose}.lock"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def default(cls) -> "Workspace":
        return cls(Path(os.environ.get("SWEEP_HOME") or "sweeps").expanduser().resolve())

    @property
    def tune_logs(self) -> Path:
        """For the files that a user's Tune callbacks write."""
        return self.root / "tune"

    def folder(self, name: str) -> SweepFolder:
        return SweepFolder(name, self.root / "sweeps" / _escaped(name))

    def folders(self) -> list[SweepFolder]:
        return [each for each in self._listing() if not each.is_deleted and each.exists]

    def being_deleted(self) -> list[SweepFolder]:
        """What is left of sweeps whose deletion was interrupted, or could not reach MLflow."""
        return [each for each in self._listing() if each.is_deleted]

    def find(self, name: str) -> list[SweepFolder]:
        """The sweep of that name, or all variants of that study."""
        folders = self.folders()
        if not (found := named(name, folders)):
            hint = suggestion(name, [each.name for each in folders]) or "It has no sweeps yet."
            raise InputError(f"the workspace {self.root} has no sweep '{name}'. {hint}")
        return found

    def _listing(self) -> list[SweepFolder]:
        try:
            paths = sorted(path for path in (self.root / "sweeps").iterdir() if path.is_dir())
        except (FileNotFoundError, NotADirectoryError):
            return []
        except PermissionError as error:
            raise SweepError(f"cannot read {error.filename}: {error.strerror}") from None
        paths = [path for path in paths if not (is_partial(path) and path.name[0] == ".")]
        return [SweepFolder(_unescaped(_DELETED.sub("", path.name)), path) for path in paths]


def named(name: str, folders: list[SweepFolder]) -> list[SweepFolder]:
    return [each for each in folders if name in (each.name, study_of(each.name))]


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace("/", _VARIANT)


def _unescaped(name: str) -> str:
    return name.replace(_VARIANT, "/").replace("%25", "%")
