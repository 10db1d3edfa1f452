"""Choosing the candidates that are timed before a search, for its forecast."""

import math
from collections.abc import Callable

from orchestrator.run.preparing import Prepared
from orchestrator.search.sampler import Sampler
from orchestrator.state.search_state import SearchState
from orchestrator.study.space import Params
from trainables.jobs import ProbeJob

_PROBED = 8  # candidates at most


def make_probe(
    prepared: Prepared, accepts: Callable[[Params], bool], budget: int | None
) -> ProbeJob:
    """The first candidate, and random ones up to a third of the budget."""
    search = prepared.study.search.model_copy(update={"sampler": "random"})
    sampler = Sampler(prepared.study.space, search, accepts)
    drawn = SearchState(prepared.about.rungs, 0)
    count = _PROBED if budget is None else min(math.ceil(budget / 3), _PROBED)
    while len(drawn.candidates) < count and (params := sampler.propose(drawn)) is not None:
        drawn.add(params)
    values = [candidate.params for candidate in drawn.candidates] or [{}]
    return ProbeJob(tuple(prepared.train_job(params, 0, 1) for params in values))
