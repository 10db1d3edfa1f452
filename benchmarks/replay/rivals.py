"""Other ways to search, with a table's rows as their candidates."""

import heapq
import logging
from datetime import datetime
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.replay.released import epoch_rungs
from benchmarks.replay.searches import Outcome
from benchmarks.replay.tables import Table
from orchestrator.study.space import Range


class AllFolds:
    """Random candidates, each trained in full on every fold."""

    def __init__(self, table: Table, seed: int, slots: int) -> None:
        self.table, self.rows = table, np.random.default_rng(seed).permutation(len(table))

    def run(self, candidates: int) -> Outcome:
        table, rows = self.table, self.rows[:candidates]
        pick = rows[table.curves[rows, :, -1].mean(1).argmax()]
        return Outcome(pick, table.seconds[rows].sum() / table.seconds.mean())


class LockstepAsha(AllFolds):
    """Tune's ASHAScheduler on the mean of the folds. The winner's other folds are trained last."""

    folds: int | None = None  # that the search uses; None for all

    def run(self, candidates: int) -> Outcome:
        table = self.table
        _, all_folds, epochs = table.curves.shape
        folds, stops = self.folds or all_folds, {stop: [] for stop in epoch_rungs(epochs)[:-1]}
        finished, cost = {}, 0.0
        for row in self.rows[:candidates]:
            curve = table.curves[row, :folds].mean(0)
            for stop, seen in stops.items():
                cutoff = np.quantile(seen, 2 / 3) if seen else -np.inf
                seen.append(curve[stop - 1])
                if curve[stop - 1] < cutoff:
                    break
            else:
                stop, finished[row] = epochs, curve[-1]
            cost += stop * folds * table.seconds[row]
        pick = max(finished, key=finished.get)
        cost += (all_folds - folds) * epochs * table.seconds[pick]
        return Outcome(pick, cost / table.training_seconds)


class OneFoldAsha(LockstepAsha):
    folds = 1


class AshaCqr:
    """Syne Tune's ASHA with conformal quantile regression, which chooses among the unused rows.

    It needs `pip install --no-deps --target DIR syne-tune dill xgboost-cpu`, and DIR in PYTHONPATH.
    In the project's own environment, its unmet requirements would break the cluster tests.
    """

    def __init__(self, table: Table, seed: int, slots: int) -> None:
        self.table, self.seed, self.slots = table, seed, slots
        self.shuffled = np.random.default_rng(seed).permutation(len(table))
        self.rows: list[int] = []  # by trial id; kept between runs, as `Replay` keeps them

    def run(self, candidates: int) -> Outcome:
        from syne_tune.backend.trial_status import Trial

        table, scheduler = self.table, self._scheduler()
        trials, finished, now, cost = [], {}, 0.0, 0.0
        running: list[tuple[float, int, int]] = []  # a heap of (when, trial id, epoch)
        while running or len(trials) < candidates:
            if len(running) < self.slots and len(trials) < candidates:
                number, epoch = len(trials), 0
                if number == len(self.rows):
                    self.rows.append(self._pick(scheduler))
                trials.append(Trial(number, table.params(self.rows[number]), datetime.min))
                scheduler.on_trial_add(trials[number])
            else:
                now, number, epoch = heapq.heappop(running)
                curve = table.curves[self.rows[number], 0]
                result = {"error": 1 - curve[epoch - 1], "epoch": epoch}
                if epoch == len(curve):
                    finished[self.rows[number]] = curve[-1]
                if scheduler.on_trial_result(trials[number], result) == "STOP":
                    continue
            cost += (seconds := table.seconds[self.rows[number]])
            heapq.heappush(running, (now + seconds, number, epoch + 1))
        return Outcome(max(finished, key=finished.get), cost / table.training_seconds)

    def _scheduler(self):
        from syne_tune.config_space import choice, randint, uniform
        from syne_tune.optimizer.baselines import ASHACQR

        def domain(each):
            if isinstance(each, Range):
                return uniform(each.low, each.high)
            ordered = isinstance(each.choices[0], int)
            return randint(0, each.choices[-1]) if ordered else choice(each.choices)

        space = {key: domain(each) for key, each in self.table.space.dimensions.items()}
        epochs = self.table.curves.shape[2]
        logging.getLogger("syne_tune").setLevel(logging.ERROR)  # it warns of its own arguments
        return ASHACQR(space, "error", "epoch", max_t=epochs, random_seed=self.seed)

    def _pick(self, scheduler) -> int:
        from syne_tune.optimizer.schedulers.searchers.conformal.surrogate import surrogate_model

        unused = self.shuffled[~np.isin(self.shuffled, self.rows)]
        if scheduler.searcher.num_results() < scheduler.searcher.num_init_random_draws:
            return unused[0]
        pool = [self.table.params(row) for row in unused]

        def offer_unused_rows(model, n_candidates):
            model.config_candidates, model.df_candidates = pool, pd.DataFrame(pool)

        np.random.seed([self.seed, len(self.rows)])  # it draws quantiles from the global generator
        model = surrogate_model.SurrogateModel
        with mock.patch.object(model, "_update_candidates", offer_unused_rows):
            return unused[pool.index(scheduler.searcher.suggest())]
