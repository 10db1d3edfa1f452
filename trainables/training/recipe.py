"""The `train` section of a study."""

from typing import ClassVar, Literal

from pydantic import Field

from trainables.settings import Settings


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
    loss: Literal["cross_entropy", "squared_error"] = "cross_entropy"
    """Squared error is half the sum over sigmoid outputs, averaged over the batch."""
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
    """Mirror each image in every second epoch. On by default for published photos; digits are
    never mirrored."""
    crop: int | None = Field(None, ge=0)
    """Pad by this many pixels and crop at random. Default: a sixteenth of the side."""
    padding: Literal["reflect", "zeros"] = "reflect"
    """What a crop shows beyond the image's edge."""
    cutout: int = Field(0, ge=0)
    """The side in pixels of a square that is greyed out at random."""
    mixup: float = Field(0, ge=0)
    """Mixup's alpha; 0 is off."""
    tta: bool = False
    """Average predictions over the mirror image, or without `flip` over small shifts."""
    freeze: float = Field(0, ge=0, le=1)
    """The share of the layers before the head that do not train, from the input on."""
    head_lr_scale: float = Field(1, gt=0)
    """The last layer's rate as a multiple of `lr`."""
