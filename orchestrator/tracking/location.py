"""Which MLflow store a workspace uses, and what has reached it. Imports no MLflow."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, ValidationError

from orchestrator.scores.baseline import with_baseline
from orchestrator.state.sqlite import is_writable
from orchestrator.state.summary import Summary
from orchestrator.state.workspace import SweepFolder, Workspace
from trainables.atomic import write_atomically


@dataclass(frozen=True)
class Location:
    workspace: Workspace
    named: str | None  # the store that the user named, if any

    @classmethod
    def of(cls, workspace: Workspace) -> "Location":
        return cls(workspace, os.environ.get("MLFLOW_TRACKING_URI") or None)

    @property
    def database(self) -> Path:
        return self.workspace.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.workspace.root / "artifacts"

    @property
    def uri(self) -> str:
        return self.named or sqlite_uri(self.database)

    @property
    def embedded(self) -> bool:
        return self.uri == sqlite_uri(self.database)

    @property
    def remote(self) -> bool:
        return urlsplit(self.uri).scheme != "sqlite"

    @property
    def writable(self) -> bool:
        """Whether this process may write to the workspace, and to its own store if that is used."""
        if self.embedded and self.database.exists():
            return is_writable(self.database)
        return os.access(self.workspace.root, os.W_OK)

    def __str__(self) -> str:
        """Without any credentials."""
        parts = urlsplit(self.uri)
        host = parts.netloc.rpartition("@")[2]
        return f"{parts.scheme}://{host}{parts.path}" if host else self.uri

    def redact(self, text: str) -> str:
        secret = urlsplit(self.uri).netloc.rpartition("@")[0]
        return text.replace(f"{secret}@", "") if secret else text


def sqlite_uri(file: Path) -> str:
    special = {"?", "%"} & set(str(file))  # SQLAlchemy reads the path as part of a URL
    return f"sqlite:///{quote(str(file)) if special else file}"


class Receipt(BaseModel):
    """How far one sweep has been published to one store."""

    event: int = 0
    winner: int | None = None
    revision: int = 0  # of that candidate's final model
    model_uri: str | None = None  # relative to the workspace for its own store, which may move
    page: str | None = None  # of the sweep, from the root of MLflow's UI
    store: str | None = None  # its address, unless it is the workspace's own or 0.2 wrote this

    @classmethod
    def read(cls, location: Location, folder: SweepFolder) -> "Receipt":
        if location.embedded and not location.database.exists():
            return cls()
        return cls.load(receipt_file(location, folder))

    @classmethod
    def load(cls, file: Path) -> "Receipt":
        """A missing or damaged one says that nothing was published. The next sync replaces it."""
        try:
            return cls.model_validate_json(file.read_bytes())
        except (OSError, ValidationError):
            return cls()

    def write(self, location: Location, folder: SweepFolder) -> None:
        self.store = None if location.embedded else str(location)
        write_atomically(receipt_file(location, folder), self.model_dump_json().encode())


def receipt_file(location: Location, folder: SweepFolder) -> Path:
    store = "own" if location.embedded else hashlib.sha256(str(location).encode()).hexdigest()[:12]
    return folder.path / f"published-{store}.json"


def receipt_files(folder: SweepFolder) -> list[Path]:
    """One for each store that has the sweep."""
    return sorted(folder.path.glob("published-*.json"))


def summary_of(workspace: Workspace, folder: SweepFolder) -> Summary:
    """From the ledger, with the address of the winner if MLflow has it."""
    location, summary = Location.of(workspace), folder.state().summary(folder.alive)
    summary = with_baseline(summary, folder)
    receipt = Receipt.read(location, folder)
    best, uri = summary.best, receipt.model_uri
    if best and uri and (receipt.winner, receipt.revision) == (best.number, best.revision):
        best.model_uri = (workspace.root / uri).as_uri() if location.embedded else uri
    return summary
