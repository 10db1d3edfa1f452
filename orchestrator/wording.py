"""How scores, times and values are written for people."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

_METRIC_NAMES = {"f1": "F1", "auc": "AUC", "top5": "top-5 accuracy"}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
AHEAD_BUT_PRUNED = (
    "Early scores are noisy and do not alone decide promotions, so a pruned candidate can be ahead."
)


def printable(text: str) -> str:
    """On one line, without control characters or bidirectional overrides."""
    return _UNPRINTABLE.sub(" ", text)


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))


def score_text(metric: str, value: float) -> str:
    if metric in ("loss", "auc", "average_precision"):
        return f"{value:.4f}"
    return f"{value:.2%}"


def spread_text(metric: str, scores: Sequence[float]) -> str:
    """The mean and the standard deviation of two or more."""
    mean, spread = statistics.fmean(scores), statistics.stdev(scores)
    return f"{score_text(metric, mean)} ± {score_text(metric, spread)}"


def gap_text(metric: str, gap: float) -> str:
    return f"{'−' if gap < 0 else '+'}{score_text(metric, abs(gap))}" if gap else "equal"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours / 24:.1f} days"
    if hours:
        return f"{hours}h {minutes:02d}m"
    return f"{minutes}m {rest:02d}s" if minutes else f"{rest}s"


def value_text(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def params_text(params: dict[str, Any]) -> str:
    return ", ".join(f"{key.partition('.')[2]}={value_text(each)}" for key, each in params.items())


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened_text(shortened: str) -> str:
    """Follows the name of a winner, or "It"."""
    return f"was cut short to meet --time: {shortened}. A run with more time goes on from there."


def diverged_seeds_text(seeds: Sequence[int]) -> str | None:
    """Follows the name of a winner, or "It"."""
    if not seeds:
        return None
    named = f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    return f"diverged with {named}, which its scores leave out. So they flatter the recipe."


def latency_text(milliseconds: float) -> str:
    return f"{milliseconds:.3g} ms" if milliseconds < 100 else f"{milliseconds:.0f} ms"
