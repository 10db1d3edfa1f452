"""What the controller needs of a sweep that has jobs: a search, or the repeats of its winner."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from orchestrator.execution.contract import Assignment, Slot
from orchestrator.run.deadline import Deadline
from orchestrator.run.preparing import Prepared
from orchestrator.run.retries import Remedy, Retries
from orchestrator.run.sweep_writer import SweepWriter
from orchestrator.search.cost_model import Work
from trainables.jobs import Message


class Running(ABC):
    def __init__(self, prepared: Prepared, deadline: Deadline, note: Callable[[str], None]) -> None:
        self.prepared, self.deadline, self.note = prepared, deadline, note
        self.name, self.writer = prepared.about.name, SweepWriter(prepared)
        self.state, self.checkpoints = self.writer.state, self.writer.checkpoints
        self.retries = Retries()

    @property
    @abstractmethod
    def over(self) -> bool: ...

    @abstractmethod
    def next_job(self) -> Assignment | None: ...

    @abstractmethod
    def wants(self, assignment: Assignment) -> bool:
        """Whether a running job is worth carrying on with."""

    @abstractmethod
    def receive(
        self, assignment: Assignment, slot: Slot, message: Message, shared: bool
    ) -> Remedy | None:
        """`shared` says whether other jobs ran on its device. Returns how a failure is remedied."""

    @abstractmethod
    def demand(self) -> int:
        """How many of its jobs could run at once."""

    @abstractmethod
    def work_left(self) -> Work | None:
        """None if that is not known."""

    @property
    def planned_candidates(self) -> int | None:
        return None

    @property
    def is_finalizing(self) -> bool:
        """Whether all that is left is one job after another."""
        return False

    def turn(self, slot_seconds: float) -> tuple[float, ...]:
        """The sweep with the lowest gets the next slot: by default, whichever has had the least."""
        return (slot_seconds,)

    def job_ahead(self, leader_only: bool) -> Assignment | None:
        """For a slot that would stand idle: work that may turn out to be needed."""
        return None
