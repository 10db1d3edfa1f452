"""sweep from Python. The command line is a thin layer over this.

from orchestrator import api

api.run("quickstart", candidates=8)
api.results("quickstart")            # a DataFrame of the candidates
api.load_winner("quickstart")        # a Predictor
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.platforms import refuse_windows
from orchestrator.scores.recommendation import recommend
from orchestrator.state.summary import Summary
from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location, summary_of
from trainables.data.source import Progress, ignore_progress
from trainables.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.report.build import Report
    from orchestrator.run.command import RunCommand
    from orchestrator.run.diagnosis import Diagnosis
    from orchestrator.run.dry_run import DryRun
    from orchestrator.run.observer import Observer
    from orchestrator.run.run_request import RunRequest
    from orchestrator.tracking.stored import StoredSweep
    from orchestrator.use.evaluating import Evaluation
    from orchestrator.use.exporting import Export
    from orchestrator.use.predicting import Answers
    from trainables.data.inspection import Findings
    from trainables.inference.predictor import Predictor

PathLike = str | os.PathLike[str]
_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(min|[smhd])")


@dataclass(frozen=True)
class RunResult:
    sweeps: list[Summary]
    unavailable: dict[str, str]  # sweeps whose data or weights could not be had, and why
    failed_repeats: dict[str, str] = field(default_factory=dict)  # why a seed failed, by sweep

    @property
    def succeeded(self) -> bool:
        finished = all(sweep.state == "finished" for sweep in self.sweeps)
        return finished and not (self.unavailable or self.failed_repeats)

    @property
    def recommended(self) -> str | None:
        """The sweep to use, by validation score; None without winners whose scores compare."""
        return recommend(self.sweeps).name


def make_request(
    *studies: PathLike,
    candidates: int | None = None,
    folds: int | None = None,
    epochs: int | None = None,
    time: str | float | None = None,
    repeats: int = 1,
    overrides: Mapping[str, Any] = {},
    only: Sequence[str] = (),
    name: str | None = None,
    slots: int | None = None,
    gpus: int | None = None,
    address: str | None = None,
    callbacks: Sequence[Any] = (),
) -> "RunRequest":
    """The options are those of `sweep run`; `overrides` is its `--set`, by dotted key.

    `callbacks` are Ray Tune's, such as its loggers. They see every trial of the search.
    """
    from orchestrator.execution.slots import Resources
    from orchestrator.run.run_request import RunRequest

    if not isinstance(repeats, int) or repeats < 1:
        raise InputError(f"repeats should be a whole number of 1 or more (got {repeats!r})")
    flags = {"search.candidates": candidates, "data.folds": folds, "train.epochs": epochs}
    return RunRequest(
        studies=[os.fspath(study) for study in studies],
        overrides=dict(overrides) | {key: each for key, each in flags.items() if each is not None},
        only=[only] if isinstance(only, str) else only,
        name=name,
        seconds=None if time is None else _seconds(time),
        seeds=repeats,
        resources=Resources(address, slots, gpus),
        callbacks=callbacks,
    )


def run(*studies: PathLike, observer: "Observer | None" = None, **options: Any) -> RunResult:
    """Run, resume or extend these studies' sweeps. `options` are those of `make_request`."""
    command = _command(studies, observer, options)
    workspace = command.workspace
    folders = [workspace.folder(name) for name in command.run() if name not in command.unavailable]
    summaries = [summary_of(workspace, folder) for folder in folders]
    return RunResult(summaries, command.unavailable, command.failed_repeats)


def forecast(*studies: PathLike, observer: "Observer | None" = None, **options: Any) -> "DryRun":
    """What `run` would do and how long it would take on this machine. Writes no sweep."""
    from orchestrator.run.dry_run import dry_run

    return dry_run(_command(studies, observer, options))


def show(name: str) -> list[Summary]:
    """The workspace's sweep of that name, or all variants of that study, also while they run."""
    workspace = Workspace.default()
    return [summary_of(workspace, folder) for folder in workspace.find(name)]


def results(name: str) -> "pd.DataFrame":
    """One row per candidate, each sweep's best first, with a column per searched value."""
    import pandas as pd

    return pd.DataFrame(
        {
            "sweep": sweep.name,
            **candidate.model_dump(include={"number", "state", "folds", "epochs", "parameters"}),
            "rung": len(candidate.rung_scores),
            sweep.metric: candidate.rung_scores[-1] if candidate.rung_scores else None,
            **candidate.params,
        }
        for sweep in show(name)
        for candidate in sweep.ranked()
    )


