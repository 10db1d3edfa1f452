"""The trained models that an ensemble may use."""

import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.run.deadline import Deadline
from orchestrator.run.observer import Observer
from orchestrator.run.preparing import Prepared, prepare
from orchestrator.run.resuming import READING, flatten
from orchestrator.scores.recommendation import recommend
from orchestrator.search.cost_model import CostModel
from orchestrator.state.checkpoints import FoldLogits
from orchestrator.state.sweep_state import SweepState
from orchestrator.state.workspace import Workspace
from orchestrator.study.loading import Sweep
from orchestrator.study.merging import SPLIT_KEYS
from orchestrator.study.schema import BACKBONE, study_of
from orchestrator.study.space import Params
from trainables import cache
from trainables.errors import SweepError
from trainables.jobs import REFIT, TrainJob
from trainables.models.catalogue import Member

_MEMBER_SECONDS = 3  # on idle cores, to build a member, fit its head, and store its weights
_SINGLE_IMAGES = 12  # passes through each member, for the latency and the pictures


@dataclass(frozen=True, eq=False)
class Contender:
    """A winner, or another candidate whose final model takes no training."""

    prepared: Prepared
    state: SweepState
    number: int
    logits: list[np.ndarray]  # of each fold that has validated it

    @property
    def params(self) -> Params:
        return self.state.candidates[self.number].params

    @property
    def has_won(self) -> bool:
        return self.number == self.state.winners[-1]

    @property
    def parameters(self) -> int:
        best = self.state.best() if self.has_won else None
        return best.parameters if best else self.state.candidates[self.number].parameters or 0

    def member(self, weight: float) -> Member:
        model, recipe = self.prepared.study.candidate(self.params)
        return Member(
            sweep=self.state.about.name,
            candidate=self.number,
            title=self.state.about.model_name(self.params),
            weight=float(f"{weight:.4g}"),
            parameters=self.parameters,
            model=model.model_dump(mode="json"),
            views=recipe.views,
        )

    def final_job(self) -> TrainJob:
        """A network's weights go by the cache. A head on frozen features is fitted again."""
        state, study = self.state, self.prepared.study
        job = self.prepared.train_job(self.params, REFIT if study.data.folds > 1 else 0, 1)
        if not study.has_epochs:
            return job
        files = self.prepared.folder.winner(state.winner_key or "") / "model"
        entry = f"trained/{cache.key(state.about.id, state.winner_key)}"
        cache.ensure(entry, lambda folder: shutil.copytree(files, folder, dirs_exist_ok=True))
        return replace(job, assets=job.assets | {"trained": entry})


def gather_pool(sweep: Sweep, workspace: Workspace, observer: Observer) -> list[Contender]:
    """From the study's sweeps that have the images and folds of its best. That one comes first."""
    folders = [each for each in workspace.folders() if study_of(each.name) == study_of(sweep.name)]
    states = [folder.state() for folder in folders]
    reading = {key: value for key, value in flatten(sweep.study).items() if key in READING}
    split_keys = {"name", *SPLIT_KEYS}
    data = sweep.study.data.model_dump(include=split_keys)
    states = [
        state
        for state in states
        if state.won is not None
        and not state.about.study.is_ensemble
        and state.about.study.data.model_dump(include=split_keys) == data
    ]
    by_name = {state.about.name: state for state in states}
    pool: list[Contender] = []
    for summary in recommend([state.summary(alive=False) for state in states]).ranked:
        state = by_name[summary.name]
        with suppress(SweepError):  # its data or code has changed since, or its weights are gone
            stored = Sweep(summary.name, state.about.study.with_values(reading), state.given)
            pool += _contenders(prepare(stored, workspace, observer), state)
    code = next(filter(None, (each.state.code for each in pool)), None)  # a model can carry one
    distinct = {each.logits[0].tobytes(): each for each in reversed(pool)}.values()
    return [
        each
        for each in pool
        if each in distinct  # two sweeps may have made the same model
        and each.prepared.dataset.fingerprint == pool[0].prepared.dataset.fingerprint
        and each.state.code in (None, code)
    ]


def _contenders(prepared: Prepared, state: SweepState) -> Iterator[Contender]:
    """The winner, and with frozen features also the best candidate of each other backbone."""
    winner, ending = state.winners[-1], state.won_ending
    assert ending is not None and state.winner_key is not None
    if not prepared.folder.winner(state.winner_key).exists():
        return
    folds = {winner: ending.fold_ids}
    backbones = [state.candidates[winner].params.get(BACKBONE), *prepared.assets.missing]
    for *_, number in () if prepared.study.has_epochs else state.ranked[-1]:
        if (backbone := state.candidates[number].params.get(BACKBONE)) not in backbones:
            backbones.append(backbone)
            folds[number] = list(range(state.rungs[-1].folds))
    saved = FoldLogits(prepared.folder.path)
    for number, validated in folds.items():
        logits = [z for fold in validated if (z := saved.load(number, fold)) is not None]
        # A file may be damaged, and a rushed model may have been scored on fewer images.
        if list(map(len, logits)) == [len(prepared.rows(fold)[1]) for fold in validated]:
            yield Contender(prepared, state, number, logits)


def shares_of_limits(
    contender: Contender, sweep: Sweep, deadline: Deadline, costs: Mapping[str, CostModel]
) -> list[float]:
    """What it takes of the ensemble's parameters, of its latency, and of the time to make it."""
    search, shares = sweep.study.search, [0.0, 0.0, 0.0]
    if search.max_parameters is not None:
        shares[0] = contender.parameters / search.max_parameters
    if search.max_latency is not None:
        from orchestrator.run.latency_limit import model_to_time  # which imports torch
        from trainables.inference.latency import model_latency_ms

        shares[1] = math.inf  # for a model that does not run on this machine's CPU
        with suppress(Exception):
            latency = model_latency_ms(*model_to_time(contender.prepared, contender.params))
            shares[1] = latency / search.max_latency
    if (timed := costs.get(contender.state.about.name)) is not None:
        seconds = timed.predicting_seconds(contender.params)
        if not contender.has_won:  # or else its test features are in the cache
            seconds += timed.extracting_seconds(contender.params)
        timings = timed.timings(contender.params)
        one_image = timings.extracting_seconds + timings.predicting_seconds
        alone = _MEMBER_SECONDS * deadline.slowdown + _SINGLE_IMAGES * one_image
        shares[2] = (seconds / deadline.slots + alone) / max(deadline.left + deadline.grace, 1e-3)
    return shares
