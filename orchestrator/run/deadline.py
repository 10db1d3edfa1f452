"""The time that a command's sweeps have left between them, and what fits into it."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.search.cost_model import CostModel, TimeLimit, Work, combine
from orchestrator.state.search_state import RUSH, Ending
from trainables.jobs import Rush

_CLOSING_SECONDS = 4  # on idle cores, to stop Ray and publish the last winner
# Plans aim at the limit. Work under way is given up only if it would end this much later.
_GRACE_SECONDS, _GRACE_SHARE = 5, 0.025
_CALM = 1.3  # a hurried search goes on again once it has so many times the time that it needs
_MOST_SLOWDOWN = 5
_SCORING_SHARE = 0.25  # of a rush, for validating and testing
_LEAST_SCORED = 500  # images


@dataclass
class Deadline:
    at: float | None  # on the monotonic clock
    seconds: float = 0  # the whole of --time
    reserve: float = 0  # seconds after `at` that are kept for an ensemble, which can be left out
    seeds: int = 1  # that each winner is to be trained with
    slots: int = 1
    sweeps: list[CostModel] = field(default_factory=list)
    hurried: bool = False  # only each sweep's leader goes on
    loads: deque[float] = field(default_factory=lambda: deque(maxlen=12))
    publishing_cores: Callable[[], float] = lambda: 0  # what the run itself uses beside its slots

    @property
    def slowdown(self) -> float:
        """How many times as long work has lately taken, because the cores are shared.

        It is the lower quartile, as a burst is soon over.
        """
        return min(sorted(self.loads or [1.0])[len(self.loads) // 4], _MOST_SLOWDOWN)

    @property
    def left(self) -> float:
        if self.at is None:
            return math.inf
        return self.at - time.monotonic() - _CLOSING_SECONDS * self.slowdown

    @property
    def grace(self) -> float:
        return max(_GRACE_SECONDS, _GRACE_SHARE * self.seconds) + self.reserve

    def take_load(self, slowdown: float) -> None:
        """Publishing is left out of it: that is busiest at the start, just when plans are made."""
        share = 1 / slowdown + self.publishing_cores() / max(self.slots, 1)
        self.loads.append(max(1 / share, 1))
        for sweep in self.sweeps:
            sweep.slowdown = self.slowdown

    def limit_for(self, sweep: CostModel) -> TimeLimit | None:
        """With time set aside for the other sweeps to end with a winner, and for repeats."""
        if self.at is None:
            return None
        others = combine([each.committed() for each in self._open() if each is not sweep])
        repeats = combine([each.repeat_work(self.seeds) for each in self._open()])
        return TimeLimit(self.left - repeats.wall_seconds(self.slots), self.slots, sweep, others)

    @property
    def behind(self) -> bool:
        """Whether the sweeps cannot finish all that they have begun."""
        return self._committed() > self.left + self.grace

    def review(self) -> None:
        self.hurried = _CALM * self._committed() > self.left if self.hurried else self.behind

    def shortest(self) -> float:
        """The seconds in which every sweep can have a winner with its full ending."""
        return combine([each.leader_alone() for each in self._open()]).wall_seconds(self.slots)

    def ending_for(self, sweep: CostModel, present: Ending) -> Ending:
        """The best that fits into its share of the time. Up to `present`, they have grace."""
        full = sweep.state.full_ending
        if not self.hurried:
            return full
        endings = [
            Ending(folds, refit)
            for refit in dict.fromkeys([full.refit, False])
            for folds in range(full.folds, 0, -1)
        ]
        if sweep.state.about.study.has_epochs:
            endings.append(RUSH)
        else:  # the refit is quick, and no fold's head is kept
            endings = [each for each in endings if each.refit == full.refit]
        seconds = {each: self._seconds(sweep, sweep.leader_alone(each)) for each in endings}
        for ending in endings:
            grace = self.grace if ending.quality <= present.quality else 0
            if seconds[ending] <= self.left + grace:
                return ending
        quickest = min(seconds.values())
        return next(each for each in endings if seconds[each] <= quickest + self.grace / 2)

    def plan_rush(self, sweep: CostModel) -> Rush:
        """With time set aside to score the model, on fewer images if need be."""
        state, images = sweep.state, sweep.state.about.images
        rushing = sum(
            each.state.about.study.has_epochs and not each.trained for each in self._open()
        )
        seconds = (self.left + self.grace / 2) / max(math.ceil(rushing / self.slots), 1)
        params = state.candidates[state.leader or 0].params
        validation = state.about.data.validation_images
        scoring = (validation + images.test) * sweep.timings(params).predicting_seconds
        most = max(min(validation, images.test or validation) // _LEAST_SCORED, 1)
        stride = min(math.ceil(scoring / max(_SCORING_SHARE * seconds, 1e-3)) or 1, most)
        tested = images.test // stride + min(images.train, sweep.train_sample)
        seconds -= sweep.extracting_seconds(params) / stride / self.slots + sweep.evidence_seconds
        return Rush(seconds, validation // stride + sweep.tests * tested, stride)

    def _seconds(self, sweep: CostModel, work: Work) -> float:
        """Beside the other sweeps, each of which takes what it needs of an equal share."""
        others = [each.leader_alone() for each in self._open() if each is not sweep]
        share = max(self.left, 0) * self.slots / (len(others) + 1)
        taken = sum(min(each.parallel + each.serial, share) for each in others)
        shared = (work.parallel + work.serial + taken) / self.slots
        return max(work.wall_seconds(self.slots), shared)

    def _committed(self) -> float:
        return combine([each.committed() for each in self._open()]).wall_seconds(self.slots)

    def _open(self) -> list[CostModel]:
        return [each for each in self.sweeps if each.state.ended is None]
