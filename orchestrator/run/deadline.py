"""Whether the command's deadline allows a step."""

import math
import time
from dataclasses import dataclass, field

from orchestrator.run.forecast import Forecast, combine

_CLOSING_SECONDS = 8  # to stop Ray and publish the winners
_CAUTION = 1.15  # on every forecast


@dataclass
class Deadline:
    """Shared by a command's sweeps, whose finishes and refits are reserved inside it."""

    at: float | None  # on the monotonic clock
    slots: int = 1
    forecasts: list[Forecast] = field(default_factory=list)

    @property
    def left(self) -> float:
        return math.inf if self.at is None else self.at - time.monotonic() - _CLOSING_SECONDS

    def needed(self, asking: Forecast | None = None, challenger: int | None = None) -> float:
        works = [each.needed(challenger if each is asking else None) for each in self._open()]
        return combine(works).wall(self.slots)

    def shortest(self) -> float:
        return combine([each.shortest() for each in self._open()]).wall(self.slots)

    def _open(self) -> list[Forecast]:
        return [each for each in self.forecasts if each.history.ended is None]

    def allows(self, asking: Forecast, challenger: int) -> bool:
        return self.at is None or _CAUTION * self.needed(asking, challenger) < self.left

    @property
    def pressing(self) -> bool:
        """Whether the work in hand no longer fits, so that all but the leaders must stop."""
        return self.at is not None and self.needed() > self.left
