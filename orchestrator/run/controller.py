"""The controller: shares the slots among a command's sweeps, and watches the deadline."""

import errno
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from orchestrator.execution.contract import Assignment, Slot
from orchestrator.run.deadline import Deadline
from orchestrator.run.interrupts import Interrupts, StopRequested
from orchestrator.run.observer import Observer, Overview, SweepProgress, forecast_text
from orchestrator.run.running import Running
from orchestrator.run.sweep_run import SweepRun
from orchestrator.search.cost_model import combine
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
        self,
        stages: Iterator[Sequence[Running]],
        deadline: Deadline,
        observer: Observer,
        interrupts: Interrupts,
    ) -> None:
        """The sweeps of a stage run together, once those of the stage before have ended."""
        self.stages, self.sweeps = stages, dict[str, Running]()
        self.deadline, self.observer, self.interrupts = deadline, observer, interrupts
        self.busy: dict[str, _BusySlot] = {}  # by slot id
        # Jobs that wait for an emptier device, each with the time until which it also insists on a
        # new worker. No other job starts before them.
        self.waiting: deque[tuple[Assignment, float]] = deque()
        self.slot_seconds = defaultdict[str, float](float)
        self.started = self.ticked = time.monotonic()
        self.announced = False  # whether this stage has had its forecast
        self.noted: set[str] = set()
        self._start_stage()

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
            whole_machine=sweep.is_finalizing and self._open() == [sweep],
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
            if isinstance(message, jobs.Load):
                self.deadline.take_load(message.slowdown)
                continue
            if isinstance(message, jobs.Failure) and message.kind == "disk full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), message.reason)
            remedy = sweep.receive(assignment, busy.slot, message, busy.shared)
            if remedy == "retry on a new worker":
                self.waiting.appendleft((assignment, time.monotonic() + _NEW_WORKER_SECONDS))
            if isinstance(message, jobs.Result):
                del self.busy[slot_id]
                if isinstance(message, jobs.ProbeResult):
                    self._keep_to_deadline()
                return True
        return sweep.wants(assignment)

    def tick(self, slots: int) -> bool:
        self.interrupts.check()
        self.deadline.slots, now = slots, time.monotonic()
        if now - self.ticked >= self.observer.interval:
            for each in self.busy.values():
                self.slot_seconds[each.assignment.sweep] += now - self.ticked
            self.ticked = now
            if any(file.exists() for file in self.interrupts.stop_requests):
                raise StopRequested
            self._announce_forecast()
            self._keep_to_deadline()
            self.observer.progress(self.overview)
        if not self._open():
            self._start_stage()
        return bool(self._open())

    def note(self, text: str) -> None:
        if text not in self.noted:
            self.noted.add(text)
            self.observer.note(text)

    def demand(self) -> int:
        if any(new_worker_until for _, new_worker_until in self.waiting):
            return self.deadline.slots  # so that the worker which ran out of memory is replaced
        return sum(sweep.demand() for sweep in self._open())

    def overview(self) -> Overview:
        sweeps = self._open()
        works = [work for sweep in sweeps if (work := sweep.work_left()) is not None]
        known = len(works) == len(sweeps)
        left = combine(works).wall_seconds(self.deadline.slots) if known else None
        if self.deadline.at is not None:
            limit = max(self.deadline.at - time.monotonic(), 0)
            left = limit if left is None else min(left, limit)
        progress = [SweepProgress(each.state, each.planned_candidates) for each in sweeps]
        return Overview(progress, time.monotonic() - self.started, left)

    def _start_stage(self) -> None:
        self.sweeps |= {sweep.name: sweep for sweep in next(self.stages, [])}
        self.announced = self.deadline.hurried = False

    def _keep_to_deadline(self) -> None:
        sweeps, deadline = self._searches(), self.deadline
        if deadline.at is None or not all(sweep.probe.over for sweep in sweeps):
            return
        while deadline.behind and any(sweep.postpone_extraction() for sweep in sweeps):
            pass
        deadline.review()
        for sweep in sweeps:
            sweep.review_ending()

    def _open(self) -> list[Running]:
        return [sweep for sweep in self.sweeps.values() if not sweep.over]

    def _searches(self) -> list[SweepRun]:
        return [sweep for sweep in self._open() if isinstance(sweep, SweepRun)]

    def _next_job(self) -> Assignment | None:
        running = Counter(each.assignment.sweep for each in self.busy.values())

        def turn(sweep: Running) -> tuple[float, ...]:
            return sweep.turn(self.slot_seconds[sweep.name] + running[sweep.name])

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

    def _announce_forecast(self) -> None:
        """Once for each stage, when every sweep's pace is known."""
        sweeps = [sweep for sweep in self._searches() if not sweep.prepared.study.is_ensemble]
        if self.announced or not sweeps or any(each.costs.epoch_seconds is None for each in sweeps):
            return
        self.announced = True
        if (left := self.overview().seconds_left) is not None:
            sizes = (s.costs.disk_bytes(s.candidates or DEFAULT_CANDIDATES) for s in sweeps)
            self.observer.note(forecast_text(left, sum(sizes)))
