"""The controller: shares the slots among a command's sweeps, and watches the deadline."""

import time
from collections import Counter, deque
from dataclasses import dataclass, replace

from orchestrator.execution.contract import Assignment, Slot
from orchestrator.run.budget import most_trials
from orchestrator.run.deadline import Deadline
from orchestrator.run.interrupts import Interrupts, StopRequested
from orchestrator.run.observer import Observer, Overview, SweepProgress, forecast_text, overrun_text
from orchestrator.run.sweep_run import SweepRun
from orchestrator.search.cost_model import Work, combine
from orchestrator.study.schema import DEFAULT_CANDIDATES
from trainables import jobs

_NEW_WORKER_SECONDS = 60  # after which a job stops waiting for one, as its node may be gone


@dataclass
class _BusySlot:
    slot: Slot
    assignment: Assignment
    shared: bool = False  # whether other jobs have run on its device meanwhile


class Controller:
    def __init__(
        self, sweeps: list[SweepRun], deadline: Deadline, observer: Observer, interrupts: Interrupts
    ) -> None:
        self.sweeps = {sweep.name: sweep for sweep in sweeps}
        self.deadline, self.observer, self.interrupts = deadline, observer, interrupts
        self.busy: dict[str, _BusySlot] = {}  # by slot id
        # Jobs that wait for an emptier device, each with the time until which it also insists on a
        # new worker. No other job starts before them.
        self.waiting: deque[tuple[Assignment, float]] = deque()
        self.slot_seconds = dict.fromkeys(self.sweeps, 0.0)
        self.started = self.ticked = time.monotonic()
        self.announced = False
        self.noted: set[str] = set()

    def assign(self, slot: Slot) -> Assignment | None:
        beside = [each for each in self.busy.values() if each.slot.device == slot.device]
        if not self.waiting:
            # Work that proves needless would slow a GPU's other trials, or hold on to a node.
            costly = slot.autoscaled or (slot.gpu and bool(beside))
            if (job := self._next_job() or self._job_ahead(leader_only=costly)) is None:
                return None
            self.waiting.append((job, 0))
        assignment, new_worker_until = self.waiting[0]
        limits = self._neighbour_limits([assignment, *(each.assignment for each in beside)])
        if any(len(beside) >= limit for limit in limits):
            return None
        if not slot.new and time.monotonic() < new_worker_until:
            return None
        self.waiting.popleft()

        sweep = self.sweeps[assignment.sweep]
        assignment = replace(
            assignment,
            neighbours=min([slot.neighbours, *limits]),
            whole_machine=sweep.finalization is not None and self._open() == [sweep],
            losses=sweep.retries.losses[assignment.candidate, assignment.fold],
        )
        staying = [b for b in beside if self.sweeps[b.assignment.sweep].wants(b.assignment)]
        for each in staying:
            each.shared = True
        self.busy[slot.id] = _BusySlot(slot, assignment, shared=bool(staying))
        return assignment

    def report(self, slot_id: str, messages: list[jobs.Message], epochs: float) -> bool:
        busy = self.busy[slot_id]
        assignment, sweep = busy.assignment, self.sweeps[busy.assignment.sweep]
        if assignment.candidate is not None:
            sweep.state.running[assignment.candidate, assignment.fold] = epochs
        for message in messages:
            if isinstance(message, jobs.Notice):
                self.note(message.text)
                continue
            if (
                sweep.receive(assignment, busy.slot, message, busy.shared)
                == "retry on a new worker"
            ):
                self.waiting.appendleft((assignment, time.monotonic() + _NEW_WORKER_SECONDS))
            if isinstance(message, jobs.Result):
                del self.busy[slot_id]
                return True
        return sweep.wants(assignment)

    def tick(self, slots: int) -> bool:
        self.interrupts.check()
        self.deadline.slots, now = slots, time.monotonic()
        if now - self.ticked >= self.observer.interval:
            for each in self.busy.values():
                self.slot_seconds[each.assignment.sweep] += now - self.ticked
            self.ticked = now
            if any(sweep.prepared.folder.stop_request.exists() for sweep in self.sweeps.values()):
                raise StopRequested
            self._announce_forecast()
            if self.announced:
                self.deadline.hurry_if_behind()
            self.observer.progress(self.overview)
        return bool(self._open())

    def note(self, text: str) -> None:
        if text not in self.noted:
            self.noted.add(text)
            self.observer.note(text)

    def demand(self) -> int:
        if any(new_worker_until for _, new_worker_until in self.waiting):
            return self.deadline.slots  # so that the worker which ran out of memory is replaced
        return sum(
            1 if sweep.finalization else most_trials(sweep.candidates, sweep.state.rungs[-1].folds)
            for sweep in self._open()
        )

    def overview(self) -> Overview:
        sweeps = self.sweeps.values()
        works = [work for sweep in sweeps if (work := self._work_left(sweep)) is not None]
        known = len(works) == len(sweeps)
        left = combine(works).wall_seconds(self.deadline.slots) if known else None
        if self.deadline.at is not None:
            limit = max(self.deadline.at - time.monotonic(), self.deadline.needed())
            left = limit if left is None else min(left, limit)
        progress = [SweepProgress(sweep.state, sweep.candidates) for sweep in sweeps]
        return Overview(progress, time.monotonic() - self.started, left)

    def _open(self) -> list[SweepRun]:
        return [sweep for sweep in self.sweeps.values() if sweep.state.ended is None]

    def _next_job(self) -> Assignment | None:
        """Probes first; then from the sweep that has had the least of the slots."""
        running = Counter(each.assignment.sweep for each in self.busy.values())

        def turn(sweep: SweepRun) -> tuple[bool, float]:
            timed = sweep.probed or sweep.costs.epoch_seconds is not None
            return timed, self.slot_seconds[sweep.name] + running[sweep.name]

        offers = (sweep.next_job() for sweep in sorted(self._open(), key=turn))
        return next(filter(None, offers), None)

    def _job_ahead(self, leader_only: bool) -> Assignment | None:
        if any(sweep.retries.most_neighbours for sweep in self.sweeps.values()):
            return None  # a trial that needs the memory would have to wait for it
        return next(filter(None, (sweep.job_ahead(leader_only) for sweep in self._open())), None)

    def _neighbour_limits(self, assignments: list[Assignment]) -> list[int]:
        """How many jobs may share a device with each of these that has lacked memory."""
        found = (self.sweeps[a.sweep].retries.most_neighbours.get(a.candidate) for a in assignments)
        return [limit for limit in found if limit is not None]

    def _work_left(self, sweep: SweepRun) -> Work | None:
        if sweep.state.ended is not None:
            return Work()
        if sweep.finalization or self.deadline.hurried:
            return sweep.costs.leader_alone()
        return None if sweep.candidates is None else sweep.costs.whole_search(sweep.candidates)

    def _announce_forecast(self) -> None:
        """Once, when every sweep's pace is known."""
        if self.announced or any(sweep.costs.epoch_seconds is None for sweep in self._open()):
            return
        self.announced = True
        if (left := self.overview().seconds_left) is not None:
            sizes = (s.costs.disk_bytes(s.candidates or DEFAULT_CANDIDATES) for s in self._open())
            self.observer.note(forecast_text(left, sum(sizes)))
        if self.deadline.shortest() > self.deadline.left:
            self.observer.note(overrun_text(self.deadline.shortest()))
