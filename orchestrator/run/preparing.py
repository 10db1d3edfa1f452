"""Loading a sweep's data, split and assets, and checking them against any stored sweep."""

import uuid
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.run.inheriting import earlier_fold_ids, identities
from orchestrator.run.observer import Observer
from orchestrator.run.resuming import changed_ranges, changes, with_stored_defaults
from orchestrator.scores.sample_size import Sample
from orchestrator.search.ladder import make_rungs
from orchestrator.state.search_state import Rung
from orchestrator.state.summary import About, DataFacts, Images
from orchestrator.state.sweep_state import SweepState
from orchestrator.state.workspace import SweepFolder, Workspace, owner
from orchestrator.study.functions import store_functions
from orchestrator.study.loading import Sweep
from orchestrator.study.resolving import within
from orchestrator.study.schema import BACKBONE, Study
from orchestrator.study.space import Params
from trainables import cache, metrics
from trainables.data.dataset import Dataset
from trainables.data.files import LABEL_FILE_ENDINGS
from trainables.data.groups import public_notes
from trainables.data.image_search import ANNOTATION_FOLDERS
from trainables.data.loading import Fit, load_dataset
from trainables.data.splits import Split, make_split
from trainables.data.standard import STANDARD
from trainables.errors import InputError, UnavailableError
from trainables.jobs import REFIT, TrainJob, split_fold
from trainables.models.options import ModelOptions
from trainables.training.recipe import Recipe


class Assets:
    """A model's weights and code, and the code of a recipe's own functions, as cache entries.

    They are fetched once, so that editing a model's file during a run changes nothing.
    """

    def __init__(self, study: Study) -> None:
        self._fetched: dict[Hashable, dict[str, str]] = {}
        self.missing: dict[str, str] = {}  # searched backbones that cannot be had, and why
        first = self._fetch_backbones(study)
        self.code = self.of(study.candidate(first)[0]).get("code")
        self.recipe_code = store_functions(study.functions)
        # Every other searched choice too, so that missing weights fail before any training.
        for key, dimension in study.space.dimensions.items():
            if key.startswith("model.") and key != BACKBONE:
                for choice in getattr(dimension, "choices", ()):
                    self.of(study.candidate(first | {key: choice})[0])

    def _fetch_backbones(self, study: Study) -> Params:
        """The search does without those that cannot be downloaded, if any other can.

        Returns the values that replace a missing default.
        """
        choices = getattr(study.space.dimensions.get(BACKBONE), "choices", [])
        for backbone in choices:
            try:
                self.of(study.candidate({BACKBONE: backbone})[0])
            except UnavailableError as error:
                self.missing[backbone] = str(error)
                if len(self.missing) == len(choices) or study.model["name"] != "features":
                    raise
        had = [each for each in choices if each not in self.missing]
        return {BACKBONE: had[0]} if self.missing else {}

    def of(self, model: ModelOptions) -> dict[str, str]:
        if model.assets_key not in self._fetched:
            self._fetched[model.assets_key] = model.fetch_assets()
        return self._fetched[model.assets_key]

    def of_recipe(self, recipe: Recipe) -> dict[str, str]:
        return {key: self.recipe_code[key][name] for key, name in recipe.functions.items()}


