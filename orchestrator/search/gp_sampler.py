"""An Optuna sampler that proposes by expected improvement under a Gaussian process."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from orchestrator.search.gaussian_process import GaussianProcess
from orchestrator.search.unit_cube import Columns, UnitCube

_DRAWS = 256  # from the whole space, and as many again near the best candidates
_PARENTS = 5  # how many those are
# From any that was tried, as a share of a range. Candidates train from the same seeds, so a nearer
# one would only repeat that one's result, which the model would take for confirmation.
_LEAST_DISTANCE = 0.025
# The slots have the cores, so more threads would only wait for each other.
one_thread = ThreadpoolController().wrap(limits=1)


class GaussianProcessSampler(BaseSampler):
    """Makes one proposal, to maximise standardised values. Trials without one count as running."""

    def __init__(self, cube: UnitCube, shapes: dict[str, BaseDistribution], seed: int) -> None:
        self.cube, self.shapes, self.random = cube, shapes, np.random.default_rng(seed)
        self._picks: Iterator[dict[str, float]] | None = None

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.shapes

    @one_thread
    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._picks = self._picks or self._by_promise(study)
        return {
            key: search_space[key].to_external_repr(at) for key, at in next(self._picks).items()
        }

    def sample_independent(
        self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any:
        """Optuna asks for this if rounding has put a value just outside its range."""
        sampler = RandomSampler(int(self.random.integers(2**31)))
        return sampler.sample_independent(study, trial, name, distribution)

    def _by_promise(self, study: Study) -> Iterator[dict[str, float]]:
        """The most promising candidate, and others in case a limit rules it out.

        Those that lie nearer to such a one than to any that was tried are taken to be over it too.
        """
        trials = [each for each in study.get_trials(deepcopy=False) if each.params]
        scored = [each for each in trials if each.value is not None]
        running = [each for each in trials if each.value is None]
        model = GaussianProcess.fit(self._points(scored), np.array([t.value for t in scored]))
        if running:
            model = model.expecting(self._points(running))
        best = sorted(scored, key=lambda each: -(each.value or 0))[:_PARENTS]
        pool = self._pool(self.cube.columns([each.params for each in best]))
        points = self.cube.points(pool)
        promise, to_tried = model.expected_improvement(points), cdist(points, model.points).min(1)
        promise[to_tried < _LEAST_DISTANCE] = -1
        while True:
            pick = promise.argmax()
            yield {key: float(each[pick]) for key, each in pool.items() if not np.isnan(each[pick])}
            promise[cdist(points, points[[pick]])[:, 0] <= to_tried] = -1

    def _pool(self, best: Columns) -> Columns:
        """The candidates to choose from."""
        far, near = (self.cube.draw(_DRAWS, self.random, each) for each in (None, best))
        return {key: np.concatenate([far[key], near[key]]) for key in far}

    def _points(self, trials: Sequence[FrozenTrial]) -> np.ndarray:
        return self.cube.points(self.cube.columns([each.params for each in trials]))
