"""Running the ladder on recorded or invented results, without training."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.search.ladder import Ladder, Task
from orchestrator.search.ranking import Result

# A task -> its result (None if it fails) and how long it takes.
Trainer = Callable[[Task], tuple[Result | None, float]]


@dataclass
class Replay:
    """A Host with no ledger and no clock."""

    ladder: Ladder
    candidates: int
    on_proposal: Callable[[], object] = lambda: None
    work: float = 0.0  # slot time
    elapsed: float = 0.0
    tasks: list[Task] = field(default_factory=list)

    def propose(self) -> bool:
        if len(self.ladder.climbers) >= self.candidates:
            return False
        self.on_proposal()
        self.ladder.add()
        return True

    def promote(self, number: int, rung: int) -> None:
        self.ladder.promote(number, rung)

    def affords(self, number: int) -> bool:
        return True

    def run(self, train: Trainer, slots: int = 1) -> int | None:
        """The winner's number."""
        running: list[tuple[float, Task, Result | None]] = []
        while True:
            while len(running) < slots and (task := self._next_task()) is not None:
                result, seconds = train(task)
                heapq.heappush(running, (self.elapsed + seconds, task, result))
                self.work += seconds
                self.tasks.append(task)
            if len(running) < slots and not self.ladder.busy:
                return self.ladder.winner
            self.elapsed, task, result = heapq.heappop(running)
            if result is None:
                self.ladder.fail(task.number, "failed")
                self.ladder.release(task.number, task.fold)
            else:
                self.ladder.record(task.number, task.fold, result)

    def _next_task(self) -> Task | None:
        return self.ladder.next_task(self) or self.ladder.task_ahead()
