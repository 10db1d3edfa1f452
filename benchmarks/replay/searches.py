"""Today's search and version 0.2.0's, with a table's rows as their candidates."""

from collections.abc import Iterator
from copy import copy
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.replay import released
from benchmarks.replay.tables import Table
from orchestrator.search.gp_sampler import GaussianProcessSampler
from orchestrator.search.ladder import Train, make_rungs
from orchestrator.search.sampler import Sampler
from orchestrator.search.scheduler import Budget, Scheduler
from orchestrator.search.simulator import Simulator
from orchestrator.search.unit_cube import Columns, indexed
from orchestrator.state.search_state import FoldScore, Rung, SearchState
from orchestrator.study.schema import Search
from orchestrator.study.space import Params
from trainables.jobs import Epoch

_SHALLOW = SimpleNamespace(copy=copy, deepcopy=copy)


class Outcome(NamedTuple):
    row: int  # that was picked
    cost: float  # in full trainings of an average row, over all slots


class Replay(Sampler):
    """One seed of today's search, whose sampler chooses among the rows that are still unused.

    A search with more candidates starts as one with fewer does, so proposals are kept between runs.
    """

    sampler = "gp"

    def __init__(self, table: Table, seed: int, slots: int) -> None:
        super().__init__(table.space, Search(sampler=self.sampler, seed=seed), lambda params: True)
        self.table, self.slots = table, slots
        self.shuffled = np.random.default_rng(seed).permutation(len(table))
        self.rows: list[int] = []  # by candidate number
        self.planted: dict[int, int] = {}  # rows that must come at a given number

    def run(self, candidates: int) -> Outcome:
        _, folds, epochs = self.table.curves.shape
        self.state = SearchState(self._rungs(epochs, folds), self.table.validation_images)
        simulator = Simulator(self.state, Budget(candidates), self._scheduler())
        winner = simulator.run(self._train, self.slots)
        return Outcome(self.rows[winner], simulator.slot_seconds / self.table.training_seconds)

    def propose(self, state: SearchState) -> Params:
        number = len(state.candidates)
        if number == len(self.rows):
            self.rows.append(self.planted[number] if number in self.planted else self._pick(state))
        return self.table.params(self.rows[number])

    def _pick(self, state: SearchState) -> int:
        taken = np.isin(self.shuffled, [*self.rows, *self.planted.values()])
        self.unused = self.shuffled[~taken]
        # Optuna copies each trial deeply as it is added, which would double a replay's time.
        with mock.patch("optuna.storages._in_memory.copy", _SHALLOW):
            params = next(self._guided_draws(state), None)
        if params is None:
            return self.unused[0]
        point = [*indexed(self.space, params).values()]
        return self.table.nearest(np.array([point]), self.unused)[0]

    def _guided(self, seed: int) -> GaussianProcessSampler:
        sampler = super()._guided(seed)
        sampler._pool = lambda best: self._columns(self.unused)
        return sampler

    def _columns(self, rows: np.ndarray) -> Columns:
        return dict(zip(self.space.dimensions, self.table.points[rows].T, strict=True))

    def _rungs(self, epochs: int, folds: int) -> list[Rung]:
        return make_rungs(epochs, folds, pretrained=self.table.pretrained)

    def _scheduler(self) -> Scheduler:
        return Scheduler(self)

    def _train(self, trial: Train) -> tuple[FoldScore, float]:
        (number, fold, epochs), table = trial, self.table
        row, latest = self.rows[number], self.state.candidates[number].trial(fold).latest
        trained, loss = latest.epochs if latest else 0, 0.0
        for epoch in range(trained, epochs) if table.losses is not None else ():
            loss, training = table.losses[row, :, epoch]
            self.state.record_epoch(number, fold, Epoch(epoch + 1, 0, {"train_loss": training}))
        curve = table.curves[row, fold]
        score = FoldScore(epochs, curve[epochs - 1], loss, epochs == len(curve))
        return score, (epochs - trained) * table.seconds[row]


class RandomReplay(Replay):
    """Today's ladder, with proposals that learn nothing."""

    sampler = "random"


class ReleasedReplay(Replay):
    sampler = "tpe"

    def _guided_draws(self, state: SearchState) -> Iterator[Params]:
        tpe = released.TableTpe(self._seed(state), self._to_rows)
        if study := released.tpe_study(state, tpe, self._trial):
            yield self._ask(study)

    def _to_rows(self, draws: Columns) -> Columns:
        points = np.column_stack([draws[key] for key in self.space.dimensions])
        return self._columns(self.table.nearest(points, self.unused))

    def _rungs(self, epochs: int, folds: int) -> list[Rung]:
        return [Rung(length, 1) for length in released.epoch_rungs(epochs)]

    def _scheduler(self) -> released.ReleasedScheduler:
        return released.ReleasedScheduler(self)
