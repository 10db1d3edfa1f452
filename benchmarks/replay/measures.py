"""What is measured on a table. A policy is a class of `searches` or `rivals`."""

from typing import NamedTuple

import numpy as np

from benchmarks.replay.tables import Table
from orchestrator.report.stats.early_stopping import chance_of_a_miss, check_rungs

BUDGETS = (5, 10, 20)  # in full trainings
_SIZES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 33, 41, 50, 62, 76, 92, 110, 135, 165, 200, 250, 320)
_NEVER = 3  # a policy that does not reach a regret is charged at least this many budgets


class Curve(NamedTuple):
    """Means over seeds, for ever more candidates."""

    costs: np.ndarray
    regrets: np.ndarray

    def regret_at(self, cost: float) -> float:
        return float(np.interp(cost, self.costs, self.regrets))

    def cost_to(self, regret: float) -> float:
        """Where it is first reached, or NaN."""
        if not (reached := self.regrets <= regret + 1e-12).any():
            return np.nan
        segment = slice(max(reached.argmax() - 1, 0), reached.argmax() + 1)
        return float(np.interp(-regret, -self.regrets[segment], self.costs[segment]))


def sizes(table: Table) -> list[int]:
    return sorted({min(size, len(table)) for size in _SIZES})


def curve(table: Table, policy, seeds: int, slots: int, cost: float, regret: float = -1) -> Curve:
    """Up to that cost, or down to that regret."""
    searches, points = [policy(table, seed, slots) for seed in range(seeds)], []
    for size in sizes(table):
        rows, costs = zip(*(search.run(size) for search in searches), strict=True)
        points.append((np.mean(costs), np.mean([table.regret(row) for row in rows])))
        if points[-1][0] >= cost or points[-1][1] <= regret:
            break
    costs, regrets = np.array(points).T
    return Curve(np.maximum.accumulate(costs), regrets)


def speedups(table: Table, policy, reference: Curve, seeds: int, slots: int) -> list[float]:
    """How many times less compute it needs for the reference's regret at each of the budgets."""
    targets = [reference.regret_at(budget) for budget in BUDGETS]
    own = curve(table, policy, seeds, slots, _NEVER * BUDGETS[-1], min(targets))
    needed = np.array([own.cost_to(target) for target in targets])
    charged = np.where(
        np.isnan(needed), np.maximum(_NEVER * np.array(BUDGETS), own.costs[-1]), needed
    )
    return ([reference.cost_to(target) for target in targets] / charged).tolist()


def finds_slow_best(table: Table, policy, seeds: int, slots: int) -> float:
    """The share of searches within the largest budget that pick a best row which starts slowly.

    It is planted among the first 40 candidates, though never as the defaults.
    """
    table, best, found = table.with_slow_best(), table.quality.argmax(), 0
    for seed in range(seeds):
        search, pick = policy(table, seed, slots), None
        search.planted[int(np.random.default_rng(seed).integers(1, 40))] = best
        for size in range(20, len(table) + 1, 5):
            row, cost = search.run(size)
            if cost > BUDGETS[-1]:
                break
            pick = row
        found += pick == best
    return found / seeds


def estimated_and_true_cost(table: Table, policy, seeds: int, slots: int) -> dict[str, float]:
    """What the report says that early stopping cost a search of 40 candidates, and what it did."""
    results = []
    for seed in range(seeds):
        search = policy(table, seed, slots)
        pick, finals = search.run(40).row, table.curves[:, 0, -1]
        scores = [[each.score for each in c.rung_scores] for c in search.state.candidates]
        if checks := check_rungs(scores, search.state.first_full):
            lost, said = finals[search.rows].max() - finals[pick], sum(c.cost for c in checks)
            results.append((chance_of_a_miss(checks), lost > 0, 100 * said, 100 * lost))
    names = ("chance said", "share missed", "points said", "points lost")
    return dict(zip(names, np.mean(results, 0).tolist(), strict=True))
