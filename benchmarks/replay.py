"""Search policies replayed on recorded learning curves, so no training is needed.

    python -m benchmarks.replay benchmarks/curves/*.jsonl [MORE.jsonl ...]

A line of a table is a candidate: `params`, `epoch_seconds`, and either `val[fold][epoch]` with
`test[fold]`, or for one split `error[epoch]`. Proposals are random. Cost is in units of an average
candidate trained in full on all folds, and includes the finish but not the refit.
"""

import argparse
import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import rankdata, sem

from orchestrator.search.ladder import REDUCTION, Ladder, Train, make_rungs
from orchestrator.search.sampler import Sampler
from orchestrator.search.scheduler import Budget, Scheduler
from orchestrator.search.simulator import BlankSampler, Simulator
from orchestrator.state.search_state import FoldScore, Rung, SearchState
from orchestrator.study.schema import Search
from orchestrator.study.space import Range, Space

SIZES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 80, 110, 140)
VALIDATION_IMAGES = {5: 600, 1: 10_000}  # in the tables with five folds, and with one


@dataclass(frozen=True)
class Table:
    curves: np.ndarray  # (candidates, folds, epochs) of validation accuracy
    quality: np.ndarray
    seconds: np.ndarray  # per epoch and fold
    places: np.ndarray  # (candidates, parameters): each value's rank in its column, from 0 to 1

    @classmethod
    def read(cls, file: Path) -> "Table":
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        curves = np.array([row.get("val") or [1 - np.array(row["error"])] for row in rows])
        quality = [np.mean(row.get("test", c[:, -1])) for row, c in zip(rows, curves, strict=True)]
        seconds = np.array([row["epoch_seconds"] for row in rows])
        places = rankdata([list(row["params"].values()) for row in rows], axis=0) / len(rows)
        return cls(curves, np.array(quality), seconds, places)

    @property
    def unit(self) -> float:
        return self.seconds.mean() * self.curves[0].size

    def with_late_bloomer(self) -> "Table":
        """The best candidate, slowed to stand at 58% of its final score 40% of the way in.

        SceneScope's ImprovedNet does that: 28.6% at epoch 20 of 50, and 49.0% at the end.
        """
        curves, best, epochs = self.curves.copy(), self.quality.argmax(), self.curves.shape[2]
        shape = np.interp(np.arange(1, epochs + 1) / epochs, [0, 0.4, 1], [0.2, 0.58, 1])
        curves[best] = curves[best, :, -1:] * shape
        return replace(self, curves=curves)


@dataclass
class NearestRows:
    """The product's sampler, with each proposal moved to the nearest row that is still unused."""

    table: Table
    search: Search
    order: np.ndarray  # filled in with the rows that it picks

    def propose(self, state: SearchState) -> dict:
        places, count = self.table.places, len(state.candidates)
        keys = list(map(str, range(places.shape[1])))
        space = Space(dict.fromkeys(keys, Range(low=0.0, high=1.0, default=0.5)), {})
        sampler = Sampler(space, self.search, lambda params: params != space.defaults())
        distances = np.square(places - list(sampler.propose(state).values())).sum(1)
        distances[self.order[:count]] = np.inf
        self.order[count] = distances.argmin()
        return dict(zip(keys, places[self.order[count]].tolist(), strict=True))


def ladder(
    table: Table, order: np.ndarray, search: Search | None = None, rungs=make_rungs
) -> tuple[int, float]:
    """The product's own. With `search`, its sampler picks the rows in place of `order`."""
    _, folds, epochs = table.curves.shape
    state, order = SearchState(rungs(epochs, folds), VALIDATION_IMAGES[folds]), order.copy()

    def train(trial: Train) -> tuple[FoldScore, float]:
        row, before = order[trial.number], state.candidates[trial.number].trial(trial.fold).latest
        score = table.curves[row, trial.fold, trial.epochs - 1]
        added = trial.epochs - (before.epochs if before else 0)
        return FoldScore(trial.epochs, score, 0, trial.epochs == epochs), added * table.seconds[row]

    sampler = NearestRows(table, search, order) if search else BlankSampler()
    simulator = Simulator(state, Budget(len(order)), Scheduler(sampler))
    winner = simulator.run(train)
    return order[winner], simulator.slot_seconds


def all_folds(table: Table, order: np.ndarray) -> tuple[int, float]:
    pick = order[table.curves[order, :, -1].mean(1).argmax()]
    return pick, table.seconds[order].sum() * table.curves[0].size


