"""Running the scheduler on recorded or invented scores, without training."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.search.ladder import Promote, Train
from orchestrator.search.scheduler import Budget, Decision, Finish, Propose, Scheduler, Wait
from orchestrator.state.search_state import FoldScore, SearchState
from orchestrator.study.space import Params

# A trial -> its score (None if it fails) and the seconds that it takes.
Trainer = Callable[[Train], tuple[FoldScore | None, float]]


class BlankSampler:
    """For simulations in which a candidate's number alone settles its scores."""

    runs_out = False

    def propose(self, state: SearchState) -> Params:
        return {}

    def shortfalls(self, state: SearchState) -> dict[int, float]:
        return {}


@dataclass
class Simulator:
    """Stands in for the controller, the ledger and the slots. `state.seconds` is its clock."""

    state: SearchState
    budget: Budget
    scheduler: Scheduler = field(default_factory=lambda: Scheduler(BlankSampler()))
    slot_seconds: float = 0.0
    started: list[Train] = field(default_factory=list)

    def run(self, train: Trainer, slots: int = 1) -> int | None:
        """The winner's number."""
        state = self.state
        running: list[tuple[float, Train, FoldScore | None]] = []  # a heap, by the time of ending
        while True:
            match self._decide() if len(running) < slots else Wait():
                case Propose(params):
                    state.add(params)
                case Promote(number, rung, audit):
                    state.promote(number, rung, audit)
                case Train(number, fold) as trial:
                    state.running[number, fold] = 0
                    score, seconds = train(trial)
                    heapq.heappush(running, (state.seconds + seconds, trial, score))
                    self.slot_seconds += seconds
                    self.started.append(trial)
                case Wait():
                    state.seconds, trial, score = heapq.heappop(running)
                    self._record(trial, score)
                case Finish(winner):
                    return winner

    def _decide(self) -> Decision:
        decision = self.scheduler.decide(self.state, self.budget)
        if isinstance(decision, Wait):
            return self.scheduler.work_ahead(self.state, self.budget, leader_only=False) or decision
        return decision

    def _record(self, trial: Train, score: FoldScore | None) -> None:
        del self.state.running[trial.number, trial.fold]
        if score is None:
            self.state.fail(trial.number, "failed")
        else:
            self.state.record_score(trial.number, trial.fold, score)
