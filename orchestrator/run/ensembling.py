"""Making an ensemble of a study's other sweeps, if their out-of-fold predictions show a gain."""

import math
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from orchestrator.run.deadline import Deadline
from orchestrator.run.observer import Observer
from orchestrator.run.preparing import Assets, Prepared, prepare
from orchestrator.run.resuming import READING, flatten
from orchestrator.scores.recommendation import recommend
from orchestrator.search.cost_model import CostModel
from orchestrator.state.checkpoints import FoldLogits
from orchestrator.state.search_state import Rung
from orchestrator.state.summary import About
from orchestrator.state.sweep_state import SweepState
from orchestrator.state.workspace import SweepFolder, Workspace, owner
from orchestrator.study.loading import Sweep
from orchestrator.study.merging import SPLIT_KEYS
from orchestrator.study.schema import BACKBONE, study_of
from orchestrator.study.space import Params
from orchestrator.wording import metric_name, score_text
from trainables import cache, metrics
from trainables.data.groups import groups_of
from trainables.ensemble.weighting import VALIDATION_FILE, Weighting
from trainables.errors import InputError, SweepError
from trainables.jobs import REFIT, TrainJob
from trainables.models.catalogue import Member

_LEAST_GAIN = 0.02  # in the loss, as a share of the best single model's
_BALANCED_METRICS = ("balanced_accuracy", "recall")


@dataclass(frozen=True)
class PreparedEnsemble(Prepared):
    extras: Mapping[str, Any] = field(default_factory=dict)  # for the ledger's first event
    members: tuple[TrainJob, ...] = ()
    entries: Mapping[str, str] = field(default_factory=dict)  # of the cache, by role

    @property
    def header(self) -> dict[str, Any]:
        return super().header | dict(self.extras)

    def train_job(self, params: Params, fold: int, epochs: int) -> TrainJob:
        job = super().train_job(params, fold, epochs)
        return replace(job, members=self.members, assets=dict(self.entries))


@dataclass(frozen=True, eq=False)
class _Contender:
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


@dataclass(frozen=True)
class _Choice:
    """The best ensemble of some contenders, judged on the folds that they all have."""

    contenders: list[_Contender]
    folds: int
    rows: np.ndarray  # of those folds, in their order
    weighting: Weighting
    weights: np.ndarray
    logits: np.ndarray  # cross-fitted

    def score(self, logits: np.ndarray, metric: str) -> float:
        """On the first rows, if the logits are of more folds."""
        labels = self.weighting.labels
        probabilities = metrics.probabilities_of(logits[: len(labels)], labels.ndim == 2)
        return metrics.score(metric, labels, probabilities)

    def beats(self, logits: np.ndarray, metric: str) -> bool:
        """With a clearly lower loss, which is the less noisy, and a score that is no worse."""
        own, other = (self.weighting.loss(z[: len(self.rows)]) for z in (self.logits, logits))
        if own > (1 - _LEAST_GAIN) * other:
            return False
        mine, theirs = (self.score(each, metric) for each in (self.logits, logits))
        return metric == "loss" or mine >= theirs


def prepare_ensemble(
    sweep: Sweep,
    workspace: Workspace,
    observer: Observer,
    deadline: Deadline,
    costs: Mapping[str, CostModel],
) -> Prepared | None:
    """None if there is nothing new to make. `costs` are of the sweeps that this command has run.

    It replaces any stored ensemble, which holds no work of its own.
    """
    folder, pool = workspace.folder(sweep.name), _pool(sweep, workspace, observer)
    stored = folder.state() if folder.exists else None
    if stored is not None and not stored.about.study.is_ensemble:
        raise InputError(f"{sweep.name}: a sweep of this name exists, and it is no ensemble")
    ids = [(each.state.about.id, each.state.winner_key, each.number) for each in pool]
    key = cache.key(ids, sweep.study.search.max_latency, sweep.study.search.max_parameters)
    if stored is not None and stored.won is not None and stored.pool == key:
        had = stored.started["seconds"] or math.inf
        if had >= (deadline.seconds or math.inf):  # or else a member may have lacked the time
            return None

    limits = {each: _shares_of_limits(each, sweep, deadline, costs) for each in pool}
    choice = _choose(pool, limits) if len(pool) > 1 else None
    if objection := _objection(choice, deadline):
        observer.note(f"{sweep.name} is not made: {objection}.")
        if stored is not None and stored.won is None:  # it was interrupted
            folder.remove()
        return None
    assert choice is not None
    if stored is not None and not _improves(choice, stored):
        return None
    extras = {"pool": key, "looks": stored.looks if stored else 0}
    attempts = stored.ids if stored else ()
    return replace(_prepared(sweep, folder, choice), attempts=attempts, extras=extras)


