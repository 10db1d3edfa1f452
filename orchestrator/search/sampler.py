"""Proposing candidates. Optuna sees a fresh view of the state for each proposal."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import optuna
from optuna import distributions
from optuna.trial import TrialState

from orchestrator.search.gaussian_process import GaussianProcess
from orchestrator.search.gp_sampler import GaussianProcessSampler, one_thread
from orchestrator.search.standings import Standings
from orchestrator.search.unit_cube import UnitCube, indexed
from orchestrator.state.search_state import SearchState
from orchestrator.study.schema import Search
from orchestrator.study.space import Choices, Dimension, Params, Space

_STARTUP = {"gp": 6, "tpe": 8}  # scores that a guided sampler waits for
_BEST, _RECENT = 40, 120  # the candidates that it is shown, which keeps a proposal's cost flat
_GUIDED_TRIES, _RANDOM_TRIES, _LISTED_TRIES = 8, 200, 2000


class Sampler:
    runs_out = True

    def __init__(self, space: Space, search: Search, accepts: Callable[[Params], bool]) -> None:
        self.space, self.search, self.accepts = space, search, accepts
        self.distributions = {key: _distribution(each) for key, each in space.dimensions.items()}
        self.cube = UnitCube(space)
        self.seen: set[str] = set()  # proposed or ruled out
        self.known = 0  # candidates that are in `seen`
        self.listed = space.points()
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def propose(self, state: SearchState) -> Params | None:
        """Values that no candidate has had, or None when the space is used up."""
        candidates = state.candidates
        new = (each.params for each in candidates[self.known :])
        self.seen.update(_identity(params) for params in new if params in self.space)
        self.known = len(candidates)
        if len(self.seen) >= self.space.size:
            return None
        for params in self._draws(state):
            if (identity := _identity(params)) not in self.seen:
                self.seen.add(identity)
                if self.accepts(params):
                    return params
        return None

    @one_thread
    def shortfalls(self, state: SearchState) -> dict[int, float]:
        """How far each candidate's first score lies below what the others' predict for it."""
        numbers = [number for number in self._merits(state) if state.candidates[number].rung_scores]
        scores = np.array([state.candidates[number].rung_scores[0].score for number in numbers])
        if not numbers:
            return {}
        values = (scores - scores.mean()) / (scores.std() or 1)
        tried = [indexed(self.space, state.candidates[number].params) for number in numbers]
        model = GaussianProcess.fit(self.cube.points(self.cube.columns(tried)), values)
        return dict(zip(numbers, (model.leave_one_out() - values).tolist(), strict=True))

    def _draws(self, state: SearchState) -> Iterator[Params]:
        yield self.space.defaults()
        yield from self._guided_draws(state)
        if self.search.sampler != "grid":
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(self._seed(state)))
            yield from (self._ask(study) for _ in range(_RANDOM_TRIES))
        yield from itertools.islice(self.listed, len(self.seen) + _LISTED_TRIES)

    def _guided_draws(self, state: SearchState) -> Iterator[Params]:
        """Those that the scores so far suggest. There are none until enough are known."""
        if self.search.sampler not in _STARTUP:
            return
        merits = self._merits(state)
        scored = sum(bool(state.candidates[number].rung_scores) for number in merits)
        if scored < _STARTUP[self.search.sampler]:
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = self._guided(self._seed(state))
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.add_trials(self._trial(state.candidates[n].params, merits[n]) for n in merits)
        yield from (self._ask(study) for _ in range(_GUIDED_TRIES))

    def _seed(self, state: SearchState) -> int:
        return int(np.random.default_rng([self.search.seed, len(state.candidates)]).integers(2**31))

    def _guided(self, seed: int) -> optuna.samplers.BaseSampler:
        if self.search.sampler == "gp":
            return GaussianProcessSampler(self.cube, self.distributions, seed)
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=0, multivariate=True, group=True, constant_liar=True
        )

    def _merits(self, state: SearchState) -> dict[int, float | None]:
        """Of the candidates that a sampler is shown: None until one has a score.

        Those that failed are as bad as the worst. Those outside a narrowed range are left out.
        """
        merits = Standings(state).merits
        best = sorted(merits, key=lambda number: -merits[number])
        worst = merits[best[-1]] if best else None
        shown = sorted({*best[:_BEST], *range(len(state.candidates))[-_RECENT:]})
        return {
            number: worst if state.candidates[number].failure else merits.get(number)
            for number in shown
            if state.candidates[number].params in self.space
        }

    def _trial(self, params: Params, merit: float | None) -> optuna.trial.FrozenTrial:
        return optuna.trial.create_trial(
            state=TrialState.RUNNING if merit is None else TrialState.COMPLETE,
            value=merit,
            params=indexed(self.space, params),
            distributions={key: self.distributions[key] for key in params},
        )

    def _ask(self, study: optuna.Study) -> Params:
        trial, params = study.ask(), Params()
        for key, dimension in self.space.dimensions.items():
            if not self.space.matters(key, params):
                continue
            shape = self.distributions[key]
            if isinstance(dimension, Choices):
                indices = range(len(dimension.choices))
                params[key] = dimension.choices[trial.suggest_categorical(key, indices)]
            elif isinstance(shape, distributions.IntDistribution):
                params[key] = trial.suggest_int(key, **vars(shape))
            else:
                value = trial.suggest_float(key, **vars(shape))
                # Four digits are plenty, and a winner's values can then be typed exactly.
                short = round(value, 12) if dimension.step else float(f"{value:.4g}")
                params[key] = min(max(short, dimension.low), dimension.high)
        return params


def _identity(params: Params) -> str:
    return json.dumps(params, sort_keys=True)


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choices):
        return distributions.CategoricalDistribution(range(len(dimension.choices)))
    low, step = dimension.low, dimension.step
    high = dimension.point(int(dimension.count) - 1) if step else dimension.high
    if dimension.whole:
        return distributions.IntDistribution(int(low), int(high), dimension.log, int(step or 1))
    return distributions.FloatDistribution(low, high, dimension.log, step)
