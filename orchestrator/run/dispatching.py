"""Sharing the slots among a command's sweeps."""

import time
from collections import Counter, defaultdict

from orchestrator.execution.contract import Assignment, Slot
from orchestrator.run.deadline import Deadline
from orchestrator.run.driver import Driver, Ticket
from orchestrator.run.forecast import Work, combine, forecast_text, overrun_text
from orchestrator.run.interrupts import Interrupts, StopRequested
from orchestrator.run.observer import Observer, Overview, Status
from orchestrator.study.schema import DEFAULT_CANDIDATES
from trainables import jobs


class SweepDispatcher:
    def __init__(
        self, drivers: list[Driver], deadline: Deadline, observer: Observer, interrupts: Interrupts
    ) -> None:
        self.drivers, self.deadline = drivers, deadline
        self.observer, self.interrupts = observer, interrupts
        self.tickets: dict[str, Ticket] = {}  # by slot id
        self.devices: dict[str, str] = {}
        self.held: Ticket | None = None  # waits for a device to empty, and nothing overtakes it
        self.used: dict[Driver, float] = dict.fromkeys(drivers, 0.0)  # slot seconds
        self.started = self.ticked = time.monotonic()
        self.announced = False
        self.noted: set[str] = set()

    def assign(self, slot: Slot) -> Assignment | None:
        beside = [self.tickets[id] for id, device in self.devices.items() if device == slot.device]
        # Work that proves needless would have slowed a GPU's other trials, or held on to a node.
        costly = slot.lent or (slot.gpu and bool(beside))
        ticket = self.held or self._next_ticket() or self._ticket_ahead(leader_only=costly)
        if ticket is None:
            return None
        driver, key = ticket.driver, (ticket.number or 0, ticket.fold)
        limits = [
            each.driver.crowding[each.number]
            for each in (ticket, *beside)
            if each.number is not None and each.number in each.driver.crowding
        ]
        if len(beside) >= min(limits, default=len(beside) + 1):
            self.held = ticket
            return None
        self.held, ticket.neighbours = None, min([slot.neighbours, *limits])
        self.tickets[slot.id], self.devices[slot.id] = ticket, slot.device
        staying = [each for each in beside if each.driver.wants(each)]
        for each in (ticket, *staying) if staying else ():
            each.shared = True
        last = isinstance(ticket.job, jobs.Conclusion) and self._open() == [driver]
        return Assignment(ticket.job, ticket.neighbours, last, driver.losses[key])

    def report(self, slot_id: str, messages: list[jobs.Message], epochs: float) -> bool:
        ticket = self.tickets[slot_id]
        ticket.epochs = epochs
        for message in messages:
            if isinstance(message, jobs.Notice):
                self.note(message.text)
                continue
            ticket.driver.receive(ticket, message)
            if isinstance(message, jobs.Result):
                del self.tickets[slot_id], self.devices[slot_id]
                return True
        return ticket.driver.wants(ticket)

    def tick(self, slots: int) -> bool:
        self.interrupts.check()
        self.deadline.slots, now = slots, time.monotonic()
        if now - self.ticked >= self.observer.interval:
            for ticket in self.tickets.values():
                self.used[ticket.driver] += now - self.ticked
            self.ticked = now
            if any(driver.prepared.folder.stop_request.exists() for driver in self.drivers):
                raise StopRequested
            self._announce()
            if self.announced and self.deadline.pressing:
                for driver in self._open():
                    driver.ladder.hurried = True
            self.observer.progress(self.overview)
        return bool(self._open())

    def note(self, text: str) -> None:
        if text not in self.noted:
            self.noted.add(text)
            self.observer.note(text)

    def demand(self) -> int:
        return sum(
            1
            if driver.concluding
            else most_trials(driver.candidates, driver.ladder.rungs[-1].folds)
            for driver in self._open()
        )

    def overview(self) -> Overview:
        statuses, works = [], []
        for driver in self.drivers:
            training = defaultdict(list)
            for ticket in self.tickets.values():
                if ticket.driver is driver and ticket.number is not None:
                    training[ticket.number].append((ticket.fold, ticket.epochs))
            statuses.append(Status(driver.history, driver.candidates, training))
            works.append(self._work(driver))
        known = [work for work in works if work is not None]
        left = combine(known).wall(self.deadline.slots) if len(known) == len(works) else None
        if self.deadline.at is not None:
            limit = max(self.deadline.at - time.monotonic(), self.deadline.needed())
            left = limit if left is None else min(left, limit)
        return Overview(statuses, time.monotonic() - self.started, left)

    def _open(self) -> list[Driver]:
        return [driver for driver in self.drivers if driver.history.ended is None]

    def _next_ticket(self) -> Ticket | None:
        """Probes first; then from the sweep that has had the least of the slots."""
        busy = Counter(ticket.driver for ticket in self.tickets.values())

        def claim(driver: Driver) -> tuple[bool, float]:
            measured = driver.probing or driver.forecast.typical is not None
            return measured, self.used[driver] + busy[driver]

        tickets = (driver.next_ticket() for driver in sorted(self._open(), key=claim))
        return next(filter(None, tickets), None)

    def _ticket_ahead(self, leader_only: bool) -> Ticket | None:
        if any(driver.crowding for driver in self.drivers):
            return None  # a trial that needs the memory would have to wait for it
        tickets = (driver.ticket_ahead(leader_only) for driver in self._open())
        return next(filter(None, tickets), None)

    def _work(self, driver: Driver) -> Work | None:
        if driver.history.ended is not None:
            return Work()
        if driver.concluding or driver.ladder.hurried:
            return driver.forecast.needed()
        return None if driver.candidates is None else driver.forecast.whole(driver.candidates)

    def _announce(self) -> None:
        """The forecast, once every sweep's pace is known."""
        if self.announced or any(driver.forecast.typical is None for driver in self._open()):
            return
        self.announced = True
        if (left := self.overview().seconds_left) is not None:
            disk = sum(d.forecast.disk(d.candidates or DEFAULT_CANDIDATES) for d in self._open())
            self.observer.note(forecast_text(left, disk))
        if self.deadline.shortest() > self.deadline.left:
            self.observer.note(overrun_text(self.deadline.shortest()))


def most_trials(candidates: int | None, folds: int) -> int:
    """How many of a sweep's trials could run at once."""
    return 10_000 if candidates is None else max(candidates, folds * min(candidates, 2))
