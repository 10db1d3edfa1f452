"""Stopping on Ctrl-C or SIGTERM at a moment when nothing is half done."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int = signal.SIGINT) -> None:
        self.exit_status = 128 + number


class StopRequested(Exception):
    """Carries an interruption through code that handles only ordinary exceptions."""


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self.deferring = False
        self.stop_requests: list[Path] = []  # files that `sweep stop` creates

    @contextmanager
    def handled(self) -> Iterator[None]:
        """On a signal, raise Interrupted at once, or within `deferred` at the next `check`."""
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        former = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        except StopRequested:
            raise Interrupted(self.received or signal.SIGINT) from None
        finally:
            for number, handler in former.items():
                signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self.deferring = True
        try:
            yield
        finally:
            self.deferring = False

    def check(self) -> None:
        if self.received is not None:
            raise StopRequested

    def _receive(self, number: int, frame: object) -> None:
        self.received = number
        if not self.deferring:
            raise Interrupted(number)
