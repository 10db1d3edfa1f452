"""Proposing frozen backbones in turn, each at the largest input size that there is time for.

Extracting features is nearly all of the work, and a strong backbone on more pixels has proved
better than two backbones on fewer. So the study's order says what comes first.
"""

from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.state.search_state import SearchState
from orchestrator.study.schema import BACKBONE, SIZE
from orchestrator.study.space import Params, Space

_LEAST_GROWTH = 1.2  # of the side, for which a backbone runs again
_FIRST_SHARE = 1 / 3  # of the time, for the first candidate, which is there to be quick


class Portfolio:
    runs_out = False  # new scores, or time that is freed, bring new proposals

    def __init__(
        self,
        space: Space,
        accepts: Callable[[Params], bool],
        fits: Callable[[Params, float], bool] = lambda params, share: True,
    ) -> None:
        """`fits` says whether there is time for a candidate, whose features may take a share."""
        self.space, self.accepts, self.fits = space, accepts, fits
        self.defaults = space.defaults()
        self.backbones = self._choices(BACKBONE)
        self.sizes = sorted(self._choices(SIZE), key=_side, reverse=True)

    def propose(self, state: SearchState) -> Params | None:
        tried = [each.params for each in state.candidates]
        if state.leader is None:
            return self._first(tried)
        further = (*self._larger(state), *self._other_heads(state, state.leader))
        new = (each for each in further if each not in tried)
        return next((each for each in new if self.accepts(each) and self.fits(each, 1)), None)

    def shortfalls(self, state: SearchState) -> dict[int, float]:
        return {}

    def first_of_each(self) -> list[Params]:
        """Each backbone at the default size. The default backbone comes first."""
        backbones = dict.fromkeys([self.defaults.get(BACKBONE), *self.backbones])
        return [self._at(backbone, self.defaults.get(SIZE)) for backbone in backbones]

    def _first(self, tried: list[Params]) -> Params | None:
        """The defaults, on fewer pixels if need be. It is proposed even if nothing fits."""
        sizes = [each for each in self.sizes if _side(each) <= _side(self.defaults.get(SIZE))]
        failed = [each.get(BACKBONE) for each in tried] if len(self.backbones) > 1 else []
        for first in (each for each in self.first_of_each() if each.get(BACKBONE) not in failed):
            points = (self._at(first.get(BACKBONE), size) for size in sizes)
            if allowed := [each for each in points if each not in tried and self.accepts(each)]:
                return next(
                    (each for each in allowed if self.fits(each, _FIRST_SHARE)), allowed[-1]
                )
        return None

    def _larger(self, state: SearchState) -> Iterator[Params]:
        """Each backbone at the sizes well above any that it has had, the largest first."""
        backbones = self.backbones
        scored = [state.candidates[each.number].params.get(BACKBONE) for each in state.ranked[-1]]
        if raced := len(set(scored)) > 1:  # the one that has won goes first
            backbones = sorted(backbones, key=lambda each: each != scored[0])
        # A latecomer on very few pixels would neither win nor add to an ensemble.
        least = _side(self.defaults.get(SIZE)) if raced else 0
        tried = [each.params for each in state.candidates if each.number not in state.postponed]
        for backbone in backbones:
            had = [_side(each.get(SIZE)) for each in tried if each.get(BACKBONE) == backbone]
            worthwhile = max([least, *(_LEAST_GROWTH * side for side in had)])
            sizes = (size for size in self.sizes if _side(size) >= worthwhile)
            yield from (self._at(backbone, size) for size in sizes)

    def _other_heads(self, state: SearchState, leader: int) -> Iterator[Params]:
        """The other searched values on the leader's features, once no others can overtake those."""
        features = {_features(state.candidates[n].params) for n in {leader, *state.unfinished}}
        return (each for each in self.space.points() if {_features(each)} == features)

    def _at(self, backbone: str | None, size: Any) -> Params:
        values = {BACKBONE: backbone, SIZE: size}
        return {key: values.get(key, default) for key, default in self.defaults.items()}

    def _choices(self, key: str) -> list[Any]:
        """A key that is not searched has the one choice None."""
        if (dimension := self.space.dimensions.get(key)) is None:
            return [None]
        return [dimension.point(index) for index in range(int(dimension.count))]


def _features(params: Params) -> str:
    return repr([params.get(BACKBONE), params.get(SIZE)])


def _side(size: int | None) -> int:
    return size or 0
