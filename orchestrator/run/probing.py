"""Choosing the candidates that are timed before a search, for its forecast."""

from collections.abc import Callable

from orchestrator.run.preparing import Prepared
from orchestrator.search.sampler import Sampler
from orchestrator.study.space import Params
from trainables.jobs import ProbeJob

_PROBED = 8  # candidates at most


def make_probe(
    prepared: Prepared, accepts: Callable[[Params], bool], budget: int | None
) -> ProbeJob:
    """The first candidate, and random ones up to a third of the budget."""
    search = prepared.study.search.model_copy(update={"sampler": "random"})
    sampler = Sampler(prepared.study.space, search, accepts)
    drawn: list[Params] = []
    count = _PROBED if budget is None else min(-(-budget // 3), _PROBED)
    while len(drawn) < count and (params := sampler.propose(drawn, [])) is not None:
        drawn.append(params)
    return ProbeJob(tuple(prepared.trial(params, 0, 1) for params in drawn or [{}]))
