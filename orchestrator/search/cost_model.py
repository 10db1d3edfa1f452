"""How much time and disk a sweep still needs, from the pace of its candidates so far."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import astuple, dataclass, replace
from statistics import harmonic_mean

from orchestrator.search.audit import AUDIT_SHARE
from orchestrator.search.ladder import REDUCTION
from orchestrator.state.search_state import RUSH, Ending, Rung, first_full_rung
from orchestrator.state.sweep_state import SweepState
from orchestrator.study.schema import BACKBONE, SIZE
from orchestrator.study.space import Params
from trainables.jobs import REFIT, TRAIN_SAMPLE, Activity, ProbeResult, typical_cost

_TRIAL_SECONDS = 0.05  # to hand a trial out and build its model
_EVIDENCE_SECONDS = 4.0
# Candidates that agree in these share their features, or the outputs of their frozen layers.
_SHARING_KEYS = (BACKBONE, SIZE, "train.freeze")
_RECORD_BYTES = 4e6  # of the ledger, the evidence and MLflow's database
_RECENT = 50  # candidates whose pace predicts that of the next
_TELLING_SHARE = 1 / 8  # of an extraction, from which its own pace counts
_CAUTION = 1.05  # on a forecast that a deadline depends on


@dataclass(frozen=True)
class Work:
    """Seconds of training, divided by how well slots can share them."""

    parallel: float = 0  # which slots can share
    serial: float = 0  # which follows on one slot: the refit and the test
    longest_trial: float = 0  # within `parallel`; no number of slots makes it shorter

    def wall_seconds(self, slots: int) -> float:
        return max(self.parallel / max(slots, 1), self.longest_trial) + self.serial


def combine(works: list[Work]) -> Work:
    """Of sweeps that share slots. One sweep's serial work overlaps the others' work."""
    serial = max((work.serial for work in works), default=0)
    longest = max((work.longest_trial + work.serial - serial for work in works), default=0)
    return Work(sum(work.parallel + work.serial for work in works) - serial, serial, longest)


def expected_at(rungs: list[Rung], candidates: int) -> list[float]:
    """How many candidates reach each rung."""
    # At the end a rung's best two go on, and often the defaults. Fewer get more folds.
    finalists = [2.5 if rung.folds == 1 else 1.5 for rung in rungs]
    counts = [max(candidates / REDUCTION**at, least) for at, least in enumerate(finalists)]
    full = first_full_rung(rungs)
    epochs = sum(counts[at] * rungs[at].epochs for at in range(full + 1))
    audits = AUDIT_SHARE * epochs // rungs[-1].epochs if full else 0
    return [min(count + audits * (at <= full), candidates) for at, count in enumerate(counts)]


class CostModel:
    def __init__(self, state: SweepState) -> None:
        self.state = state
        self._defaults = state.about.study.space.defaults()
        self.probe: ProbeResult | None = None  # timings from before the first trial
        self.first: ProbeResult | None = None  # those of the first candidate alone
        self.backbones: dict[str, ProbeResult] = {}  # of a portfolio: each at the default size
        self.slowdown = 1.0  # by other processes, at present
        self.train_sample = TRAIN_SAMPLE  # images that the winner is scored on
        self.trained = False  # whether its final model is, so that only testing is left
        self.tests = 1  # how often the winner will be scored: twice if an ensemble may use it
        self.has_weights: Callable[[int], bool] = lambda number: True  # of a candidate's fold 0
        # The seconds that an image has taken, by the features and then by the fold at work on them.
        self._paces: defaultdict[Hashable, dict[int, float]] = defaultdict(dict)
        self._typical: tuple[int, float | None] = (-1, None)  # with the results that it is for

    @property
    def epoch_seconds(self) -> float | None:
        """Of a candidate yet to come. None until something has been timed."""
        if self._typical[0] != self.state.results or self._typical[1] is None:
            recent = range(len(self.state.candidates))[-_RECENT:]
            paces = [pace for number in recent if (pace := self._measured_pace(number))]
            paces += [self.probe.epoch_seconds] * 2 if self.probe else []
            self._typical = self.state.results, typical_cost(paces) if paces else None
        return self._typical[1]

    @property
    def evidence_seconds(self) -> float:
        return _EVIDENCE_SECONDS * self.slowdown

    def whole_search(self, candidates: int) -> Work | None:
        """All that is left of a search of so many candidates."""
        if (pace := self.epoch_seconds) is None:
            return None
        state, rungs = self.state, self.state.rungs
        start = _TRIAL_SECONDS + (self.probe.trial_seconds if self.probe else 0)
        seconds = sum(self._seconds_to(n, state.candidates[n].rung) for n in state.unfinished)
        for rung, count in enumerate(expected_at(rungs, candidates)):
            added = rungs[rung].cost - (rungs[rung - 1].cost if rung else 0)
            promoted = sum(candidate.rung >= rung for candidate in state.candidates)
            trials = max(rungs[rung].folds - (rungs[rung - 1].folds if rung else 0), 1)
            if len(state.candidates) >= REDUCTION ** (rung + 1):  # more than a third may go on
                count = max(count, candidates * promoted / len(state.candidates))
            seconds += max(count - promoted, 0) * (added * pace + trials * start)
        committed = self.committed()
        return replace(committed, parallel=max(seconds + self._setup(), committed.parallel))

    def committed(
        self, challenger: int | None = None, rung: int = 0, params: Params | None = None
    ) -> Work:
        """To end with a winner: the rungs under way, the leader's other folds, and the refit.

        With `challenger` (which may be the next number to propose, with these `params`), also its
        way to `rung`, and the rest of the way for whichever of it and the leader is slower.
        """
        state = self.state
        goals = {number: state.candidates[number].rung for number in state.unfinished}
        if challenger is not None:
            goals[challenger] = rung
        seconds = sum(self._seconds_to(*goal) for goal in goals.items()) + self._setup(params)
        ends = [self._finish(n, goals.get(n)) for n in {state.leader, challenger} if n is not None]
        ends = ends or [self._finish(len(state.candidates), None)]
        slowest = Work(*map(max, zip(*map(astuple, ends), strict=True)))
        return replace(slowest, parallel=seconds + slowest.parallel + self._test_features(params))

    def leader_alone(self, ending: Ending | None = None) -> Work:
        """To make the leader the winner, in full or with this ending."""
        state = self.state
        number = len(state.candidates) if state.leader is None else state.leader
        params = self._params(number)
        shared = self.setup_seconds(params) + self.extracting_seconds(params)
        if ending is None or ending == state.full_ending:
            work = self._finish(number, None)
            return replace(work, parallel=work.parallel + shared)
        trials = [self._epochs_left(number, fold) for fold in range(ending.folds)]
        if ending.refit:  # beside the folds
            trials.append(self._refit_epochs(number))
        elif ending != RUSH and state.candidates[number:] and not self._has_final_model(number):
            return Work(math.inf)
        seconds = [epochs * self._pace(number) for epochs in trials]
        return Work(sum(seconds) + shared, self._scoring(params), max(seconds, default=0))

    def repeat_work(self, seeds: int) -> Work:
        """To train and test the leader's final model until it has had so many seeds."""
        state, about, number = self.state, self.state.about, self.state.leader or 0
        left = seeds - 1 - (len(state.repeats) if self._has_won(number) else 0)
        cut_short = state.ended is not None and state.cut_short
        if left <= 0 or cut_short or not (about.study.has_epochs and about.images.test):
            return Work()
        folds = about.study.data.folds
        epochs = about.study.epochs * folds / max(folds - 1, 1)  # in a fold's, with fewer images
        each = epochs * self._pace(number) + self.predicting_seconds(self._params(number))
        return Work(left * each, 0, each)

    def take_pace(self, number: int, fold: int, activity: Activity) -> None:
        """A portfolio's extraction soon knows its own pace better than the probe did."""
        if self.backbones and activity.image_seconds and activity.done >= _TELLING_SHARE:
            self._paces[_sharing(self._params(number))][fold] = activity.image_seconds

    def timings(self, params: Params) -> ProbeResult:
        """The seconds of shared work and of predicting for this candidate, at the present load."""
        own = self.first if params == self._params(0) else None
        probe = self.backbones.get(params.get(BACKBONE, "")) or own or self.probe
        if probe is None:
            return ProbeResult(0, 0)
        factor, uncached = self.slowdown, probe.uncached
        if self.backbones and (size := params.get(SIZE)) != (probed := self._defaults.get(SIZE)):
            factor, uncached = factor * (size / probed) ** 2, 1  # type: ignore[operator]
        if (paces := self._paces.get(_sharing(params))) and probe.setup_seconds:
            seconds = self.state.about.images.train * harmonic_mean([*paces.values()])
            factor = self.slowdown * seconds / probe.setup_seconds
        return replace(
            probe,
            setup_seconds=factor * uncached * probe.setup_seconds,
            extracting_seconds=factor * probe.extracting_seconds,
            predicting_seconds=factor * probe.predicting_seconds,
        )

    def setup_seconds(self, params: Params) -> float:
        """What is left of the work that this candidate shares, such as extracting its features."""
        if not (seconds := self.timings(params).setup_seconds):
            return 0
        state, key = self.state, _sharing(params)
        alike = [each for each in state.candidates if _sharing(each.params) == key]
        if any(each.epochs for each in alike):
            return 0
        numbers = {each.number for each in alike}
        done = (each.done for (n, _), each in state.activities.items() if n in numbers)
        return seconds * (1 - max(done, default=0))

    def extracting_seconds(self, params: Params) -> float:
        """For the test images' features or activations. All cores can help with that."""
        return self.state.about.images.test * self.timings(params).extracting_seconds

    def predicting_seconds(self, params: Params) -> float:
        """For the test images and the sample of training images, on one slot."""
        images = self.state.about.images
        count = images.test + min(images.train, self.train_sample)
        return count * self.timings(params).predicting_seconds

    def disk_bytes(self, candidates: int) -> float:
        """For waiting candidates' checkpoints, and the winner here and in MLflow."""
        each = self.probe.checkpoint_bytes if self.probe else 0
        budget = self.state.about.study.search.checkpoint_gb * 1e9
        return min(candidates * each, budget) + each + _RECORD_BYTES

    def _finish(self, number: int, after: int | None) -> Work:
        """The candidate's way to the end, from where it stands or from the rung `after`."""
        epochs, folds = self.state.rungs[-1]
        counted = 0 if after is None else self._seconds_to(number, after)
        behind = max(epochs - min(self._trained(number, fold) for fold in range(folds)), 0)
        seconds = self._seconds_to(number, self.state.top) - counted
        return Work(seconds, self._finalizing(number), behind * self._pace(number))

    def _finalizing(self, number: int) -> float:
        """The refit, and then the test and the evidence."""
        if self._has_won(number):
            return 0
        return self._refit_epochs(number) * self._pace(number) + self._scoring(self._params(number))

    def _has_won(self, number: int) -> bool:
        state = self.state
        return state.won_ending == state.full_ending and state.winners[-1] == number

    def _has_final_model(self, number: int) -> bool:
        """Whether fold 0's weights are, or will be, at hand."""
        return not self.state.candidates[number].trial(0).done or self.has_weights(number)

    def _refit_epochs(self, number: int) -> float:
        """In a fold's epochs, which have fewer images."""
        folds = self.state.about.study.data.folds
        return self._epochs_left(number, REFIT) * folds / (folds - 1) if folds > 1 else 0

    def _scoring(self, params: Params) -> float:
        return self.tests * self.predicting_seconds(params) + self.evidence_seconds

    def _test_features(self, proposed: Params | None) -> float:
        """For the slowest possible winner, or if an ensemble may use them, for each backbone."""
        state, slowest = self.state, dict[Hashable, float]()
        if not (self.probe and self.probe.extracting_seconds):
            return 0
        numbers = {*state.unfinished, *(each.number for each in state.ranked[-1][:_RECENT])}
        for params in (*map(self._params, numbers), proposed or self._params(state.leader or 0)):
            backbone = params.get(BACKBONE)
            slowest[backbone] = max(slowest.get(backbone, 0), self.extracting_seconds(params))
        return sum(slowest.values()) if self.tests > 1 else max(slowest.values())

    def _setup(self, proposed: Params | None = None) -> float:
        """Of all unfinished candidates, and of one that may be proposed."""
        pending = [self._params(number) for number in self.state.unfinished]
        if proposed is not None or not self.state.candidates:
            pending.append(self._params(0) if proposed is None else proposed)
        return sum(map(self.setup_seconds, {_sharing(each): each for each in pending}.values()))

    def _params(self, number: int) -> Params:
        """The defaults stand for a candidate that is yet to be proposed."""
        known = number < len(self.state.candidates)
        return self.state.candidates[number].params if known else self._defaults

    def _measured_pace(self, number: int) -> float | None:
        if number >= len(self.state.candidates):
            return None
        candidate = self.state.candidates[number]
        return candidate.seconds / candidate.epochs if candidate.epochs else None

    def _pace(self, number: int) -> float:
        probed = self.first.epoch_seconds if self.first and number == 0 else None
        return self._measured_pace(number) or probed or self.epoch_seconds or 0

    def _seconds_to(self, number: int, rung: int) -> float:
        """The most that the candidate has left to train to complete that rung."""
        epochs, folds = self.state.rungs[rung]
        left = sum(max(epochs - self._trained(number, fold), 0) for fold in range(folds))
        return left * self._pace(number)

    def _epochs_left(self, number: int, fold: int) -> float:
        return max(self.state.rungs[-1].epochs - self._trained(number, fold), 0)

    def _trained(self, number: int, fold: int) -> float:
        if number >= len(self.state.candidates):
            return 0
        trial = self.state.candidates[number].trial(fold)
        under_way = self.state.running.get((number, fold), 0)
        return math.inf if trial.done else max(trial.epochs, under_way)


def _sharing(params: Params) -> Hashable:
    return repr([params.get(key) for key in _SHARING_KEYS])


@dataclass(frozen=True)
class TimeLimit:
    """The time that one sweep has left, and what else must fit into it."""

    seconds: float
    slots: int
    costs: CostModel
    other_sweeps: Work

    def allows(self, challenger: int, rung: int, params: Params | None = None) -> bool:
        """Whether this candidate can reach the rung and, should it then lead, still be finished."""
        work = combine([self.costs.committed(challenger, rung, params), self.other_sweeps])
        return _CAUTION * work.wall_seconds(self.slots) < self.seconds
