"""What one `sweep run` asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestrator.execution.slots import Resources
from orchestrator.state.lineage import inherited_config
from orchestrator.state.workspace import Workspace
from orchestrator.study.files import find_study
from orchestrator.study.loading import Loader, Sweep, variant_names
from trainables.errors import InputError, suggestion


@dataclass(frozen=True)
class RunRequest:
    studies: Sequence[str]
    overrides: Mapping[str, Any] = field(default_factory=dict)
    only: Sequence[str] = ()
    name: str | None = None
    seconds: float | None = None
    seeds: int = 1  # of each winner, its own included
    resources: Resources = field(default_factory=Resources)
    callbacks: Sequence[Any] = ()  # the user's, for Ray Tune

    def sweeps(self, workspace: Workspace) -> list[Sweep]:
        if self.name is not None and len(self.studies) > 1:
            raise InputError("--name goes with one study at a time")
        files = [find_study(study) for study in self.studies]
        loader = Loader(
            partial(inherited_config, workspace), {file.stem: file for file in files}, self.only
        )
        sweeps = [each for file in files for each in loader.load(file, self.name, self.overrides)]
        names = [sweep.name for sweep in sweeps]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two of these studies are named '{twice[0]}'. Rename one file.")
        for wanted in self.only:
            if not any(wanted in (sweep.variant, sweep.name) for sweep in sweeps):
                variants = [name for file in files for name in variant_names(file)]
                raise InputError(f"--only: no variant '{wanted}'. {suggestion(wanted, variants)}")
        return sweeps
