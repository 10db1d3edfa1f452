"""What the slots need of whoever hands out the work."""

from dataclasses import dataclass
from typing import Protocol

from trainables.jobs import Job, Message


@dataclass(frozen=True)
class Slot:
    id: str  # new for each job
    device: str  # equal for slots that share a GPU, or a machine's cores
    neighbours: int  # how many slots share it, this one included
    gpu: bool = False
    lent: bool = False  # by a cluster, which takes it back when it is idle


@dataclass(frozen=True)
class Assignment:
    job: Job
    neighbours: int  # at most this many jobs run on its device
    last: bool  # nothing else is left to do, so it may use the whole machine
    retries: int  # how often it has been lost without progress


class Dispatcher(Protocol):
    def assign(self, slot: Slot) -> Assignment | None:
        """A job for a free slot, if there is one now."""

    def report(self, slot_id: str, messages: list[Message], epochs: float) -> bool:
        """Take a job's news and how far it is. False calls the job off; an Ending still follows."""

    def tick(self, slots: int) -> bool:
        """Called many times a second with the number of slots. False when all is done."""

    def note(self, text: str) -> None:
        """Tell the user, unless they have been told the same before."""

    def demand(self) -> int:
        """The most slots that could be of use now."""
