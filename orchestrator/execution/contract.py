"""What the slots need of the controller, which hands out the jobs."""

from dataclasses import dataclass
from typing import Any, Protocol

from trainables.jobs import Job, Message


@dataclass(frozen=True)
class Slot:
    """One that is free."""

    id: str
    device: str  # equal for slots that share a GPU, or a machine's cores
    neighbours: int  # how many slots share the device, this one included
    gpu: bool = False
    autoscaled: bool = False  # a cluster takes it back when it stays idle
    new: bool = True  # its process has run no job, so none can have leaked memory into it


@dataclass(frozen=True)
class Assignment:
    """A job, whose it is, and how its slot is to run it."""

    job: Job
    sweep: str
    candidate: int | None = None  # None for a probe
    fold: int = 0
    params: dict[str, Any] | None = None  # the searched values, if it is a trial of the search
    neighbours: int = 1  # at most this many jobs run on its device
    whole_machine: bool = False  # nothing else is left to do, so it may use every core
    losses: int = 0  # how often its worker has died or hung without progress


class JobSource(Protocol):
    def assign(self, slot: Slot) -> Assignment | None:
        """A job for a free slot, if there is one now."""

    def report(self, slot_id: str, messages: list[Message], epochs: float) -> bool:
        """Take a job's news and how far it is. False cancels the job; its result still follows."""

    def tick(self, slots: int) -> bool:
        """Called many times a second with the number of slots. False when all is done."""

    def note(self, text: str) -> None:
        """Tell the user, unless they have been told the same before."""

    def demand(self) -> int:
        """The most slots that could be of use now."""