@dataclass(frozen=True)
class Prepared:
    sweep: Sweep
    folder: SweepFolder
    dataset: Dataset
    split: Split
    about: About
    assets: Assets
    stored: SweepState | None  # None if the sweep starts afresh
    attempts: tuple[str, ...] = ()  # ids of earlier sweeps of this name that did no work

    @property
    def study(self) -> Study:
        return self.sweep.study

    @property
    def new_ranges(self) -> dict[str, Any]:
        """Those that differ from the ranges that the sweep has searched so far."""
        return changed_ranges(self.stored.about.study, self.study) if self.stored else {}

    @property
    def validation_size(self) -> float:
        """How many images a fold's score is worth: few, for a mean with a rare class in it."""
        rows, dataset = self.split.validation(0), self.dataset
        truth = metrics.truth_of(dataset.labels[rows], len(dataset.classes))
        sample = Sample(self.about.metric, dataset.multilabel, truth, truth == 1, rows)
        return min(sample.size(), len(rows))

    @property
    def header(self) -> dict[str, Any]:
        """The ledger's first event."""
        extras = {
            "given": sorted(self.sweep.given),
            "code": self.assets.code,
            "recipe_code": self.assets.recipe_code,
            "attempts": self.attempts,
        }
        return self.about.model_dump(mode="json") | extras

    def create(self) -> None:
        self.folder.create(
            self.header, {"fold_ids": self.split.fold_ids, **identities(self.dataset)}
        )

    def winning_study(self, params: Params) -> dict[str, Any]:
        """A study file that trains this candidate again, on the same split."""
        document = self.study.document(params)
        if self.study.inherited is None:
            return document
        with suppress(InputError):
            if np.array_equal(
                make_split(self.dataset, self.study.data).fold_ids, self.split.fold_ids
            ):
                return document
        # Without `from`, it would get a split that tests on images that the parent searched on.
        return {"from": self.about.name} | document

    def rows(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Those to train on, and those to validate on."""
        if fold == REFIT:
            return self.split.development, np.empty(0, int)
        fold = split_fold(fold)
        return self.split.train(fold), self.split.validation(fold)

    def train_job(self, params: Params, fold: int, epochs: int) -> TrainJob:
        model, recipe = self.study.candidate(params)
        train, validation = self.rows(fold)
        return TrainJob(
            images=self.dataset.entry,
            assets=self.assets.of(model) | self.assets.of_recipe(recipe),
            model=model,
            recipe=recipe,
            metric=self.about.metric,
            seed=self.study.search.seed,
            fold=fold,
            train=train,
            validation=validation,
            epochs=epochs,
            rung_epochs=tuple(rung.epochs for rung in self.about.rungs),
        )


def prepare(sweep: Sweep, workspace: Workspace, observer: Observer) -> Prepared:
    folder = workspace.folder(sweep.name)
    stored = folder.state() if folder.exists else None
    if stored is not None and stored.has_work:
        sweep = replace(sweep, study=with_stored_defaults(sweep, stored))
    study = sweep.study
    with within(sweep.name):
        model, assets = study.candidate({})[0], Assets(study)
        dataset = load_dataset(study.data, observer.decoding, Fit(largest=model.largest_side))
        metric = _metric(study, dataset)

        if stored is not None:
            changed = changes(stored, sweep, dataset.fingerprint, assets.code, assets.recipe_code)
            if changed and stored.has_work:
                raise InputError(
                    "a sweep of this name exists, and its results would not be comparable:\n"
                    + "".join(f"  {change}\n" for change in changed)
                    + "To resume it, run it as it was. Otherwise give the new one another name "
                    "with --name, or remove the old one with `sweep delete`."
                )
            failures = any(candidate.failure for candidate in stored.candidates)
            if stored.has_work or not (
                changed or failures or changed_ranges(stored.about.study, study)
            ):
                split = Split(folder.split()["fold_ids"], tuple(stored.about.data.notes))
                return Prepared(sweep, folder, dataset, split, stored.about, assets, stored)

        split = make_split(dataset, study.data, earlier_fold_ids(study, dataset, workspace))
    about = About(
        id=uuid.uuid4().hex,
        name=sweep.name,
        owner=owner(),
        metric=metric,
        images=Images(train=len(split.development), test=len(split.test)),
        classes=list(dataset.classes),
        data=_data_facts(study, dataset, split),
        origin=model.origin,
        study=study,
        rungs=_rungs(study, model.origin != "scratch"),
    )
    attempts = () if stored is None else stored.ids
    return Prepared(sweep, folder, dataset, split, about, assets, None, attempts)


def _metric(study: Study, dataset: Dataset) -> str:
    metric = study.search.metric or ("auc" if dataset.multilabel else "accuracy")
    if metric not in metrics.applicable(len(dataset.classes), dataset.multilabel):
        raise InputError(
            f"search.metric: {metric} needs more than 5 classes and one label an image"
        )
    return metric


def _rungs(study: Study, pretrained: bool) -> list[Rung]:
    search = study.search
    # In a portfolio the first fold does nearly all the work, as it extracts the features.
    if study.space.size == 1 or not search.early_stopping or study.is_portfolio:
        return [Rung(study.epochs, study.data.folds)]
    return make_rungs(study.epochs, study.data.folds, study.search.min_epochs, pretrained)


def _data_facts(study: Study, dataset: Dataset, split: Split) -> DataFacts:
    folds = [split.validation(fold) for fold in range(study.data.folds)]
    whole = STANDARD[study.data.name].images if study.data.name else len(dataset.ids)
    return DataFacts(
        name=study.data.name or _own_data_name(Path(study.data.path or "")),
        fingerprint=dataset.fingerprint,
        test_fingerprint=_fingerprint(study, dataset, split.test),
        validation_fingerprint=cache.key([_fingerprint(study, dataset, rows) for rows in folds]),
        multilabel=dataset.multilabel,
        complete=min(study.data.limit or whole, len(dataset.ids)) >= whole,
        validation_images=len(folds[0]),
        notes=public_notes(dataset, split.notes),
    )


def _own_data_name(path: Path) -> str:
    """A label file goes by its data's folder, as most are called something like `train.csv`."""
    if path.suffix.lower() not in LABEL_FILE_ENDINGS or path.is_dir():
        return path.name
    beside = path.parent.name.lower() in ANNOTATION_FOLDERS
    return (path.parent.parent if beside else path.parent).name or path.name


def _fingerprint(study: Study, dataset: Dataset, rows: np.ndarray) -> str:
    """A hash of these images and their labels that is independent of the decoded size."""
    content = study.data.name or dataset.checksums[rows].tolist()
    return cache.key(content, dataset.ids[rows].tolist(), dataset.labels[rows].tolist())
