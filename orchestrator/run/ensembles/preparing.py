"""Turning the choice of an ensemble into a sweep."""

import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.run.deadline import Deadline
from orchestrator.run.ensembles.choice import Choice, choose, improves_on, objection_to
from orchestrator.run.ensembles.pool import gather_pool, shares_of_limits
from orchestrator.run.observer import Observer
from orchestrator.run.preparing import Assets, Prepared
from orchestrator.search.cost_model import CostModel
from orchestrator.state.search_state import Rung
from orchestrator.state.workspace import SweepFolder, Workspace, owner
from orchestrator.study.loading import Sweep
from orchestrator.study.space import Params
from trainables import cache
from trainables.ensemble.weighting import VALIDATION_FILE
from trainables.errors import InputError
from trainables.jobs import TrainJob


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
    folder, pool = workspace.folder(sweep.name), gather_pool(sweep, workspace, observer)
    stored = folder.state() if folder.exists else None
    if stored is not None and not stored.about.study.is_ensemble:
        raise InputError(f"{sweep.name}: a sweep of this name exists, and it is no ensemble")
    ids = [(each.state.about.id, each.state.winner_key, each.number) for each in pool]
    key = cache.key(ids, sweep.study.search.max_latency, sweep.study.search.max_parameters)
    if stored is not None and stored.won is not None and stored.pool == key:
        had = stored.started["seconds"] or math.inf
        if had >= (deadline.seconds or math.inf):  # or else a member may have lacked the time
            return None

    limits = {each: shares_of_limits(each, sweep, deadline, costs) for each in pool}
    choice = choose(pool, limits) if len(pool) > 1 else None
    if objection := objection_to(choice, deadline):
        observer.note(f"{sweep.name} is not made: {objection}.")
        if stored is not None and stored.won is None:  # it was interrupted
            folder.remove()
        return None
    assert choice is not None
    if stored is not None and not improves_on(choice, stored):
        return None
    extras = {"pool": key, "looks": stored.looks if stored else 0}
    attempts = stored.ids if stored else ()
    return replace(_prepared(sweep, folder, choice), attempts=attempts, extras=extras)


def _prepared(sweep: Sweep, folder: SweepFolder, choice: Choice) -> PreparedEnsemble:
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
