"""The jobs that a slot is given, and what it sends back. Plain values, with no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np

from trainables.evidence import Evidence
from trainables.inference.calibration import Calibration
from trainables.models.options import ModelOptions
from trainables.training.recipe import Recipe

REFIT = -1  # in place of a fold's number: training on all non-test images
RUSHED = -2  # likewise: fold 0, with its schedule squeezed into the time that a deadline leaves
TRAIN_SAMPLE = 10_000  # training images that a winner is scored on, for its training metrics


def split_fold(fold: int) -> int:
    """The fold whose images and random numbers a job of this `fold` uses."""
    return 0 if fold == RUSHED else fold


class Rush(NamedTuple):
    seconds: float  # from the job's start: to train, and then to predict `images` images
    images: int
    stride: int = 1  # one in so many validation and test images is scored


@dataclass(frozen=True, eq=False)
class TrainJob:
    """Train one candidate on one fold until `epochs`. It is told nothing of the test images."""

    images: str  # the data set's cache entry
    assets: dict[str, str]  # cache entries, by role
    model: ModelOptions
    recipe: Recipe
    metric: str
    seed: int
    fold: int
    train: np.ndarray  # row numbers
    validation: np.ndarray  # empty for a refit
    epochs: int
    rung_epochs: tuple[int, ...] = ()  # each ends with validation, whether or not it pauses there
    checkpoint: bytes | None = None
    keep_weights: bool = False  # send a checkpoint when no training is left, too
    rush: Rush | None = None  # for the fold RUSHED
    members: tuple["TrainJob", ...] = ()  # of an ensemble: the job of each one's final model

    @property
    def development(self) -> np.ndarray:
        """The training and validation rows together, which are the same for every fold."""
        return np.union1d(self.train, self.validation)

    @property
    def stride(self) -> int:
        return self.rush.stride if self.rush else 1


@dataclass(frozen=True, eq=False)
class ProbeJob:
    """Time a few steps of each trial, for the forecast."""

    trials: tuple[TrainJob, ...]
    thorough: bool = False  # time them all, however long that takes


@dataclass(frozen=True, eq=False)
class EvaluationJob:
    """Calibrate the winner's final model, and score it on the test images."""

    final: TrainJob  # with the checkpoint that it ended on
    fold_ids: np.ndarray
    validation_rows: np.ndarray
    validation_logits: np.ndarray
    standard: bool = False  # such a data set is tested on all its test images
    train_sample: int = TRAIN_SAMPLE


@dataclass(frozen=True, eq=False)
class ArtifactsJob:
    """Make the files that are kept of the winner."""

    final: TrainJob
    evidence: Evidence
    calibration: Calibration


@dataclass(frozen=True, eq=False)
class RepeatJob:
    """Train the winner's final model with another seed, and score it on the same test images."""

    final: TrainJob
    test_rows: np.ndarray
    calibration: Calibration


Job = TrainJob | ProbeJob | EvaluationJob | ArtifactsJob | RepeatJob


def cache_entries(job: Job) -> set[str]:
    if isinstance(job, ProbeJob):
        return {entry for trial in job.trials for entry in cache_entries(trial)}
    trial = job if isinstance(job, TrainJob) else job.final
    members = (cache_entries(member) for member in trial.members)
    return {trial.images, *trial.assets.values()}.union(*members)


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    seconds: float  # without what a trial's first steps spend on warming up
    metrics: dict[str, float]


@dataclass(frozen=True)
class Notice:
    """For the user, who is told each text once."""

    text: str


@dataclass(frozen=True)
class Activity:
    """Work that a job does before it can train or test, and that later jobs find in the cache."""

    text: str
    done: float  # a share; 1 ends the activity
    image_seconds: float = 0  # of this job so far, for training images and as on idle cores


@dataclass(frozen=True)
class Load:
    """How many times as long work takes at present, because other processes want the cores."""

    slowdown: float


@dataclass(frozen=True)
class Snapshot:
    """A checkpoint from the middle of a trial."""

    checkpoint: bytes = field(repr=False)
    mid_epoch: bool = False  # of a cancelled trial. Only a rush may go on from it


@dataclass(frozen=True, eq=False)
class TrainResult:
    epochs: int  # trained so far, in full
    score: float  # of the search's metric; with patience, at the best epoch
    loss: float
    best_epoch: int
    done: bool  # at full length, or out of patience
    parameters: int
    device: str
    logits: np.ndarray | None = None  # of the validation images, once done
    checkpoint: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class RushedResult:
    trained: TrainResult  # with its logits and its checkpoint
    epochs: float  # including a part of one, and those of an earlier run
    seconds: float


@dataclass(frozen=True)
class ProbeResult:
    epoch_seconds: float
    checkpoint_bytes: float
    # The next three are as on idle cores.
    setup_seconds: float = 0  # work that trials share, such as extracting features
    extracting_seconds: float = 0  # the same for each test image, at the end
    predicting_seconds: float = 0  # for any image, once that is done
    trial_seconds: float = 0  # to build a trial's model, warm it up and capture its step
    uncached: float = 1  # the share of `setup_seconds` that is left, as the rest is in the cache
    trials: tuple["ProbeResult | None", ...] = ()  # each one's own; None if it failed


def typical_cost(costs: Sequence[float]) -> float:
    """The root mean square, not the mean: slower candidates tend to be promoted further."""
    return math.hypot(*costs) / math.sqrt(len(costs))


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    scores: dict[str, float] | None  # None without test images
    evidence: Evidence = field(repr=False)
    calibration: Calibration


@dataclass(frozen=True)
class ArtifactsResult:
    files: dict[str, bytes] = field(repr=False)  # by relative path, under model/ and evidence/
    latency_ms: float
    latency_range_ms: tuple[float, float]  # from the fastest call to the upper quartile
    input_sizes: list[tuple[int, int]]  # an ensemble has one for each member
    device: str


@dataclass(frozen=True, eq=False)
class RepeatResult:
    scores: dict[str, float]
    probabilities: np.ndarray = field(repr=False)


FailureKind = Literal[
    "diverged",
    "failed",  # the model raised an error
    "out of memory",
    "too large",  # for its share of the memory, by an estimate; nothing was allocated
    "lost",  # its worker died or hung
    "cancelled",
    "disk full",
    "bad GPU",
]


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    reason: str
    traceback: str = ""


# A job's last message.
Result = (
    TrainResult
    | RushedResult
    | ProbeResult
    | EvaluationResult
    | ArtifactsResult
    | RepeatResult
    | Failure
)
Message = Epoch | Notice | Activity | Load | Snapshot | Result


class Cancelled(BaseException):
    """Not an Exception, so that no model's handler can swallow it."""


class Link(Protocol):
    """How a running job reaches its slot."""

    neighbours: int  # slots on this device, this one included
    graphs: bool  # whether the self-check has proven CUDA graphs on it

    def send(self, message: Message) -> None: ...

    def heartbeat(self, epochs: float) -> None:
        """Say that work goes on, and how far it is. Raises Cancelled if the job has been."""


class Recorder:
    """The Link of a job that runs in the caller's own process."""

    neighbours = 1

    def __init__(self, graphs: bool = False) -> None:
        self.graphs = graphs
        self.messages: list[Message] = []

    def send(self, message: Message) -> None:
        self.messages.append(message)

    def heartbeat(self, epochs: float) -> None:
        pass

    @property
    def epochs(self) -> list[Epoch]:
        return [message for message in self.messages if isinstance(message, Epoch)]
