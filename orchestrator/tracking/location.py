"""Which MLflow store a workspace uses, and what has reached it. Imports no MLflow."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from pydantic import BaseModel

from orchestrator.scores.baseline import with_baseline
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
    model_uri: str | None = None  # relative to the workspace for its own store, which may move

    @classmethod
    def read(cls, location: Location, folder: SweepFolder) -> "Receipt":
        file = _receipt_file(location, folder)
        if not file.exists() or (location.embedded and not location.database.exists()):
            return cls()
        return cls.model_validate_json(file.read_bytes())

    def write(self, location: Location, folder: SweepFolder) -> None:
        write_atomically(_receipt_file(location, folder), self.model_dump_json().encode())


def _receipt_file(location: Location, folder: SweepFolder) -> Path:
    store = "own" if location.embedded else hashlib.sha256(str(location).encode()).hexdigest()[:12]
    return folder.path / f"published-{store}.json"


def summary_of(workspace: Workspace, folder: SweepFolder) -> Summary:
    """From the ledger, with the address of the winner if MLflow has it."""
    location, summary = Location.of(workspace), folder.state().summary(folder.alive)
    summary = with_baseline(summary, folder)
    receipt = Receipt.read(location, folder)
    if summary.best is not None and receipt.model_uri and receipt.winner == summary.best.number:
        uri = receipt.model_uri
        summary.best.model_uri = (workspace.root / uri).as_uri() if location.embedded else uri
    return summary
