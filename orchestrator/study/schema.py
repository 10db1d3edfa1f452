"""A study file's shape, and the resolved study of one sweep."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestrator.study.functions import ByFunction, rename_functions
from orchestrator.study.milliseconds import Milliseconds
from orchestrator.study.space import Params, Space, dimension_of
from trainables.data.spec import DataSpec
from trainables.metrics import Metric
from trainables.models.catalogue import Member, options_class, parse_options
from trainables.models.options import ModelOptions
from trainables.settings import Settings
from trainables.training.recipe import Recipe

DEFAULT_CANDIDATES = 30
BACKBONE, SIZE = "model.backbone", "model.input_size"


class Search(Settings):
    candidates: int | None = Field(None, ge=1, le=100_000)
    """How many to try. Default: 30, every point of a grid, or as many as `--time` allows."""
    metric: Metric | None = None
    """What to optimise. Default: accuracy, or for multi-label data AUC."""
    sampler: Literal["gp", "tpe", "random", "grid", "portfolio"] = "gp"
    """How candidates are proposed: by a Gaussian process, by Optuna's TPE, at random, or on a grid,
    which needs choices, whole numbers or steps. `portfolio` is for frozen features: each backbone
    in turn, at the largest input size that there is time for."""
    seed: int = Field(0, ge=0)
    """Decides proposals, initial weights and the order of images, but not the splits."""
    early_stopping: bool = True
    """If false, every candidate trains in full on every fold."""
    min_epochs: int | None = Field(None, ge=1)
    """The first rung. Default: a ninth of `train.epochs`, or for a pretrained model
    with 23 or more, a 27th."""
    max_parameters: int | None = Field(None, ge=1)
    """Larger models are ruled out before they train, and do not count as candidates. A head on
    frozen features is not counted here."""
    max_latency: Milliseconds | None = None
    """Slower models are ruled out in the same way. In milliseconds, or as `5ms` or `0.2s`: the time
    for one image, with preprocessing and `train.tta`, on one CPU thread of the machine that runs
    the command."""
    checkpoint_gb: float = Field(4, ge=0)
    """Disk for the sweep's checkpoints. Past it the weakest go, and retrain if promoted."""


class Published(Settings):
    source: str
    """Who published the figures."""
    scores: dict[Metric, Annotated[float, Field(ge=0)]]
    """As fractions. Reports print them beside the measured ones when all the data was used."""


class Variant(Settings):
    description: str | None = None
    """Shown by `sweep list`, in MLflow and in reports."""
    parent: str | None = Field(None, alias="from")
    """Take the model and recipe of this sweep's winner, or of this study's defaults. `./NAME` is a
    variant in the same file."""
    data: dict[str, Any] | None = None
    model: dict[str, Any] | str | None = None
    train: dict[str, Any] | None = None
    search: dict[str, Any] | None = None
    published: dict[str, Any] | None = None


class StudyFile(Variant):
    variants: dict[str, Variant | None] | None = None
    """Each is merged over the rest of the file, and runs in its place."""


class Inheritance(Settings):
    name: str
    values: Literal["winner", "defaults"]


class Study(Settings):
    """One sweep's study with every default filled in. The ledger stores this."""

    description: str = ""
    data: DataSpec
    model: dict[str, Any]  # fixed values, ranges and choices, as in `train`
    train: dict[str, Any]
    search: Search = Search()
    published: Published | None = None
    inherited: Inheritance | None = None
    functions: ByFunction = Field(default_factory=dict)  # with the folders that `train` leaves out

    @cached_property
    def space(self) -> Space:
        dimensions, conditions = {}, {}
        for section, values, kind in self.sections():
            searched = {key: dimension_of(value) for key, value in values.items()}
            for key in sorted(searched, key=lambda key: key in kind.conditions):
                if (dimension := searched[key]) is None:
                    continue
                if key in kind.conditions:
                    parent, wanted = kind.conditions[key]
                    if searched.get(parent) is not None:
                        conditions[f"{section}.{key}"] = f"{section}.{parent}", wanted
                    elif values[parent] not in wanted:
                        continue
                dimensions[f"{section}.{key}"] = dimension
        return Space(dimensions, conditions)

    @property
    def parent(self) -> str | None:
        """The sweep that it takes its values `from`."""
        return self.inherited.name if self.inherited else None

    @property
    def is_ensemble(self) -> bool:
        return self.model["name"] == "ensemble"

    @property
    def is_portfolio(self) -> bool:
        return self.search.sampler == "portfolio"

    @property
    def members(self) -> list[Member]:
        """Of an ensemble, once they are chosen."""
        return [Member(**each) for each in self.model["members"]] if self.is_ensemble else []

    @property
    def has_epochs(self) -> bool:
        return options_class(self.model["name"]).has_epochs

    @property
    def epochs(self) -> int:
        """A model without epochs is fitted in one go, which counts as one."""
        return self.train["epochs"] if self.has_epochs else 1

    def sections(self) -> list[tuple[str, dict[str, Any], type[Settings]]]:
        model = options_class(self.model["name"])
        return [("model", self.model, model), ("train", self.train, Recipe)]

    def fixed_at(self, params: Params) -> dict[str, dict[str, Any]]:
        """The `model` and `train` sections at one candidate's values."""
        fixed = {}
        for section, values, _ in self.sections():
            fixed[section] = dict(values)
            for key, value in values.items():
                if dimension_of(value):
                    fixed[section][key] = params.get(f"{section}.{key}", value["default"])
        return fixed

    def with_values(self, values: dict[str, Any]) -> "Study":
        """A copy in which these dotted keys have other values or ranges."""
        document = self.model_dump(mode="json")
        for dotted, value in values.items():
            section, key = dotted.split(".", 1)
            document[section][key] = value
        return Study.model_validate(document)

    def inherited_config(self, params: Params) -> dict[str, dict[str, Any]]:
        """The sections that `from` inherits. `train` is empty for a model without epochs."""
        fixed = self.fixed_at(params)
        if fixed["model"].get("legacy_size") is False:  # a stored heir keeps its own
            del fixed["model"]["legacy_size"]
        return fixed | {"train": self._with_folders(fixed["train"]) if self.has_epochs else {}}

    def candidate(self, params: Params) -> tuple[ModelOptions, Recipe]:
        fixed = self.fixed_at(params)
        if not self.data.mirrorable:
            fixed["train"]["flip"] = False
        return parse_options(fixed["model"]), Recipe.model_validate(fixed["train"])

    def document(self, params: Params | None = None) -> dict[str, Any]:
        """As a study file; with `params`, one that trains just that candidate."""
        document = self.model_dump(
            mode="json", exclude_none=True, exclude={"inherited", "functions"}
        )
        if params is not None:
            document |= self.fixed_at(params)
            document["search"] = self.search.model_dump(include={"metric", "seed"})
        document["train"] = self._with_folders(document["train"])
        if not self.has_epochs:
            del document["train"]
        return document

    def _with_folders(self, train: dict[str, Any]) -> dict[str, Any]:
        return rename_functions(train, lambda key, name: self.functions[key][name])


def study_of(sweep: str) -> str:
    """A sweep is named `study` or `study/variant`."""
    return sweep.partition("/")[0]
