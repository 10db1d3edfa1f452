"""Version 0.2.0's search on one split, which today's is measured against. It must not change."""

from collections.abc import Iterator

import optuna

from orchestrator.search.ladder import Promote, Train
from orchestrator.search.scheduler import Budget, Decision, Finish, Propose, Proposer, Wait
from orchestrator.state.search_state import SearchState


def epoch_rungs(epochs: int) -> list[int]:
    """A ninth of the epochs, a third, and all."""
    first, lengths = max(round(epochs / 9), 1), [epochs]
    while (shorter := round(lengths[-1] / 3)) >= 1.5 * first:
        lengths.append(shorter)
    return sorted({first, *lengths})


class ReleasedScheduler:
    def __init__(self, sampler: Proposer) -> None:
        self.sampler = sampler

    def decide(self, state: SearchState, budget: Budget) -> Decision:
        for number in sorted(state.unfinished, key=lambda n: (-state.candidates[n].rung, n)):
            if (number, 0) not in state.running:
                return Train(number, 0, state.rungs[state.candidates[number].rung].epochs)
        if promotion := next(_earned_promotions(state), None):
            return promotion
        if len(state.candidates) < budget.candidates:
            return Propose(self.sampler.propose(state))
        if promotion := next(_final_promotions(state), None):
            return promotion
        return Wait() if state.unfinished else Finish(state.winner)

    def work_ahead(self, state: SearchState, budget: Budget, leader_only: bool) -> None:
        """One split has no other folds."""


def _earned_promotions(state: SearchState) -> Iterator[Promote]:
    for rung in reversed(range(state.top)):
        third = len(state.ranked[rung]) // 3
        if sum(each.rung > rung for each in state.candidates) < third:
            yield from _waiting(state, rung, third)


def _final_promotions(state: SearchState) -> Iterator[Promote]:
    lowest = min((state.candidates[n].rung for n in state.unfinished), default=state.top)
    for rung, ranked in enumerate(state.ranked[: state.top]):
        if ranked and not (lowest <= rung and len(ranked) < 3):
            yield from _waiting(state, rung, 2)
            if state.status(0) == "pruned" and state.candidates[0].rung == rung:
                yield Promote(0, rung + 1)


def _waiting(state: SearchState, rung: int, among: int) -> Iterator[Promote]:
    best = (state.candidates[each.number] for each in state.ranked[rung][:among])
    return (Promote(each.number, rung + 1) for each in best if each.rung == rung)


class TableTpe(optuna.samplers.TPESampler):
    """Moves its draws to a table's rows before it scores them, so that it picks a row knowingly."""

    def __init__(self, seed: int, to_rows) -> None:
        super().__init__(seed=seed, n_startup_trials=0, multivariate=True, group=True)
        self.to_rows = to_rows

    def _compute_acquisition_func(self, samples, mpe_below, mpe_above):
        samples.update(self.to_rows(samples))
        return super()._compute_acquisition_func(samples, mpe_below, mpe_above)


def tpe_study(state: SearchState, tpe: TableTpe, make_trial) -> optuna.Study | None:
    """TPE, once eight candidates have a score. It sees their places in order of (rung, score)."""
    if len(state.ranked[0]) < 8:
        return None
    study = optuna.create_study(sampler=tpe)
    ranked = sorted(state.candidates, key=lambda candidate: candidate.rank)
    shown = {each.number for each in (*ranked[:40], *state.candidates[-120:])}
    places = ((each, place) for place, each in enumerate(ranked) if each.number in shown)
    study.add_trials(make_trial(each.params, place) for each, place in places)
    return study
