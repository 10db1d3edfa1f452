"""The live leaderboard of a run in a terminal."""

import heapq
from collections import defaultdict
from collections.abc import Callable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.cli import terminal
from orchestrator.cli.leaderboard import ROWS, leaderboard
from orchestrator.run.observer import Observer, Overview, SweepProgress, headline
from orchestrator.wording import duration


def make_observer() -> Observer:
    console = terminal.console(stderr=True)
    return LiveObserver(console) if console.is_terminal else Observer()


class LiveObserver(Observer):
    interval = 0.5

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def note(self, text: str) -> None:
        self.live.console.print(text, soft_wrap=True)

    def decoding(self, done: int, total: int) -> None:
        self._draw(_bar(done, total, f"decoding {done:,} of {total:,} images"))
        if done == total:
            self.close()

    def progress(self, get_overview: Callable[[], Overview]) -> None:
        overview = get_overview()
        elapsed, left = overview.elapsed, overview.seconds_left
        timing = duration(elapsed) + (f", about {duration(left)} left" if left else "")
        parts: list[RenderableType] = [Text(headline(sweep)) for sweep in overview.sweeps]
        if len(overview.sweeps) == 1:
            parts.append(_board(overview.sweeps[0]))
        self._draw(Group("", *parts, _bar(elapsed, left and elapsed + left, timing)))

    def close(self) -> None:
        self.live.stop()

    def _draw(self, picture: RenderableType) -> None:
        self.live.start()
        self.live.update(picture, refresh=True)


def _bar(done: float, total: float | None, text: str) -> Table:
    line = Table.grid(padding=(0, 1))
    line.add_row(ProgressBar(total, done, width=30), Text(text))
    return line


def _board(sweep: SweepProgress) -> Table:
    """The best few, and whichever others are training."""
    state, training = sweep.state, defaultdict(list)
    for number, fold in state.running:
        training[number].append(fold)
    best = [each.number for each in heapq.nsmallest(ROWS, state.candidates, key=lambda c: c.rank)]
    shown = list(dict.fromkeys([*best, *training]))[: 2 * ROWS]
    activity = {number: "waiting" for number in shown if state.status(number) == "pruned"}
    for number, folds in training.items():
        numbers = ",".join(str(fold + 1) for fold in folds if fold >= 0)
        where = ", ".join([f"fold {numbers}"] * bool(numbers) + ["final model"] * (min(folds) < 0))
        activity[number] = f"{where} ep {state.running[number, folds[0]]:.1f}"
    return leaderboard(state.about, [state.candidate_summary(number) for number in shown], activity)
