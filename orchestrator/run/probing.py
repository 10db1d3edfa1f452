"""The probe: timing a few candidates before a search, for its forecast and its deadline."""

import math
from collections.abc import Callable

from orchestrator.run.preparing import Prepared
from orchestrator.run.retries import MAX_TRIES
from orchestrator.search.cost_model import CostModel
from orchestrator.search.portfolio import Portfolio
from orchestrator.search.sampler import Sampler
from orchestrator.state.search_state import SearchState
from orchestrator.study.schema import BACKBONE
from orchestrator.study.space import Params
from trainables.jobs import Failure, Job, Message, ProbeJob, ProbeResult, Result

_PROBED = 8  # candidates at most
_NOT_THE_MODELS = ("bad GPU", "lost", "out of memory")  # after which a probe is tried again


class Probe:
    """Where a running sweep's probe stands."""

    def __init__(self, costs: CostModel) -> None:
        self.costs = costs
        self.started = self.running = False
        self._failures = 0

    @property
    def over(self) -> bool:
        return self.started and not self.running

    def receive(self, job: Job, message: Message) -> None:
        """If the model failed, the first trial will fail too, and say why."""
        self.running &= not isinstance(message, Result)
        if isinstance(message, ProbeResult) and isinstance(job, ProbeJob):
            take_probe(self.costs, job, message)
        elif isinstance(message, Failure) and message.kind in _NOT_THE_MODELS:
            self._failures += message.kind != "bad GPU"
            self.started = self._failures >= MAX_TRIES


def make_probe(
    prepared: Prepared, accepts: Callable[[Params], bool], budget: int | None
) -> ProbeJob:
    """The first candidate, and random ones up to a third of the budget; or each backbone."""
    if prepared.study.is_portfolio:
        firsts = Portfolio(prepared.study.space, accepts).first_of_each()
        had = [each for each in firsts if each.get(BACKBONE) not in prepared.assets.missing]
        return ProbeJob(tuple(prepared.train_job(each, 0, 1) for each in had), thorough=True)
    search = prepared.study.search.model_copy(update={"sampler": "random"})
    sampler = Sampler(prepared.study.space, search, accepts)
    drawn = SearchState(prepared.about.rungs, 0)
    count = _PROBED if budget is None else min(math.ceil(budget / 3), _PROBED)
    while len(drawn.candidates) < count and (params := sampler.propose(drawn)) is not None:
        drawn.add(params)
    values = [candidate.params for candidate in drawn.candidates] or [{}]
    return ProbeJob(tuple(prepared.train_job(params, 0, 1) for params in values))


def take_probe(costs: CostModel, job: ProbeJob, result: ProbeResult) -> None:
    costs.first = result.trials[0]
    costs.probe = next(filter(None, result.trials)) if job.thorough else result
    searched = BACKBONE in costs.state.about.study.space.dimensions
    for trial, timing in zip(job.trials, result.trials, strict=True) if job.thorough else ():
        if timing is not None:
            costs.backbones[getattr(trial.model, "backbone", "") if searched else ""] = timing
