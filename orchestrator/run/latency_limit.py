"""Deciding whether a candidate meets `search.max_latency`, with as little timing as possible.

The driver hands out no jobs while it builds and times a model.
"""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from orchestrator.run.deadline import Deadline
from orchestrator.run.preparing import Prepared
from orchestrator.study.space import Params
from orchestrator.wording import latency_text, plural
from trainables import cache
from trainables.devices.host import usable_memory
from trainables.inference.latency import model_latency_ms
from trainables.inference.untrained import operations, untrained_classifier
from trainables.models.classifier import Classifier

# After this many models in a row were too slow, the time that they took counts. Past the first
# number of seconds only small models are tried, and past the second no new ones.
_LEAST_TRIES, _SELECTIVE_SECONDS, _MOST_SECONDS = 8, 2.0, 10.0
_SAME_DRAWS = 5  # of a continuous range, with equal operations, show that it does not shape them
_WEIGHTS_PER_MS = 25e6  # 100 GB/s of float32, which is about the most that one thread can read


class _Timed(NamedTuple):
    latency_ms: float
    parameters: int


class LatencyLimit:
    def __init__(
        self,
        prepared: Prepared,
        limit: float,
        parameters: Callable[[Params], int],
        deadline: Deadline,
        note: Callable[[str], None],
    ) -> None:
        self.prepared, self.limit, self.parameters = prepared, limit, parameters
        self.deadline, self.note = deadline, note
        self.verdicts: dict[str, bool] = {}  # by `_architecture`
        self.timed: dict[Hashable, _Timed] = {}  # by architecture and operations
        self.draws: dict[str, list[Hashable]] = defaultdict(list)  # each architecture's operations
        self.misses: list[float] = []  # the seconds spent on each model since one was accepted
        self.was_met = self.gave_up = self.noted = False
        # A user's model may get its shape from a continuous range, such as a width multiplier.
        self.built_in = prepared.study.candidate({})[0].built_in
        self.continuous = {
            key.removeprefix("model.")
            for key, dimension in prepared.study.space.dimensions.items()
            if key.startswith("model.") and dimension.count == math.inf
        }

    def allows(self, params: Params) -> bool:
        architecture, started = self._architecture(params), time.monotonic()
        if (verdict := self.verdicts.get(architecture)) is None:
            if self._has_spent(_MOST_SECONDS):
                self.gave_up = True
                return False
            verdict = self._worth_timing(params) and self._meets_limit(params, architecture)
            self.misses.append(time.monotonic() - started)
        if verdict:
            self.was_met, self.gave_up, self.misses = True, False, []
        return verdict

    def refusal(self) -> str:
        """Why no candidate was allowed."""
        start = f"search.max_latency ({self.limit:g} ms) ruled out every candidate"
        if not self.timed:
            return f"{start}: the models are too large for this machine to time"
        fastest, count = min(self.timed.values()).latency_ms, plural(len(self.timed), "model")
        return (
            f"{start}{' that there was time to try' if self.gave_up else ''}: the fastest of "
            f"{count} took {latency_text(fastest)} for one image on one CPU thread. Raise the "
            "limit, or search smaller models or images."
        )

    def _architecture(self, params: Params) -> str:
        """The candidate's values that bear on latency, except for those of continuous ranges."""
        options, recipe = self.prepared.study.candidate(params)
        values = options.model_dump(mode="json", exclude=self.continuous)
        if self.built_in:  # their fractions are rates and penalties
            values = {key: value for key, value in values.items() if not isinstance(value, float)}
        return json.dumps([values, recipe.views])

    def _has_spent(self, seconds: float) -> bool:
        """Whether the present run of slow models has held up the driver for so long."""
        spent = sum(self.misses)
        if self.was_met and spent > self.deadline.left / 10:
            return bool(self.misses)
        return len(self.misses) >= _LEAST_TRIES and spent > seconds

    def _worth_timing(self, params: Params) -> bool:
        """Judged by the number of parameters, since just building a large model takes seconds."""
        parameters = self.parameters(params)
        if 4 * parameters > usable_memory() / 4:
            return False
        too_slow = [each for each in self.timed.values() if each.latency_ms > self.limit]
        if not too_slow:
            return True
        if self._has_spent(_SELECTIVE_SECONDS):
            return parameters <= min(too_slow).parameters
        return parameters <= max(min(too_slow).parameters, self.limit * _WEIGHTS_PER_MS)

    def _meets_limit(self, params: Params, architecture: str) -> bool:
        try:
            key = self._time(params, architecture)
        except (Exception, SystemExit) as error:  # its trial will fail too, and record why
            if not self.noted:
                self.noted = True
                self.note(
                    f"{self.prepared.about.name}: search.max_latency lets through models that "
                    f"fail on this machine's CPU, and one did: {error!r:.200}"
                )
            return True
        verdict = self.timed[key].latency_ms <= self.limit
        (draws := self.draws[architecture]).append(key)
        always_slow = not verdict and len(draws) >= _SAME_DRAWS and len(set(draws)) == 1
        if always_slow or not self._needs_trace:
            self.verdicts[architecture] = verdict
        return verdict

    @property
    def _needs_trace(self) -> bool:
        """Whether candidates with equal `_architecture` may still do different work."""
        return bool(self.continuous) and not self.built_in

    def _time(self, params: Params, architecture: str) -> Hashable:
        """Time the model unless its like has been timed, and return its key in `timed`."""
        model, image = model_to_time(self.prepared, params)
        key = architecture, operations(model, image) if self._needs_trace else None
        if key not in self.timed:
            latency = model_latency_ms(model, image, self.limit)
            self.timed[key] = _Timed(latency, self.parameters(params))
        return key


def model_to_time(prepared: Prepared, params: Params) -> tuple[Classifier, np.ndarray]:
    """An untrained model that is as slow as the candidate's final one, and an image for it."""
    dataset, split = prepared.dataset, prepared.split
    options, recipe = prepared.study.candidate(params)
    assets = {role: cache.path(entry) for role, entry in prepared.assets.of(options).items()}
    rows = split.development if prepared.study.data.folds > 1 else split.train(0)
    model = untrained_classifier(options, dataset, assets, recipe.views, len(rows))
    return model, dataset.images[rows[:1]]
