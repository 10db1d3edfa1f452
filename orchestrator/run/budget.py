"""How many candidates a sweep gets, and whether the command's deadline allows a step."""

import math
import time
from dataclasses import dataclass, field

from orchestrator.run.forecast import Forecast, combine
from orchestrator.run.preparing import Prepared
from orchestrator.study.schema import DEFAULT_CANDIDATES

_CLOSING_SECONDS = 8  # to stop Ray and publish the winners
_CAUTION = 1.15  # on every forecast


def candidate_budget(prepared: Prepared, seconds: float | None) -> int | None:
    """None if only time limits them."""
    study, stored = prepared.study, prepared.stored
    wanted: float | None = study.search.candidates
    if wanted is None and study.search.sampler != "grid" and seconds is None:
        wanted = stored.started.get("candidates") if stored else None
        wanted = wanted or (len(stored.params) if stored and stored.won else DEFAULT_CANDIDATES)
    wanted = min(wanted or math.inf, study.space.size)
    return None if wanted == math.inf else int(wanted)


def is_spent(prepared: Prepared, seconds: float | None) -> bool:
    """Whether the sweep has ended and this command gives it no more than it had."""
    stored = prepared.stored
    if stored is None or stored.ended is None or stored.ended["state"] != "finished":
        return False
    had, wanted = stored.started, candidate_budget(prepared, seconds)
    more_candidates = wanted != had["candidates"] and (wanted or math.inf) > len(stored.params)
    more_time = (seconds or math.inf) > (had["seconds"] or math.inf)
    limited_by_time = stored.ended["out_of_time"] and (seconds or prepared.study.search.candidates)
    return not (more_candidates or (more_time and limited_by_time))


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
