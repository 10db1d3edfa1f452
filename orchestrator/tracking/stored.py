"""A sweep's summary and its winner's files, wherever they are read from."""

import json
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.state.summary import Summary
from orchestrator.state.workspace import SweepFolder
from orchestrator.tracking.location import Location, summary_of
from orchestrator.tracking.scratch import scratch_copy
from trainables.errors import SweepError
from trainables.evidence import Evidence, Pictures


class StoredSweep(ABC):
    """Its files are copies that are kept until exit, because a model imports code from them."""

    location: Location
    id: str
    name: str
    owner: str

    @property
    @abstractmethod
    def summary(self) -> Summary: ...

    @property
    @abstractmethod
    def model_folder(self) -> Path:
        """What `Predictor.load` takes."""

    @property
    @abstractmethod
    def evidence_folder(self) -> Path: ...

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.load(self.evidence_folder)

    @cached_property
    def pictures(self) -> Pictures | None:
        """None where a user's images were kept off a remote server."""
        folder = self.evidence_folder
        return Pictures.load(folder) if (folder / Pictures.file).exists() else None

    @cached_property
    def curves(self) -> list[dict[str, Any]]:
        """The winner's metrics, one row per `fold` (REFIT for the final model) and `epoch`."""
        return json.loads((self.evidence_folder / "curves.json").read_bytes())

    def repeat_probabilities(self, seed: int) -> np.ndarray:
        """For the evidence's `test_rows`, by the winner with that seed. As MLflow keeps them."""
        return np.load(self.evidence_folder / "repeats" / f"{seed}.npy")

    @property
    def winning_study(self) -> str:
        return (self.evidence_folder / "study.yaml").read_text(encoding="utf-8")

    def no_winner(self) -> SweepError:
        return SweepError(f"the sweep '{self.name}' has no winner yet: it is {self.summary.state}")


class SweepFiles(StoredSweep):
    """A summary, and the folder that holds its winner's model/ and evidence/."""

    def __init__(self, summary: Summary, files: Path) -> None:
        self._summary, self._files = summary, files

    @property
    def summary(self) -> Summary:
        return self._summary

    @property
    def model_folder(self) -> Path:
        return self._files / "model"

    @property
    def evidence_folder(self) -> Path:
        return self._files / "evidence"


class LocalSweep(SweepFiles):
    """Read from its folder in the workspace, without MLflow."""

    def __init__(self, location: Location, folder: SweepFolder) -> None:
        self.location, self.folder = location, folder
        self._summary = summary_of(location.workspace, folder)
        self.id, self.name, self.owner = self._summary.id, folder.name, self._summary.owner
        self._files = self._copy_winner()

    def _copy_winner(self) -> Path:
        """A running extension deletes the files of a winner that it replaces, even meanwhile."""
        while (best := self._summary.best) is not None:
            files, copy, problem = self.folder.winner(best.key), None, None
            try:
                copy = scratch_copy(files)
            except OSError as error:
                problem = error
            self._summary = summary_of(self.location.workspace, self.folder)
            if self._summary.best is not None and self._summary.best.key == best.key:
                if copy is None:
                    raise SweepError(f"cannot read the winner of '{self.name}': {problem}")
                return copy
        raise self.no_winner()