def stopping_asha(table: Table, order: np.ndarray, folds: int) -> tuple[int, float]:
    """Tune's ASHAScheduler at our epoch rungs, on so many folds in lockstep.

    The winner's other folds are then trained too.
    """
    _, all_of_them, epochs = table.curves.shape
    stops = {rung.epochs: [] for rung in make_rungs(epochs, 1)[:-1]}
    finished, cost = {}, 0.0
    for row in order:
        curve = table.curves[row, :folds].mean(0)
        for stop, seen in stops.items():
            cutoff = np.quantile(seen, 1 - 1 / REDUCTION) if seen else -np.inf
            seen.append(curve[stop - 1])
            if curve[stop - 1] < cutoff:
                break
        else:
            stop, finished[row] = epochs, curve[-1]
        cost += stop * folds * table.seconds[row]
    pick = max(finished, key=finished.get)
    return pick, cost + (all_of_them - folds) * epochs * table.seconds[pick]


POLICIES = {
    "ladder": ladder,
    "all folds": all_folds,
    "lockstep ASHA": lambda table, order: stopping_asha(table, order, table.curves.shape[1]),
    "one-fold ASHA": lambda table, order: stopping_asha(table, order, 1),
}


def rung_per_fold(epochs: int, folds: int) -> list[Rung]:
    return make_rungs(epochs, 1) + [Rung(epochs, count) for count in range(2, folds + 1)]


# What the ladder's constants were weighed against.
ALTERNATIVES = {
    "no cap": mock.patch.object(Ladder, "_promoted_from", lambda *_: 0)(ladder),
    "rung per fold": partial(ladder, rungs=rung_per_fold),
    "margin of 0.5": mock.patch("orchestrator.search.ladder.BEHIND", 0.5)(ladder),
}


def orders(table: Table, seeds: int) -> list[np.ndarray]:
    return [np.random.default_rng(seed).permutation(len(table.quality)) for seed in range(seeds)]


def costs_to(table: Table, policy, regrets: tuple[float, ...], seeds: int) -> list[float]:
    """The mean cost at which the mean regret first falls to each of `regrets`; NaN if never."""
    curve = []
    for size in (size for size in SIZES if size <= len(table.quality)):
        picks, costs = zip(*(policy(table, o[:size]) for o in orders(table, seeds)), strict=True)
        regret = table.quality.max() - table.quality[list(picks)].mean()
        curve.append((regret, np.mean(costs) / table.unit))
        if regret <= min(regrets):
            break
    regret, cost = np.array(curve[::-1]).T
    return list(np.interp(regrets, np.minimum.accumulate(regret[::-1])[::-1], cost, left=np.nan))


def losses(table: Table, policy, seeds: int, size: int = 40) -> tuple[float, float]:
    """How often the true best is among the candidates but not picked, and the points lost."""
    best, picks = table.quality.argmax(), []
    for seed, order in enumerate(orders(table, seeds)):
        picks.append(
            policy(table, np.insert(order[order != best][: size - 1], seed % size, best))[0]
        )
    return np.mean(np.array(picks) != best), 100 * (
        table.quality[best] - table.quality[picks].mean()
    )


def sampler_regret(table: Table, sampler: str, seeds: int, size: int = 25) -> str:
    searches = [Search(sampler=sampler, seed=seed) for seed in range(seeds)]
    picks = [ladder(table, np.zeros(size, int), search)[0] for search in searches]
    regrets = 100 * (table.quality.max() - table.quality[picks])
    return f"{sampler} {regrets.mean():.2f} ± {sem(regrets):.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=600)
    arguments = parser.parse_args()
    for file in arguments.tables:
        table = Table.read(file)
        print(f"{file.name}: {table.curves.shape} candidates, folds, epochs")
        for name, policy in (POLICIES | ALTERNATIVES).items():
            one, half = costs_to(table, policy, (0.01, 0.005), arguments.seeds)
            lost = [
                losses(each, policy, arguments.seeds) for each in (table, table.with_late_bloomer())
            ]
            print(
                f"  {name:14} cost to 1 point {one:5.2f}, to 0.5 {half:5.2f}; of 40, misses best "
                f"{lost[0][0]:.0%} ({lost[0][1]:.2f} points), a late bloomer {lost[1][0]:.0%}"
            )
        regrets = [sampler_regret(table, name, arguments.seeds // 4) for name in ("tpe", "random")]
        print(f"  points below the best after 25 candidates: {', '.join(regrets)}", flush=True)
