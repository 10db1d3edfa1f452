"""The child process of `BackgroundSync`. It syncs until the run closes its input, or dies."""

import importlib
import json
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock

from orchestrator.state.workspace import Workspace
from orchestrator.tracking.location import Location
from orchestrator.tracking.publisher import Publisher
from orchestrator.tracking.store import connect, explained
from trainables.errors import SweepError

_ROUND_SECONDS = 3  # longer rounds mean fewer, larger writes
_GRACE_SECONDS = 2  # after SIGTERM


class SyncLoop:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.asked: Counter[str] = Counter()  # how often the run has named each sweep
        self.publishers: dict[str, Publisher] = {}
        self.done: dict[str, int] = {}  # its count in `asked` when it had ended and was sent
        self.locks: dict[str, BaseFileLock] = {}
        self.woken, self.closed = threading.Event(), False
        self.give_up_at = float("inf")
        self.behind = False

    def listen(self) -> None:
        for line in sys.stdin:
            self.asked[json.loads(line)] += 1
            self.woken.set()
        self.closed = True
        self.woken.set()

    def stop_soon(self, *signal_details: object) -> None:
        self.give_up_at = time.monotonic() + _GRACE_SECONDS

    def run(self) -> None:
        failing = False
        while True:
            self.woken.clear()
            last = self.closed
            try:
                self._round(alive=not last)
                if failing:
                    _notify("MLflow is back, and has caught up.")
                failing = False
            except SweepError as error:
                self.publishers.clear()
                if last:
                    _notify(f"{error}\nThe workspace has everything. Send it with `sweep sync`.")
                elif not failing:
                    _notify(f"{error}\nTraining goes on, and MLflow will catch up when it returns.")
                failing = True
            if last:
                return
            if not self.woken.is_set():  # while idle, so that the end of the run need not wait
                importlib.import_module("orchestrator.tracking.figures")
            self.woken.wait(_ROUND_SECONDS)

    def _round(self, alive: bool) -> None:
        for name in [
            name for name, asked in list(self.asked.items()) if self.done.get(name) != asked
        ]:
            if name in self.publishers:
                with suppress(SweepError), explained(self.location):
                    self._catch_up(name, alive)
                    continue
                del self.publishers[name]  # a new one will know if a run was deleted in the UI
            with explained(self.location):
                self._catch_up(name, alive)

    def _catch_up(self, name: str, alive: bool) -> None:
        folder, asked = self.location.workspace.folder(name), self.asked[name]
        if name not in self.publishers:
            self._lock(name)
            self.publishers[name] = Publisher(connect(self.location), self.location, folder)
        publisher = self.publishers[name]
        while not publisher.publish(alive):
            if time.monotonic() > self.give_up_at:
                publisher.abandon()
                self.behind = True
                return
        if publisher.state.ended is not None:
            self.done[name] = asked

    def _lock(self, name: str) -> None:
        """Held until exit. Waits for the sync process of a killed run to finish."""
        if name not in self.locks:
            self.locks[name] = self.location.workspace.folder(name).lock("publish")
            self.locks[name].acquire()


def _notify(text: str) -> None:
    with suppress(BrokenPipeError):
        print(text, flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    loop = SyncLoop(Location.of(Workspace(Path(sys.argv[1]))))
    threading.Thread(target=loop.listen, daemon=True).start()
    signal.signal(signal.SIGTERM, loop.stop_soon)
    loop.run()
    sys.exit(loop.behind)
