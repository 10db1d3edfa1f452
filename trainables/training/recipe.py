"""The `train` section of a study."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, ValidationInfo, field_validator

from trainables.errors import suggestion
from trainables.models.options import Views
from trainables.settings import Settings
from trainables.user_code import is_custom

# The keys that take `file.py:function`, and what each function is called with.
FUNCTION_ARGUMENTS = {"loss": ("logits", "targets"), "augment": ("images",)}
# The keys that alter pixels, and the value that switches each off. Mixing alters targets too.
AUGMENTATIONS = {
    "crop": 0,
    "resized_crop": 1,
    "rotation": 0,
    "quarter_turns": False,
    "colour_jitter": 0,
    "hue_jitter": 0,
    "trivial_augment": False,
    "augment": None,
    "cutout": 0,
}
MIXING = {"mixup": 0, "cutmix": 0}

Function = Annotated[str, Field(pattern=r"\.py:")]
BuiltInLoss = Literal["cross_entropy", "squared_error"]


class Recipe(Settings):
    conditions: ClassVar = {
        "momentum": ("optimizer", ("sgd",)),
        "nesterov": ("optimizer", ("sgd",)),
        "muon_lr": ("optimizer", ("muon",)),
        "step_epochs": ("schedule", ("step",)),
        "step_factor": ("schedule", ("step",)),
    }

    epochs: int = Field(15, ge=1, le=100_000)
    """The full length of training."""
    batch_size: int = Field(128, ge=1)
    """Images per step; a smaller data set is one batch."""
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "muon"
    """Muon trains the convolutions after the first, and leaves the rest to AdamW."""
    lr: float = Field(2e-3, gt=0)
    """The peak learning rate."""
    muon_lr: float = Field(0.04, gt=0)
    """Muon's own peak rate."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum."""
    nesterov: bool = False
    """Whether SGD's momentum is Nesterov's."""
    weight_decay: float | None = Field(None, ge=0)
    """For AdamW and Muon, decoupled, on weights alone, and 0.05 by default. For SGD and Adam, an
    L2 penalty on every parameter, and 0 by default."""
    schedule: Literal["constant", "step", "cosine", "linear"] = "linear"
    """How the rate falls after the warm-up."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The share of training over which the rate rises from zero."""
    step_epochs: int = Field(4, ge=1)
    """Epochs between the falls of a step schedule."""
    step_factor: float = Field(0.7, gt=0, le=1)
    """What each fall multiplies the rate by."""
    loss: BuiltInLoss | Function = "cross_entropy"
    """Squared error is half the sum over sigmoid outputs, averaged over the batch. Your own is
    `file.py:function`, called as `function(logits, targets)`."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The share of each target that is spread evenly."""
    class_weights: Literal["none", "balanced"] = "none"
    """Balanced weights make every class count equally in the loss."""
    patience: int | None = Field(None, ge=1)
    """Stop after this many validations without a better score, and restore the best weights."""
    validate_every: int = Field(1, ge=1)
    """Epochs between validations. Every rung also ends with one."""
    normalise: Literal["standardise", "centre", "none"] = "standardise"
    """By the training images' statistics, after dividing by 255. Pretrained weights bring
    their own."""
    flip: bool = False
    """Mirror each image in every second epoch. On by default for standard photos; digits are
    never mirrored."""
    crop: int | None = Field(None, ge=0)
    """Pad by this many pixels and crop at random. Default: a sixteenth of the side."""
    padding: Literal["reflect", "zeros"] = "reflect"
    """What a shifted or turned image shows beyond its edge."""
    # Strict, because `true` would otherwise be read as 1, which is off.
    resized_crop: float = Field(1, gt=0, le=1, strict=True)
    """Enlarge a random box that has at least this share of the image's area; 1 is off."""
    rotation: float = Field(0, ge=0, le=180, strict=True)
    """Turn each image by up to this many degrees either way."""
    quarter_turns: bool = False
    """Turn each image by 0, 90, 180 or 270 degrees."""
    colour_jitter: float = Field(0, ge=0, le=1, strict=True)
    """Change brightness, contrast and saturation, each by up to this share."""
    hue_jitter: float = Field(0, ge=0, le=0.5)
    """Shift the hue by up to this share of the colour wheel either way."""
    trivial_augment: bool = False
    """Give each image one of TrivialAugment's 14 operations, at a random strength."""
    augment: Function | None = None
    """Your own augmentation: `file.py:function`, called as `function(images)`."""
    cutout: int = Field(0, ge=0)
    """The side in pixels of a square that is greyed out at random."""
    mixup: float = Field(0, ge=0)
    """Mixup's alpha; 0 is off."""
    cutmix: float = Field(0, ge=0)
    """CutMix's alpha; 0 is off. Beside `mixup`, each image gets one of the two."""
    tta: bool = False
    """Average predictions over the mirror image, or without `flip` over small shifts."""
    freeze: float = Field(0, ge=0, le=1)
    """The share of the layers before the head that do not train, from the input on."""
    head_lr_scale: float = Field(1, gt=0)
    """The last layer's rate as a multiple of `lr`."""
    layer_decay: float = Field(1, gt=0, le=1, strict=True)
    """Each block's rate as a multiple of the next one's, from the head back; 1 is off."""
    ema_decay: float = Field(0, ge=0, lt=1)
    """Validate and keep a moving average of the weights, with this decay per step; 0 is off."""

    @field_validator(*FUNCTION_ARGUMENTS, mode="before")
    @classmethod
    def _known_name(cls, name: Any, info: ValidationInfo) -> Any:
        built_in = get_args(BuiltInLoss) if info.field_name == "loss" else ()
        if not isinstance(name, str) or name in built_in or is_custom(name):
            return name
        if name.endswith(".py"):
            raise ValueError(f"name the function too, as in '{name}:{info.field_name}'")
        hint = f"{suggestion(name, built_in)} Your own is named file.py:function."
        raise ValueError(f"unknown name '{name}'. {hint.strip()}")

    @property
    def functions(self) -> dict[str, str]:
        """The names of the user's own functions, by key."""
        names = {key: getattr(self, key) for key in FUNCTION_ARGUMENTS}
        return {key: name for key, name in names.items() if name and is_custom(name)}

    @property
    def views(self) -> Views:
        """The test-time augmentation."""
        if not self.tta:
            return "plain"
        return "mirrored" if self.flip else "shifted"

    @property
    def alters_pixels(self) -> bool:
        """Whether any augmentation other than `flip` is on. `crop: None` is a default shift."""
        return any(getattr(self, key) != off for key, off in (AUGMENTATIONS | MIXING).items())
