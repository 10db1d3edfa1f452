"""Saved views of MLflow's table of runs: which runs, in which order, with which columns and charts.

The UI keeps such a view in a tag of the experiment, and lists it in its menu of views.
"""

import json
from typing import Any

from orchestrator.state.summary import About
from orchestrator.tracking import records, store
from orchestrator.wording import metric_name

_TAG = "mlflow.sharedViewState."
_MOST_CHARTS = 12
_LETTER_PIXELS, _MARGIN_PIXELS, _NARROWEST_PIXELS = 7, 40, 80  # of a column and its heading


def sweeps_key(about: About) -> str:
    return f"sweeps-{about.metric}"


def candidates_key(about: About) -> str:
    return f"{about.id[:8]}-candidates"


def folds_key(about: About) -> str:
    return f"{about.id[:8]}-folds"


def tags_of_sweep(sweep_id: str, tags: dict[str, str]) -> list[str]:
    return [key for key in tags if key.startswith(f"{_TAG}{sweep_id[:8]}-")]


def view_tags(about: About, created_ms: int) -> dict[str, str]:
    views = {
        sweeps_key(about): (f"Sweeps by {metric_name(about.metric)}", _sweeps(about)),
        candidates_key(about): (f"{about.name}: candidates", _candidates(about)),
        folds_key(about): (f"{about.name}: folds", _folds(about)),
    }
    return {
        _TAG + key: json.dumps({"name": name, "createdAt": created_ms, "state": json.dumps(state)})
        for key, (name, state) in views.items()
    }


def _sweeps(about: About) -> dict[str, Any]:
    """By validation score, as a test score must never choose."""
    validation = records.validation_metric(about)
    metrics = [validation, f"test_{about.metric}", "candidates", "parameters", "latency_ms"]
    return {
        **_table({store.KIND: "sweep"}, validation, about.metric == "loss", metrics, ["model"]),
        **_charts([{"type": "BAR", "metricKey": name} for name in metrics]),
    }


def _candidates(about: About) -> dict[str, Any]:
    scores = [records.rung_metric(about, rung) for rung in range(len(about.rungs))]
    params = [records.param_name(key) for key in about.study.space.dimensions]
    # The first rung is the one budget at which every candidate has a score.
    score = {"type": "METRIC", "key": scores[0]}
    charts: list[dict[str, Any]] = [
        {"type": "SCATTER", "xaxis": {"type": "PARAM", "key": key}, "yaxis": score}
        for key in params[:_MOST_CHARTS]
    ]
    runs = {store.SWEEP_ID: about.id, store.KIND: "candidate"}
    return {
        **_table(
            runs, "rank", True, [*dict.fromkeys(["rank", scores[-1], "epochs", scores[0]])], params
        ),
        **_charts([*charts, {"type": "BAR", "metricKey": scores[-1]}]),
        "runsHiddenMode": "SHOW_ALL",
    }


def _folds(about: About) -> dict[str, Any]:
    score = records.fold_metric(about)
    curves = dict.fromkeys((f"val_{about.metric}", "val_loss", "train_loss", "lr"))
    runs = {store.SWEEP_ID: about.id, store.KIND: "fold"}
    params = [records.param_name(key) for key in about.study.space.dimensions]
    return {
        **_table(runs, score, about.metric == "loss", [score, "epochs"], params),
        **_charts([{"type": "LINE", "metricKey": records.CURVE + name} for name in curves]),
    }


def _table(
    tags: dict[str, str], order: str, ascending: bool, metrics: list[str], params: list[str]
) -> dict[str, Any]:
    columns = [f"metrics.`{name}`" for name in metrics] + [f"params.`{name}`" for name in params]
    return {
        "searchFilter": store.having(tags),
        "orderByKey": f"metrics.`{order}`",
        "orderByAsc": ascending,
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": {
            column: max(_LETTER_PIXELS * len(name) + _MARGIN_PIXELS, _NARROWEST_PIXELS)
            for column, name in zip(columns, [*metrics, *params], strict=True)
        },
    }


def _charts(charts: list[dict[str, Any]]) -> dict[str, Any]:
    section = {"uuid": "sweep", "name": "Charts", "display": True, "isReordered": True}
    common = {"metricSectionId": "sweep", "runsCountToCompare": 100, "deleted": False}
    common |= {"lineSmoothness": 0}  # or the UI would smooth the curves
    return {
        "compareRunSections": [section],
        "compareRunCharts": [
            {"uuid": f"sweep-{number}", **common, **chart} for number, chart in enumerate(charts)
        ],
    }
