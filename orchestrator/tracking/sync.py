"""Bringing MLflow up to date with the workspace: at once, or in the background of a run."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Self

from orchestrator.state.workspace import SweepFolder, Workspace
from orchestrator.tracking.location import Location, Receipt

_INTERRUPTED_SECONDS = 6
_PROGRAM = (
    "from orchestrator.collector import collect_rarely; collect_rarely(); "  # before MLflow loads
    "from orchestrator.tracking.sync_process import main; main()"
)


def sync(location: Location, folder: SweepFolder) -> bool:
    """False if the sweep is running, and so publishes itself."""
    from orchestrator.tracking import store
    from orchestrator.tracking.publisher import Publisher

    if folder.alive:
        return False
    with folder.lock("publish"), store.explained(location):
        publisher = Publisher(store.connect(location), location, folder)
        while not publisher.publish(alive=False):
            pass
    return True


class BackgroundSync:
    """Syncs a run's sweeps from a child process, which is `sync_process.py`.

    There MLflow neither holds the run's interpreter lock nor blocks it on a server that is down.
    """

    def __init__(self, workspace: Workspace, note: Callable[[str], None]) -> None:
        self.location, self.note = Location.of(workspace), note
        self.process: subprocess.Popen[str] | None = None
        self.relay = threading.Thread(target=self._relay, daemon=True)

    def check_access(self) -> None:
        """Refused credentials are an error; a server that is down is not."""
        if self.location.named:
            from orchestrator.tracking.store import UnreachableError, connect, explained

            with suppress(UnreachableError), explained(self.location):
                connect(self.location).get_experiment_by_name("Default")

    def follow(self, folder: SweepFolder) -> None:
        state = folder.state()
        if state.ended and Receipt.read(self.location, folder).event == state.last_event.id:
            return
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, self.location.workspace.root],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,  # so that Ctrl-C leaves it to close the runs
            )
            os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + 8)  # slots come first
            self.relay.start()
        with suppress(BrokenPipeError):
            print(json.dumps(folder.name), file=self.process.stdin, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self.process is None or self.process.stdin is None:
            return
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            if error is None:
                self.process.wait()
        finally:
            self.process.terminate()  # if it is still at work, this tells it to hurry
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_INTERRUPTED_SECONDS)
            self.process.kill()
            self.relay.join()
            if self.process.wait():
                self.note("MLflow is behind. `sweep sync` brings it up to date.")

    def _relay(self) -> None:
        assert self.process is not None and self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self.note(line.rstrip())
