"""The models that `model.name` can ask for, and the options of each."""

from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, field_validator

from trainables.data.spec import MAX_SIZE, size_check
from trainables.errors import InputError, suggestion
from trainables.models import custom, weights
from trainables.models.options import ModelOptions, Origin, Views
from trainables.settings import Settings


class MetENetOptions(ModelOptions):
    builder = "trainables.models.metenet:metenet"

    blocks: int = Field(4, ge=1, le=8)
    """Blocks of two convolutions and a pooling."""
    filters: int = Field(32, ge=1, le=512)
    """Filters in the first block; each later block doubles them."""
    dropout: float = Field(0.35, ge=0, lt=1)
    """Dropout in the head; the blocks' scales with it."""
    block_dropout: bool = True
    """Whether the blocks have dropout too."""
    norm: Literal["each", "second"] = "each"
    """Which convolutions of a block are followed by batch norm and ReLU."""
    hidden: int = Field(1024, ge=8)
    """Units in the head's first layer; the second has an eighth of them."""


class ClassicOptions(ModelOptions):
    builder = "trainables.models.classic:classic_cnn"

    filters: int = Field(6, ge=1, le=512)
    """Filters in the first layer; each later one doubles them."""
    depth: int = Field(2, ge=1, le=3)
    """Convolutions, of 5, 5 and 3 pixels."""


class LeNetOptions(ModelOptions):
    builder = "trainables.models.scenescope:lenet5"


class ImprovedNetOptions(ModelOptions):
    builder = "trainables.models.scenescope:improvednet"

    filters: int = Field(64, ge=1, le=512)
    """Filters in the first of three stages; each later one doubles them."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Before the last layer."""


class MlpOptions(ModelOptions):
    builder = "trainables.models.progression:mlp"

    hidden: int = Field(128, ge=1)
    """Units in the hidden layer."""


class ConvolutionalStepOptions(ModelOptions):
    builder = "trainables.models.progression:convolutional"

    filters: int = Field(16, ge=1, le=512)
    """Filters throughout."""


_Side = Annotated[int, Field(ge=16, le=MAX_SIZE)]
_InputSize = _Side | tuple[_Side, _Side] | Literal["native"] | None


class _Sized(ModelOptions):
    largest_side = 224

    input_size: Annotated[_InputSize, size_check(16, "native")] = None
    """What each batch is resized to: `[height, width]`, or a number for the images' aspect ratio
    with as many pixels as a square of that side. It is rounded if the model needs whole patches.
    Default: the images' size, but at least 64; with pretrained weights, images under 96 are
    enlarged to about 224. `native` gives such images, and any for a fixed-size model, the size that
    the weights were trained at."""
    legacy_size: bool = False
    """Read `input_size` as version 0.2 did: a number is a square, and the default is `native`. The
    sweeps and winners that it stored have this set."""

    def resolved(self) -> Self:
        """These options with `legacy_size` applied to `input_size`, which the builders read."""
        side = self.input_size or "native"
        size = (side, side) if isinstance(side, int) else side
        return self.model_copy(update={"input_size": size}) if self.legacy_size else self


class ReferenceOptions(_Sized):
    builder = "trainables.models.reference:reference"

    pretrained: bool = True
    """Start from the pretrained weights, and by default with a fine-tuning recipe."""

    @property
    def origin(self) -> Origin:
        return "fine-tuned" if self.pretrained else "scratch"

    def recipe_defaults(self) -> dict[str, Any]:
        if not self.pretrained:
            return {"optimizer": "adamw", "lr": 1e-3}
        return {
            "optimizer": "adamw",
            "lr": 1e-4,
            "head_lr_scale": 10,
            "batch_size": 32,
            "epochs": 6,
        }

    @property
    def assets_key(self) -> Hashable:
        return self.name, self.pretrained

    def fetch_assets(self) -> dict[str, str]:
        source = weights.source_of(self.name)
        if self.pretrained:
            return {"weights": weights.fetch_weights(source)}
        if self.name not in weights.SOURCES:
            weights.check_name(source, pretrained=False)
        return {}


