"""The folder that holds sweeps, their weights and the default MLflow store."""

import getpass
import os
import shutil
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
from trainables.atomic import is_partial, staged
from trainables.errors import InputError, suggestion
from trainables.evidence import open_arrays, save_arrays

_VARIANT = "%2F"  # stands for the slash in a folder's name


def owner() -> str:
    return os.environ.get("SWEEP_OWNER") or getpass.getuser()


@dataclass(frozen=True)
class SweepFolder:
    name: str
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / "ledger.db").exists()

    def ledger(self) -> Ledger:
        return Ledger(self.path / "ledger.db")

    def state(self) -> SweepState:
        with closing(self.ledger()) as ledger:
            return SweepState.read(ledger)

    def split(self) -> dict[str, np.ndarray]:
        """Each image's `fold_ids`, with the `ids`, `checksums` and `digests` that identify it."""
        with open_arrays(self.path / "split.npz") as arrays:
            return dict(arrays)

    def winner(self, number: int) -> Path:
        return self.path / f"winner-{number}"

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
        (self.path / "ledger.db").unlink(missing_ok=True)  # first: without it there is no sweep
        if self.path.exists():
            shutil.rmtree(self.path)

    def lock(self, purpose: str) -> FileLock:
        return FileLock(self._beside(f"{purpose}.lock"))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be this sweep's only driver. The lock goes with the process, however that ends."""
        lock = self.lock("run")
        try:
            lock.acquire(timeout=0.3)  # long enough to outlast a reader's glance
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
        try:
            with self.lock("run").acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _beside(self, ending: str) -> Path:
        return self.path.parent.with_name("locks") / f"{self.path.name}.{ending}"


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
        escaped = name.replace("%", "%25").replace("/", _VARIANT)
        return SweepFolder(name, self.root / "sweeps" / escaped)

    def folders(self) -> list[SweepFolder]:
        paths = sorted(file.parent for file in self.root.glob("sweeps/*/ledger.db"))
        paths = [path for path in paths if not (is_partial(path) and path.name[0] == ".")]
        return [self.folder(p.name.replace(_VARIANT, "/").replace("%25", "%")) for p in paths]

    def find(self, name: str) -> list[SweepFolder]:
        """The sweep of that name, or all variants of that study."""
        folders = self.folders()
        found = [each for each in folders if name in (each.name, study_of(each.name))]
        if not found:
            hint = suggestion(name, [each.name for each in folders]) or "It has no sweeps yet."
            raise InputError(f"the workspace {self.root} has no sweep '{name}'. {hint}")
        return found