def _objection(choice: _Choice | None, deadline: Deadline) -> str | None:
    if choice is None:
        return "it needs two trained models"
    if deadline.left + deadline.grace < 0:
        return "no time is left"
    first = choice.contenders[0]
    single, metric = np.concatenate(first.logits), first.state.about.metric
    if (choice.weights > 0).sum() > 1 and choice.beats(single, metric):
        return None
    if (choice.weighting.costs.sum(0) > 1).any():
        return "no combination within the limits on size, latency and time shows a gain"
    own, other = (score_text(metric, choice.score(z, metric)) for z in (choice.logits, single))
    return f"it shows no clear gain, with {metric_name(metric)} {own} against {other}"


def _improves(choice: _Choice, stored: SweepState) -> bool:
    """Whether it validates better than a stored ensemble, if that one compares with it."""
    about, best = choice.contenders[0].prepared.about, stored.best()
    if best is None or _basis(about) != _basis(stored.about):
        return True
    prepared, folds = choice.contenders[0].prepared, min(choice.folds, len(best.folds))
    ends = np.cumsum([len(prepared.split.validation(fold)) for fold in range(folds)])
    labels, multilabel = choice.weighting.labels, prepared.dataset.multilabel
    parts = zip(np.split(labels, ends), np.split(choice.logits, ends), strict=True)
    scores = [
        metrics.score(about.metric, truth, metrics.probabilities_of(logits, multilabel))
        for truth, logits in list(parts)[:folds]
    ]
    return metrics.merit(about.metric, fmean(scores) - fmean(best.folds[:folds])) > 1e-9


def _basis(about: About) -> tuple[str | None, str]:
    """Equal for sweeps whose validation scores compare."""
    return about.data.validation_fingerprint, about.metric


def _pool(sweep: Sweep, workspace: Workspace, observer: Observer) -> list[_Contender]:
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
    pool: list[_Contender] = []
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


def _contenders(prepared: Prepared, state: SweepState) -> Iterator[_Contender]:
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
            yield _Contender(prepared, state, number, logits)


def _shares_of_limits(
    contender: _Contender, sweep: Sweep, deadline: Deadline, costs: Mapping[str, CostModel]
) -> list[float]:
    """What it takes of the ensemble's parameters, of its latency, and of the time to test it."""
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
        seconds /= deadline.slots
        shares[2] = seconds / max(deadline.left + deadline.grace, 1e-3)
    return shares


def _choose(pool: list[_Contender], limits: Mapping[_Contender, list[float]]) -> _Choice:
    """Contenders that a deadline has left with fewer folds join only if they help on those."""
    first = pool[0]
    counts = sorted({min(len(each.logits), len(first.logits)) for each in pool}, reverse=True)
    best = _weigh(pool, counts[0], limits)
    for folds in counts[1:]:
        if (wider := _weigh(pool, folds, limits)).beats(best.logits, first.state.about.metric):
            best = wider
    return best


def _weigh(pool: list[_Contender], folds: int, limits: Mapping[_Contender, list[float]]) -> _Choice:
    contenders = [each for each in pool if len(each.logits) >= folds]
    prepared = pool[0].prepared
    rows = np.concatenate([prepared.split.validation(fold) for fold in range(folds)])
    weighting = Weighting(
        logits=np.stack([np.concatenate(each.logits[:folds]) for each in contenders], 2),
        labels=prepared.dataset.labels[rows],
        balanced=prepared.about.metric in _BALANCED_METRICS,
        costs=np.array([limits[each] for each in contenders]),
    )
    weights = weighting.weights(np.arange(len(rows)))
    logits = weighting.cross_fitted(groups_of(prepared.dataset)[rows])
    return _Choice(contenders, folds, rows, weighting, weights, logits)


def _prepared(sweep: Sweep, folder: SweepFolder, choice: _Choice) -> PreparedEnsemble:
    chosen = [(c, w) for c, w in zip(choice.contenders, choice.weights, strict=True) if w > 0]
    members = [contender.member(weight).model_dump(mode="json") for contender, weight in chosen]
    first = choice.contenders[0].prepared
    study = sweep.study.with_values({"model.members": members})
    facts = {"id": uuid.uuid4().hex, "name": sweep.name, "owner": owner(), "origin": "ensemble"}
    about = first.about.model_copy(
        update=facts | {"study": study, "rungs": [Rung(1, choice.folds)]}
    )

    def write_logits(entry: Path) -> None:
        logits = np.zeros((len(first.dataset.ids), choice.logits.shape[1]), np.float32)
        logits[choice.rows] = choice.logits
        np.save(entry / VALIDATION_FILE, logits)

    jobs = tuple(contender.final_job() for contender, _ in chosen)
    entries = {"validation": f"logits/{cache.key(about.id)}"}
    if code := next((job.assets["code"] for job in jobs if "code" in job.assets), None):
        entries["code"] = code
    cache.ensure(entries["validation"], write_logits)
    return PreparedEnsemble(
        sweep=replace(sweep, study=study),
        folder=folder,
        dataset=first.dataset,
        split=first.split,
        about=about,
        assets=Assets(study),
        stored=None,
        members=jobs,
        entries=entries,
    )
