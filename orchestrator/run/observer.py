"""Telling someone how a run is going."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.search.history import History
from orchestrator.wording import duration, score_text


@dataclass(frozen=True)
class Status:
    history: History
    candidates: int | None  # None while time alone limits them
    training: dict[int, list[tuple[int, float]]]  # number -> (fold, epochs done) of its trials


@dataclass(frozen=True)
class Overview:
    sweeps: list[Status]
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

    def progress(self, look: Callable[[], Overview]) -> None:
        if not self._due():
            return
        overview = look()
        left = f", about {duration(overview.seconds_left)} left" if overview.seconds_left else ""
        for status in overview.sweeps:
            if status.history.ended is None:
                self.note(f"[{duration(overview.elapsed)}{left}] {headline(status)}")

    def close(self) -> None:
        pass

    def _due(self) -> bool:
        due = time.monotonic() - self._spoke >= self._QUIET_SECONDS
        if due:
            self._spoke = time.monotonic()
        return due


def headline(status: Status) -> str:
    history = status.history
    of = f" of {status.candidates}" if status.candidates else ""
    text = f"{history.about.name}: {len(history.params)}{of} candidates"
    leader = history.ladder.leader
    if leader is None or not (scores := history.candidate(leader).rung_scores):
        furthest = [epochs for trials in status.training.values() for _, epochs in trials]
        return f"{text}; {max(furthest):.1f} epochs into training" if any(furthest) else text
    metric, rung = history.about.metric, history.about.rungs[len(scores) - 1]
    return f"{text}; #{leader} leads with {metric} {score_text(metric, scores[-1])} at {rung}"
