"""What each MLflow run says: its name, parameters, metrics, tags and description."""

import json
import re
import statistics
from dataclasses import dataclass, field
from typing import Any

from mlflow.entities import Metric

from orchestrator.scores.baseline import baseline_warning
from orchestrator.state.ledger import Event
from orchestrator.state.summary import Summary
from orchestrator.state.sweep_state import SweepState
from orchestrator.study.merging import SECTIONS
from orchestrator.tracking import store
from orchestrator.wording import params_text, score_text
from trainables.jobs import REFIT

_STATUS = {
    "finished": "FINISHED",
    "complete": "FINISHED",
    "pruned": "FINISHED",
    "failed": "FAILED",
    "diverged": "FAILED",
    "interrupted": "KILLED",
    "unfinished": "KILLED",
    "running": "RUNNING",
}


@dataclass
class Record:
    name: str
    state: str
    params: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    step: int = 0  # of `metrics`, so that MLflow shows the newest

    @property
    def status(self) -> str:
        return _STATUS[self.state]


def key_of(number: int, fold: int | None = None) -> str:
    return str(number) if fold is None else f"{number}/{fold}"


def epoch_metrics(event: Event) -> list[Metric]:
    values = event.data["metrics"] | {"epoch_seconds": event.data["seconds"]}
    at = int(event.time * 1000)
    return [Metric(name, value, at, event.data["epoch"]) for name, value in values.items()]


def fold_record(state: SweepState, number: int, fold: int, alive: bool) -> Record:
    candidate = state.candidates[number]
    trial = candidate.trial(fold)
    if fold == REFIT:
        status = "complete" if state.won is not None and state.won["number"] == number else None
    else:
        scored = trial.latest is not None and trial.latest.epochs == trial.epochs
        paused = number not in state.unfinished and (scored or not candidate.failure)
        status = "complete" if trial.done else "pruned" if paused else None
    return Record(
        name=f"#{number} {'refit' if fold == REFIT else f'fold {fold + 1}'}",
        state=status or candidate.failure or ("running" if alive else "unfinished"),
        params=candidate.params | {"fold": "all" if fold == REFIT else fold + 1},
        tags={"device": trial.latest.device} if trial.latest else {},
    )


def candidate_record(state: SweepState, number: int, alive: bool) -> Record:
    candidate, metric = state.candidate_summary(number), state.about.metric
    metrics = {"epochs": candidate.epochs, "seconds": candidate.seconds}
    if candidate.rung_scores:
        metrics |= {f"val_{metric}": candidate.rung_scores[-1], "rung": len(candidate.rung_scores)}
        metrics["parameters"] = candidate.parameters or 0
    if candidate.state == "complete":
        metrics[f"cv_{metric}"] = statistics.fmean(candidate.folds)
    return Record(
        name=f"#{number} {params_text(candidate.params)}"[:200].strip(),
        state="running" if alive and candidate.state == "unfinished" else candidate.state,
        params=candidate.params,
        metrics=metrics if candidate.epochs else {},
        tags={"sweep.reason": candidate.reason[:1000]} if candidate.reason else {},
        step=candidate.epochs,
    )


def sweep_record(summary: Summary) -> Record:
    document, best = summary.study.document(), summary.best
    params = {f"{s}.{key}": value for s in SECTIONS for key, value in document.get(s, {}).items()}
    params.pop("search.candidates", None)  # it may be raised, and a parameter cannot change
    metrics = {"candidates": len(summary.candidates), "seconds": summary.seconds}
    metrics["epochs"] = sum(candidate.epochs for candidate in summary.candidates)
    if best is not None:
        metrics |= {f"cv_{summary.metric}": best.mean, f"cv_{summary.metric}_std": best.std}
        metrics |= {f"test_{name}": value for name, value in (best.test or {}).items()}
        metrics |= {"parameters": best.parameters, "latency_ms": best.latency_ms}
    tags = {
        store.NAME: summary.name,
        store.OWNER: summary.owner,
        "mlflow.note.content": _description(summary)[:4900],
        "data.fingerprint": summary.data.fingerprint,
        "data.test_fingerprint": summary.data.test_fingerprint,
        **{f"environment.{key}": value for key, value in summary.environment.items()},
    }
    return Record(summary.name, summary.state, params, metrics, tags, int(metrics["epochs"]))


def param_pairs(params: dict[str, Any]) -> dict[str, str]:
    """MLflow limits the characters of a key and the length of a value."""
    return {
        re.sub(r"[^\w.\- ]", "_", key): (value if isinstance(value, str) else json.dumps(value))[
            :6000
        ]
        for key, value in params.items()
    }


def _description(summary: Summary) -> str:
    """Markdown for the run's page."""
    best, metric = summary.best, summary.metric
    lines = [summary.study.description]
    if best is not None:
        lines.append(
            f"Winner: candidate {best.number}, {params_text(best.params)}".removesuffix(", ")
        )
        lines.append(f"Validation {metric}: {score_text(metric, best.mean)}")
        if best.test and metric in best.test:
            lines.append(f"Test {metric}: {score_text(metric, best.test[metric])}")
        if best.baseline and not best.baseline.beaten:
            lines.append(f"It {baseline_warning(summary, best.baseline)}")
    lines.append((summary.error or "").partition("\n")[0])
    return "\n\n".join(re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", line) for line in lines if line)