class FeatureOptions(_Sized):
    builder = "trainables.features.network:frozen"
    learner = "trainables.features.learner:FeatureLearner"
    has_epochs = False
    conditions: ClassVar = {
        "C": ("classifier", ("svm",)),
        "class_weights": ("classifier", ("svm", "logistic", "kernel")),
        "k": ("classifier", ("knn",)),
    }

    backbone: str = "resnet18"
    """A built-in pretrained model other than squeezenet, or `timm/<name>`."""
    layer: Literal["penultimate", "logits", "multi"] = "penultimate"
    """Whose outputs are the features. `multi` joins the penultimate layer's with pooled outputs of
    earlier ones, where timm offers those."""
    classifier: Literal["svm", "knn", "logistic", "kernel"] = "svm"
    """A linear SVM per class, nearest neighbours, logistic regression, or ridge regression with a
    Gaussian kernel. The last two choose their own penalty."""
    C: float = Field(0.01, gt=0)
    """The SVM's penalty on errors."""
    class_weights: Literal["none", "balanced"] = "none"
    """Whether every class counts equally, however rare. Follows `train.class_weights`."""
    k: int = Field(3, ge=1)
    """How many neighbours vote."""

    @field_validator("backbone")
    @classmethod
    def _known(cls, name: str) -> str:
        known = weights.SOURCES.keys() - {"squeezenet"}  # which has no layer before its logits
        if name not in known and not name.startswith(weights.TIMM):
            raise ValueError(f"unknown backbone '{name}'. {suggestion(name, known)}")
        return name

    @property
    def origin(self) -> Origin:
        return "frozen"

    @property
    def title(self) -> str:
        return self.backbone.removeprefix(weights.TIMM)

    @property
    def assets_key(self) -> Hashable:
        return self.backbone

    def fetch_assets(self) -> dict[str, str]:
        return {"weights": weights.fetch_weights(weights.source_of(self.backbone))}


class Member(Settings):
    sweep: str
    candidate: int
    title: str
    weight: float  # of its logits
    parameters: int
    model: dict[str, Any]
    views: Views


class EnsembleOptions(ModelOptions):
    builder = "trainables.ensemble.network:ensemble"
    learner = "trainables.ensemble.learner:EnsembleLearner"
    has_epochs = False

    members: tuple[Member, ...] = ()
    """Filled in by the run, from the study's other variants."""

    @property
    def origin(self) -> Origin:
        return "ensemble"


class CustomOptions(ModelOptions):
    """Every other key is an argument of the user's function."""

    model_config = ConfigDict(extra="allow")
    builder = "trainables.models.custom:custom"
    built_in = False

    @property
    def file(self) -> Path:
        return Path(self.name.rpartition(":")[0])

    @property
    def function(self) -> str:
        return self.name.rpartition(":")[2]

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_extra or {}

    def recipe_defaults(self) -> dict[str, Any]:
        """Muon's rate assumes batch norm and random weights, and this model may have neither."""
        return {"optimizer": "adamw", "lr": 1e-3}

    def fetch_assets(self) -> dict[str, str]:
        return {"code": custom.store_code(self.file, self.function, list(self.arguments))}


_STEPS = ("cnn", "variadic", "residual", "separated", "encoder-decoder")
BUILT_IN: dict[str, type[ModelOptions]] = {
    "metenet": MetENetOptions,
    "classic-cnn": ClassicOptions,
    "lenet5": LeNetOptions,
    "improvednet": ImprovedNetOptions,
    "mlp": MlpOptions,
    **dict.fromkeys(_STEPS, ConvolutionalStepOptions),
    **dict.fromkeys(weights.SOURCES, ReferenceOptions),
    "features": FeatureOptions,
    "ensemble": EnsembleOptions,
}


def options_class(name: str) -> type[ModelOptions]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if custom.is_custom(name):
        return CustomOptions
    if name.startswith(weights.TIMM):
        return ReferenceOptions
    if name.endswith(".py"):
        raise InputError(f"name the function too, as in '{name}:build'")
    raise InputError(
        f"unknown model '{name}'. {suggestion(name, BUILT_IN)} "
        "Other models are named timm/<name> or file.py:function."
    )


def parse_options(values: dict[str, Any]) -> ModelOptions:
    options = options_class(values["name"]).model_validate(values)
    return options.resolved() if isinstance(options, _Sized) else options


def with_legacy_size(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored `model` section. One from version 0.2 lacks `legacy_size`, and gets it set."""
    sized = issubclass(options_class(stored["name"]), _Sized)
    return stored | {"legacy_size": stored.get("legacy_size", True)} if sized else stored
