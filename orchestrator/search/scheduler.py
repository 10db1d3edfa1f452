"""The scheduler: given a search's state and its budget, what to do next."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from orchestrator.search.audit import audit_is_due, likely_slow_starter
from orchestrator.search.cost_model import TimeLimit
from orchestrator.search.ladder import Ladder, Promote, Train
from orchestrator.search.standings import Standings
from orchestrator.state.search_state import SearchState
from orchestrator.study.space import Params


class Propose(NamedTuple):
    """Add a candidate."""

    params: Params


class Wait(NamedTuple):
    """Nothing more can be decided until a running trial ends."""


class Finish(NamedTuple):
    """The search is over. It has no winner if every candidate failed."""

    winner: int | None


Decision = Train | Promote | Propose | Wait | Finish


class Proposer(Protocol):
    runs_out: bool  # whether it has no more proposals, ever, once it has had none

    def propose(self, state: SearchState) -> Params | None:
        """Values that no candidate has had, or None if it has none."""

    def shortfalls(self, state: SearchState) -> dict[int, float]:
        """How far each candidate's first score lies below what the others' predict for it."""


@dataclass(frozen=True)
class Budget:
    candidates: int | None  # None if only time limits them
    time: TimeLimit | None = None
    hurried: bool = False  # time has run short, so only the leader goes on
    folds: int | None = None  # when hurried: all that the leader has time for, if that is not all


class Scheduler:
    """It only reads the state. The caller carries out a decision, records it, and asks again."""

    def __init__(self, sampler: Proposer) -> None:
        self.sampler = sampler
        self.space_used_up = False
        self.limited_by_time = False  # whether more time would have changed any decision
        self._standings: Standings | None = None
        self._shortfalls: dict[int, float] | None = None  # for those standings

    def decide(self, state: SearchState, budget: Budget) -> Decision:
        ladder = self._ladder(state)
        active = state.unfinished & {state.leader} if budget.hurried else state.unfinished
        decision: Decision | None = ladder.due_trial(active, budget.folds)
        self.limited_by_time |= budget.hurried
        if decision is None:
            decide_next = self._hurry if budget.hurried else self._promote_or_propose
            decision = decide_next(ladder, budget)
        if decision is None:
            return Wait() if active else Finish(state.winner)
        return decision

    def work_ahead(self, state: SearchState, budget: Budget, leader_only: bool) -> Train | None:
        """For a slot that would stand idle: a fold that a promotion may soon call for.

        The search does not wait for it, unless its candidate is promoted that far.
        """
        if budget.hurried or not state.unfinished:
            return None
        return self._ladder(state).likely_trial(leader_only)

    def likely_winner(self, state: SearchState) -> int | None:
        """For a slot that would stand idle: the only finalist, so that its refit can start now.

        None unless one of its folds has barely begun. Otherwise all cores refit it sooner.
        """
        if state.winner is not None or len(state.unfinished) != 1:
            return None
        (number,) = state.unfinished
        progress = [epochs for (each, _), epochs in state.running.items() if each == number]
        early = min(progress, default=math.inf) < state.rungs[-1].epochs / 4
        return number if early and state.candidates[number].rung == state.top else None

    def wants(self, state: SearchState, budget: Budget, number: int) -> bool:
        """Whether this candidate's running trials are worth carrying on with."""
        if budget.hurried:
            return number == state.leader
        return number in state.unfinished or number in self._ladder(state).prospects()

    def _ladder(self, state: SearchState) -> Ladder:
        if self._standings is None or self._standings.outdated(state):
            self._standings, self._shortfalls = Standings(state), None
        return Ladder(self._standings)

    def _promote_or_propose(self, ladder: Ladder, budget: Budget) -> Promote | Propose | None:
        state = ladder.state
        for promotion in ladder.earned_promotions():
            if self._has_time(budget, promotion.number, promotion.rung):
                return promotion
        if (audit := self._audit(ladder, budget)) is not None:
            return audit
        if (proposal := self._propose(state, budget)) is not None:
            return proposal
        for promotion in ladder.final_promotions():
            if promotion.number == state.leader or self._has_time(
                budget, promotion.number, promotion.rung
            ):
                return promotion
        if state.unfinished:
            return None
        if state.winner is None and state.leader is not None:  # no finalist fitted in the time
            return Promote(state.leader, state.top)
        # Only at the very end, or a weak candidate with quick folds would become the leader.
        return ladder.free_promotion()

    def _audit(self, ladder: Ladder, budget: Budget) -> Promote | None:
        state = ladder.state
        closing = self.space_used_up or len(state.candidates) == budget.candidates
        if not audit_is_due(state, closing):
            return None
        if self._shortfalls is None:
            self._shortfalls = self.sampler.shortfalls(state)
        number = likely_slow_starter(state, self._shortfalls)
        if number is None or not self._has_time(budget, number, state.first_full):
            return None
        return Promote(number, state.first_full, audit=True)

    def _hurry(self, ladder: Ladder, budget: Budget) -> Promote | Propose | Finish | None:
        """The shortest way to a winner: the leader goes straight to the top rung."""
        state = ladder.state
        if state.leader is None:
            return self._propose(state, budget)
        leader = state.candidates[state.leader]
        if leader.rung < state.top:
            return Promote(leader.number, state.top)
        if budget.folds is not None and all(leader.trial(f).done for f in range(budget.folds)):
            return Finish(leader.number)
        return None

    def _propose(self, state: SearchState, budget: Budget) -> Propose | None:
        count = len(state.candidates)
        if self.space_used_up or (budget.candidates is not None and count >= budget.candidates):
            return None
        if state.leader is not None and not self._has_time(budget, count, 0):
            return None
        if (params := self.sampler.propose(state)) is None:
            self.space_used_up = self.sampler.runs_out
            return None
        return Propose(params)

    def _has_time(self, budget: Budget, challenger: int, rung: int) -> bool:
        allowed = budget.time is None or budget.time.allows(challenger, rung)
        self.limited_by_time |= not allowed
        return allowed
