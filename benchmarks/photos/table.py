"""The recorded runs as Markdown tables."""

from statistics import fmean, geometric_mean

import numpy as np

from benchmarks.photos.sources import SETS

RIVALS, OURS = ("script", "autogluon"), ("sweep", "sweep-half")
METHODS = (*RIVALS, *OURS)
GROUPS = {"Tuning": {"tuning"}, "Held out": {"held-out"}, "All": {"tuning", "held-out"}}


def scored_by_all(runs: list[dict]) -> np.ndarray:
    """The positions of one set's test images that no run left out."""
    left_out = [row for run in runs for row in run.get("left_out", [])]
    return np.setdiff1d(np.arange(sum(runs[0]["test"])), left_out)


def error(run: dict, rows: np.ndarray) -> float:
    """One less the run's score on these test images."""
    wrong = np.isin(rows, run["wrong"])
    if run["metric"] == "accuracy":
        return wrong.mean()
    labels = np.repeat(np.arange(len(run["test"])), run["test"])[rows]
    return fmean(wrong[labels == label].mean() for label in np.unique(labels))


def compare(name: str, runs: list[dict]) -> tuple[list[str], dict[str, float]]:
    """One set's row, and the error of each method that gave a result: a mean over its seeds."""
    rows, errors, cells = scored_by_all(runs), {}, []
    for method in METHODS:
        own = [run for run in runs if run["method"] == method]
        if not own or any(run.get("failed") for run in own):
            cells.append("failed" if own else "")
            continue
        errors[method] = fmean(error(run, rows) for run in own)
        seconds = fmean(run["seconds"] for run in own)
        seeds = f" (n={len(own)})" if len(own) > 1 else ""
        cells.append(f"{1 - errors[method]:.1%} in {seconds:.0f} s{seeds}")
    metric, tested = runs[0]["metric"].replace("_", " "), f"{len(rows)} of {sum(runs[0]['test'])}"
    return [name, SETS[name].role, metric, tested, *cells], errors


def error_ratio(sets: list[dict[str, float]], ours: str, rival: str) -> str:
    pairs = [(each[ours], each[rival]) for each in sets if ours in each and rival in each]
    if not pairs:
        return ""
    if not np.all(pairs):
        return "undefined: an error is 0"
    return f"{geometric_mean(own / other for own, other in pairs):.2f} (n={len(pairs)})"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def tables(runs: list[dict]) -> str:
    scores, errors = [], {}
    for name in SETS:
        if own := [run for run in runs if run["set"] == name]:
            row, errors[name] = compare(name, own)
            scores.append(row)
    pairs, ratios = [(ours, rival) for ours in OURS for rival in RIVALS], []
    for group, roles in GROUPS.items():
        sets = [each for name, each in errors.items() if SETS[name].role in roles]
        ratios.append([group, *(error_ratio(sets, *pair) for pair in pairs)])
    parts = [
        markdown(["Set", "Role", "Metric", "Test images", *METHODS], scores),
        "Error over the rival's, as a geometric mean of n sets. Below 1, `sweep` is better.",
        markdown(["Sets", *map(" / ".join, pairs)], ratios),
        "Hardware: " + " and ".join(sorted({run["hardware"] for run in runs})),
    ]
    return "\n\n".join(parts)
