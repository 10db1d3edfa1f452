"""Proposing candidates. Optuna sees a fresh view of the state for each proposal."""

import itertools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions

from orchestrator.state.search_state import CandidateState, SearchState
from orchestrator.study.schema import Search
from orchestrator.study.space import Choices, Dimension, Params, Space

_STARTUP = 8  # scores that TPE waits for
_BEST, _RECENT = 40, 120  # the candidates that it is shown, which keeps a proposal's cost flat
_TPE_TRIES, _RANDOM_TRIES, _LISTED_TRIES = 3, 200, 2000


class Sampler:
    def __init__(self, space: Space, search: Search, accepts: Callable[[Params], bool]) -> None:
        self.space, self.search, self.accepts = space, search, accepts
        self.distributions = {key: _distribution(each) for key, each in space.dimensions.items()}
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
        for params in self._draws(candidates):
            if (identity := _identity(params)) not in self.seen:
                self.seen.add(identity)
                if self.accepts(params):
                    return params
        return None

    def _draws(self, candidates: Sequence[CandidateState]) -> Iterator[Params]:
        yield self.space.defaults()
        seed = int(np.random.default_rng([self.search.seed, len(candidates)]).integers(2**31))
        scored = sum(bool(each.rung_scores) for each in candidates)
        if self.search.sampler == "tpe" and scored >= _STARTUP:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                tpe = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=0, multivariate=True, group=True
                )
            study = optuna.create_study(sampler=tpe)
            study.add_trials(self._optuna_trials(candidates))
            yield from (self._ask(study) for _ in range(_TPE_TRIES))
        if self.search.sampler != "grid":
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            yield from (self._ask(study) for _ in range(_RANDOM_TRIES))
        yield from itertools.islice(self.listed, len(self.seen) + _LISTED_TRIES)

    def _optuna_trials(
        self, candidates: Sequence[CandidateState]
    ) -> Iterator[optuna.trial.FrozenTrial]:
        """TPE uses only the order of trials, so a candidate's value is its place by (rung, score).

        Those without a score come last, which steers it away from failures and from work in hand.
        Those outside a range that has been narrowed are left out.
        """
        ranked = sorted(candidates, key=lambda candidate: candidate.rank)
        shown = {c.number for c in (*ranked[:_BEST], *candidates[-_RECENT:])}
        for place, candidate in enumerate(ranked):
            if candidate.number in shown and candidate.params in self.space:
                params = {k: self._encode(k, v) for k, v in candidate.params.items()}
                shapes = {key: self.distributions[key] for key in params}
                yield optuna.trial.create_trial(value=place, params=params, distributions=shapes)

    def _encode(self, key: str, value: Any) -> Any:
        dimension = self.space.dimensions[key]
        return dimension.choices.index(value) if isinstance(dimension, Choices) else value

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
