"""What each MLflow run says: its name, status, parameters, metrics and tags.

A metric's name has one meaning on every run, so that sorting or plotting by it compares like with
like. docs/mlflow.md lists them.
"""

import json
import re
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from orchestrator.state.summary import About, Summary
from orchestrator.state.sweep_state import SweepState
from orchestrator.study.merging import SECTIONS
from orchestrator.tracking import store
from orchestrator.wording import params_text
from trainables.jobs import REFIT, Epoch
from trainables.metrics import merit

SWEEP = "sweep"  # the key of the sweep's own run
CURVE = "epoch/"  # starts the name of each metric that has a point for each epoch
_STATUS = {
    "finished": "FINISHED",
    "complete": "FINISHED",
    "pruned": "FINISHED",  # KILLED would look like a failure, so the run's name says it instead
    "waiting": "SCHEDULED",
    "running": "RUNNING",
    "failed": "FAILED",
    "diverged": "FAILED",
    "interrupted": "KILLED",
    "unfinished": "KILLED",
}
_COLOURS = {"winner": "#009e73", "complete": "#0072b2", "pruned": "#aab2bd", "waiting": "#aab2bd"}
_OTHER_COLOUR = "#e69f00"
_LONGEST_PARAM = 6000  # that MLflow takes


@dataclass
class Record:
    name: str
    state: str
    seconds: float  # spent on it, which the UI shows as its duration
    params: dict[str, str]
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    curve: list[Epoch] = field(default_factory=list)
    name_in_0_2: str = ""  # which tells a stored run's own name from one that someone has typed

    @property
    def status(self) -> str:
        return _STATUS[self.state]


def key_of(number: int, fold: int | None = None) -> str:
    """A run's place within its sweep: "7" for a candidate, and "7/0" for its first fold."""
    return str(number) if fold is None else f"{number}/{fold}"


def parent_of(key: str) -> str:
    return key.rpartition("/")[0] or SWEEP


def validation_metric(about: About) -> str:
    """The mean over all folds, which only complete candidates and the sweep have."""
    return f"val_{about.metric}"


def rung_metric(about: About, rung: int) -> str:
    if rung == len(about.rungs) - 1:
        return validation_metric(about)
    return "{}_at_{}x{}".format(about.metric, *about.rungs[rung])


def fold_metric(about: About) -> str:
    return f"fold_{about.metric}"


def param_name(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key)  # MLflow allows few other characters


def run_name(about: About, number: int, label: str) -> str:
    """Narrow columns cut its end, so that is where the variant or study goes."""
    return f"#{number} {label} · {about.name.rpartition('/')[2]}"


def candidate_params(about: About, params: dict[str, Any]) -> dict[str, str]:
    return _as_params({"sweep": about.name, "model": _model(about, params), **params})


def fold_record(state: SweepState, number: int, fold: int, alive: bool) -> Record:
    about, candidate = state.about, state.candidates[number]
    trial = candidate.trial(fold)
    if fold == REFIT:
        status = "complete" if number in state.winners else None
    else:
        scored = trial.latest is not None and trial.latest.epochs == trial.epochs
        paused = number not in state.unfinished and (scored or not candidate.failure)
        status = "complete" if trial.done else "pruned" if paused else None
    label = "refit" if fold == REFIT else f"fold {fold + 1}"
    record = Record(
        name=run_name(about, number, label),
        name_in_0_2=f"#{number} {label}",
        state=status or candidate.failure or ("running" if alive else "unfinished"),
        seconds=trial.seconds,
        params=candidate_params(about, candidate.params),
        metrics={"epochs": trial.epochs},
        curve=trial.curve,
    )
    record.params["fold"] = "all" if fold == REFIT else str(fold + 1)
    if trial.latest is not None:
        record.tags["device"] = trial.latest.device
        if trial.done:  # with `patience` it is the best epoch's score, as in the report
            record.metrics[fold_metric(about)] = merit(about.metric, trial.latest.score)
            record.metrics["best_epoch"] = trial.latest.best_epoch
    return record


def candidate_record(
    state: SweepState, number: int, rank: int, alive: bool, searching: bool
) -> Record:
    """While the sweep is `searching`, a candidate that has paused may yet be promoted."""
    about, candidate = state.about, state.candidate_summary(number)
    status: str = candidate.state
    if status == "unfinished" and alive:
        status = "running"
    elif status == "pruned" and searching:
        status = "waiting"
    label = status
    if number in state.winners:
        label = "winner" if number == state.winners[-1] else "former winner"

    metrics: dict[str, float] = {"rank": rank, "epochs": candidate.epochs}
    for rung, score in enumerate(candidate.rung_scores):
        metrics[rung_metric(about, rung)] = score
    if candidate.state == "complete":  # unrounded, as the winner's is elsewhere
        metrics[validation_metric(about)] = fmean(candidate.folds)
    if candidate.parameters is not None:
        metrics["parameters"] = candidate.parameters
    tags = {"mlflow.runColor": _COLOURS.get(label, _OTHER_COLOUR)}
    if candidate.reason:
        tags["sweep.reason"] = candidate.reason[:1000]
    name, params = run_name(about, number, label), candidate_params(about, candidate.params)
    old_name = f"#{number} {params_text(candidate.params)}"[:200].strip()
    return Record(name, status, candidate.seconds, params, metrics, tags, name_in_0_2=old_name)


def winner_metrics(summary: Summary) -> dict[str, float]:
    if (best := summary.best) is None:
        return {}
    validation = validation_metric(summary)
    metrics = {validation: best.mean, f"{validation}_std": best.std}
    metrics |= {f"test_{name}": value for name, value in (best.test or {}).items()}
    return metrics | {"parameters": best.parameters, "latency_ms": best.latency_ms}


def sweep_record(summary: Summary) -> Record:
    document = summary.study.document()
    params = {f"{s}.{key}": value for s in SECTIONS for key, value in document.get(s, {}).items()}
    params.pop("search.candidates", None)  # it may be raised, and a parameter cannot change
    params |= {"sweep": summary.name, "model": _model(summary, None)}
    metrics = {
        "candidates": len(summary.candidates),
        "epochs": sum(candidate.epochs for candidate in summary.candidates),
        **winner_metrics(summary),
    }
    tags = {
        store.NAME: summary.name,
        store.OWNER: summary.owner,
        "data.fingerprint": summary.data.fingerprint,
        "data.test_fingerprint": summary.data.test_fingerprint,
        **{f"environment.{key}": value for key, value in summary.environment.items()},
    }
    return Record(summary.name, summary.state, summary.seconds, _as_params(params), metrics, tags)


def _model(about: About, params: dict[str, Any] | None) -> str:
    name = about.model_name(params)
    return name if about.origin == "scratch" else f"{name} ({about.origin})"


def _as_params(values: dict[str, Any]) -> dict[str, str]:
    texts = {
        k: value if isinstance(value, str) else json.dumps(value) for k, value in values.items()
    }
    return {param_name(key): text[:_LONGEST_PARAM] for key, text in texts.items()}
