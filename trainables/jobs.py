"""What the driver asks of a slot, and what the slot sends back. Plain values, with no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from trainables.models.options import ModelOptions
from trainables.training.recipe import Recipe

REFIT = -1  # in place of a fold's number: training on all non-test images


@dataclass(frozen=True, eq=False)
class TrainJob:
    """Train one candidate on one fold until `epochs`. It is told nothing of the test images."""

    images: str  # cache entries, here and in `assets`
    assets: dict[str, str]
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


@dataclass(frozen=True, eq=False)
class ProbeJob:
    """Time a few steps of each trial, for the forecast."""

    trials: tuple[TrainJob, ...]


@dataclass(frozen=True, eq=False)
class Conclusion:
    """Finish the winner's model, score it on the test images, and gather its evidence."""

    trial: TrainJob
    sides: np.ndarray
    validation_rows: np.ndarray
    validation_logits: np.ndarray
    published: bool = False  # such a data set is tested on all its test images


Job = TrainJob | ProbeJob | Conclusion


def cache_entries(job: Job) -> set[str]:
    trials = (
        job.trials
        if isinstance(job, ProbeJob)
        else [job if isinstance(job, TrainJob) else job.trial]
    )
    return {entry for trial in trials for entry in (trial.images, *trial.assets.values())}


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
class Snapshot:
    """A checkpoint from the middle of a trial."""

    checkpoint: bytes = field(repr=False)


@dataclass(frozen=True, eq=False)
class TrainResult:
    epochs: int  # trained so far
    score: float  # of the search's metric; with patience, at the best epoch
    loss: float
    best_epoch: int
    done: bool  # at full length, or out of patience
    parameters: int
    device: str
    logits: np.ndarray | None = None  # of the validation images, once done
    checkpoint: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ProbeResult:
    epoch_seconds: float
    checkpoint_bytes: float
    setup_seconds: float = 0  # work that all trials share, such as extracting features
    image_seconds: float = 0  # the same for each test image, at the end
    trial_seconds: float = 0  # to build a trial's model, warm it up and capture its step


def typical_cost(costs: Sequence[float]) -> float:
    """The root mean square, not the mean: dearer candidates tend to be the ones that go far."""
    return math.hypot(*costs) / math.sqrt(len(costs))


@dataclass(frozen=True)
class Concluded:
    test: dict[str, float] | None
    test_images: int  # that were scored
    latency_ms: float
    device: str
    files: dict[str, bytes] = field(repr=False)  # by relative path, under model/ and evidence/


@dataclass(frozen=True)
class Failure:
    kind: Literal[
        "diverged", "failed", "out of memory", "lost", "called off", "disk full", "bad GPU"
    ]
    reason: str
    traceback: str = ""


Result = TrainResult | ProbeResult | Concluded | Failure
Message = Epoch | Notice | Snapshot | Result


class Link(Protocol):
    """A running job's line to its slot."""

    neighbours: int  # slots on this device, this one included
    graphs: bool  # whether the self-check has proven CUDA graphs on it

    def send(self, message: Message) -> None: ...

    def heartbeat(self, epochs: float) -> None:
        """Say that work goes on, and how far it is. Raises if the job has been called off."""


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
