"""The time that a command's sweeps have left between them."""

import math
import time
from dataclasses import dataclass, field

from orchestrator.search.cost_model import CostModel, TimeLimit, combine

_CLOSING_SECONDS = 8  # to stop Ray and publish the winners


@dataclass
class Deadline:
    at: float | None  # on the monotonic clock
    slots: int = 1
    sweeps: list[CostModel] = field(default_factory=list)
    hurried: bool = False  # only each sweep's leader goes on

    @property
    def left(self) -> float:
        return math.inf if self.at is None else self.at - time.monotonic() - _CLOSING_SECONDS

    def limit_for(self, sweep: CostModel) -> TimeLimit | None:
        """With time set aside for the other sweeps to end with a winner."""
        if self.at is None:
            return None
        others = combine([each.committed() for each in self._open() if each is not sweep])
        return TimeLimit(self.left, self.slots, sweep, others)

    def hurry_if_behind(self) -> None:
        if self.at is not None and self.needed() > self.left:
            self.hurried = True

    def needed(self) -> float:
        """The seconds in which every sweep can finish what it has begun."""
        if self.hurried:
            return self.shortest()
        return combine([each.committed() for each in self._open()]).wall_seconds(self.slots)

    def shortest(self) -> float:
        """The seconds in which every sweep can have a winner."""
        return combine([each.leader_alone() for each in self._open()]).wall_seconds(self.slots)

    def _open(self) -> list[CostModel]:
        return [each for each in self.sweeps if each.state.ended is None]
