"""Whether a failed job is tried again, and how, before its candidate gets the blame."""

from collections import Counter
from typing import Literal

from orchestrator.execution.contract import Assignment, Slot
from trainables.jobs import Failure

MAX_TRIES = 3  # of a probe, and of each job that finalizes a winner
MAX_LOSSES = 5  # of one trial's worker, with no epoch gained in between
_LOSSES_BEFORE_MORE_ROOM = 3

Remedy = Literal["retry", "retry on a new worker"]


class Retries:
    def __init__(self) -> None:
        self.losses: Counter[tuple[int | None, int]] = Counter()  # by (candidate, fold)
        self.most_neighbours: dict[int | None, int] = {}  # for candidates that need more memory

    def remedy(self, assignment: Assignment, slot: Slot, failure: Failure) -> Remedy | None:
        """None if the failure is the candidate's own."""
        trial = assignment.candidate, assignment.fold
        match failure.kind:
            case "bad GPU":  # which is retired, so another gets the job
                return "retry"
            case "lost":
                self.losses[trial] += 1
                # A worker that dies again and again has often been killed for its memory.
                if self.losses[trial] >= _LOSSES_BEFORE_MORE_ROOM:
                    self._give_more_room(assignment)
                return "retry" if self.losses[trial] < MAX_LOSSES else None
            case "out of memory" | "too large" if assignment.neighbours > 1:
                self._give_more_room(assignment)
                return "retry"
            case "out of memory" if not slot.new:  # earlier jobs may have leaked the memory
                return "retry on a new worker"
        return None

    def progressed(self, assignment: Assignment) -> None:
        del self.losses[assignment.candidate, assignment.fold]

    def _give_more_room(self, assignment: Assignment) -> None:
        self.most_neighbours[assignment.candidate] = max(assignment.neighbours // 2, 1)
