"""Telling someone how a run is going."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.state.sweep_state import SweepState
from orchestrator.wording import duration, plural, score_text


@dataclass(frozen=True)
class SweepProgress:
    state: SweepState
    candidates: int | None  # None while time alone limits them


@dataclass(frozen=True)
class Overview:
    sweeps: list[SweepProgress]
    elapsed: float
    seconds_left: float | None


class Observer:
    """Plain lines on standard error. Subclass it to show progress another way."""

    interval = 0.25  # seconds between calls of `progress`
    _QUIET_SECONDS = 15

    def __init__(self) -> None:
        self._spoke = time.monotonic()

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def decoding(self, done: int, total: int) -> None:
        if self._due():
            self.note(f"Decoded {done:,} of {total:,} images")

    def progress(self, get_overview: Callable[[], Overview]) -> None:
        if not self._due():
            return
        overview = get_overview()
        left = f", about {duration(overview.seconds_left)} left" if overview.seconds_left else ""
        for sweep in overview.sweeps:
            self.note(f"[{duration(overview.elapsed)}{left}] {headline(sweep)}")

    def close(self) -> None:
        pass

    def _due(self) -> bool:
        due = time.monotonic() - self._spoke >= self._QUIET_SECONDS
        if due:
            self._spoke = time.monotonic()
        return due


def headline(sweep: SweepProgress) -> str:
    doing = [each for each in sweep.state.activities.values() if each.done < 1]
    activity = max(doing, key=lambda each: each.done, default=None)
    return _standing(sweep) + (f"; {activity.text} ({activity.done:.0%})" if activity else "")


def _standing(sweep: SweepProgress) -> str:
    state = sweep.state
    count = len(state.candidates)
    tried = (
        f"{count} of {sweep.candidates} candidates"
        if sweep.candidates
        else plural(count, "candidate")
    )
    text = f"{state.about.name}: {tried}"
    leader = state.leader
    if leader is None or not (scores := state.candidate_summary(leader).rung_scores):
        furthest = max(state.running.values(), default=0)
        return f"{text}; {furthest:.1f} epochs into training" if furthest else text
    metric, rung = state.about.metric, state.rungs[len(scores) - 1]
    where = f" at {rung}" if state.top else ""
    return f"{text}; #{leader} leads with {metric} {score_text(metric, scores[-1])}{where}"


def forecast_text(seconds: float, disk_bytes: float) -> str:
    return f"Forecast: about {duration(seconds)}, and {disk_bytes / 1e6:,.0f} MB of disk."


def shortening_text(seconds: float) -> str:
    return (
        f"Training even one candidate as planned would take about {duration(seconds)}. To meet "
        "--time, it gets fewer folds or epochs."
    )