def report(
    *names: str,
    out: PathLike = "report",
    max_leakage: float | None = None,
    reference: str | None = None,
    all_figures: bool = False,
) -> "Report":
    """Write the tables, figures and page for these sweeps, or for all of yours."""
    from orchestrator.report.build import write_report
    from orchestrator.report.results import Options
    from orchestrator.tracking.reader import find_sweeps

    location = Location.of(Workspace.default())
    options = Options(max_leakage, reference, all_figures)
    return write_report(lambda: find_sweeps(location, names), Path(out), options)


def load_winner(name: str) -> "Predictor":
    """The workspace's sweep of that name, or else MLflow's, which may be `OWNER/NAME@ID`."""
    from trainables.inference.predictor import Predictor

    return Predictor.load(_winner(name).model_folder)


def predict(
    name: str,
    *paths: PathLike,
    folder: PathLike | None = None,
    out: PathLike | None = None,
    submission: bool = False,
    positive: str | None = None,
) -> "Answers":
    """For image files, folders, or one CSV file whose images are beside it or in `folder`.

    The result's `table()` is a DataFrame. The other options are those of `sweep predict`.
    """
    from orchestrator.use import predicting

    if (submission and out is None) or (positive is not None and not submission):
        raise InputError("--submission needs --out, and --positive needs --submission")
    given, file = list(map(Path, paths)), None if out is None else Path(out)
    # Before the model is loaded, so that a bad path fails at once.
    images = predicting.find(given, None if folder is None else Path(folder))
    if file is not None:
        predicting.check_out(file, given, images, submission)
    return predicting.predict(load_winner(name), images, file, submission, positive)


def evaluate(
    name: str, path: PathLike, progress: Progress = ignore_progress, data: PathLike | None = None
) -> "Evaluation":
    """Score the winner on newly labelled images, leaving out any that it trained on.

    `data` is where the sweep's own images are now, if they have moved.
    """
    from orchestrator.use.evaluating import evaluate

    moved = None if data is None else Path(data).resolve()
    return evaluate(_winner(name), Path(path).resolve(), moved, progress)


def export(
    name: str,
    out: PathLike,
    int8: bool = False,
    max_leakage: float | None = None,
    data: PathLike | None = None,
    progress: Progress = ignore_progress,
) -> "Export":
    """Write the winner as ONNX."""
    from orchestrator.use.exporting import export

    moved = None if data is None else Path(data).resolve()
    return export(_winner(name), Path(out), int8, max_leakage, moved, progress)


def init(
    path: PathLike,
    progress: Progress = ignore_progress,
    *,
    name: str | None = None,
    label: str | Sequence[str] = (),
    group: str | None = None,
    overrides: Mapping[str, Any] = {},
) -> tuple[Path, "Findings"]:
    """Write a study for these images in the current folder. Check the findings' `problems`."""
    from orchestrator.execution.machine import has_gpu
    from orchestrator.study.drafting import draft_study

    keys, labels = dict(overrides), [label] if isinstance(label, str) else list(label)
    if labels:
        keys["data.columns.label"] = labels if len(labels) > 1 else labels[0]
    if group is not None:
        keys["data.columns.group"] = group
    return draft_study(Path(path), name, keys, has_gpu(), progress)


def doctor(note: Callable[[str], None] = lambda text: None) -> "Diagnosis":
    """Measure what would train on this machine, and renew what runs remember of its GPUs."""
    from orchestrator.run.diagnosis import diagnose

    return diagnose(note)


def _winner(name: str) -> "StoredSweep":
    from orchestrator.tracking.reader import find_winner

    return find_winner(Location.of(Workspace.default()), name)


def _command(studies: Sequence[Any], observer: "Observer | None", options: Any) -> "RunCommand":
    refuse_windows()
    from orchestrator.run.command import RunCommand
    from orchestrator.run.observer import Observer

    return RunCommand(
        make_request(*studies, **options), Workspace.default(), observer or Observer()
    )


def _seconds(time: str | float) -> float:
    if isinstance(time, str):
        spans = _DURATION.findall(time.lower())
        if _DURATION.sub("", time.lower()).strip():
            raise InputError(f"--time: '{time}' needs a number and a unit, as in 90s, 20m or 1h30m")
        time = sum(float(number) * _UNITS[unit] for number, unit in spans)
    if time <= 0:
        raise InputError("--time must be more than zero")
    return time
