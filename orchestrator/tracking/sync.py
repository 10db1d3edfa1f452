"""Bringing MLflow up to date with the workspace: at once, or in the background of a run."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Literal, Self

import psutil

from orchestrator.state.workspace import SweepFolder, Workspace, writing_to
from orchestrator.tracking.location import Location, Receipt, receipt_file, receipt_files
from trainables.errors import SweepError

_INTERRUPTED_SECONDS = 6
_PROGRAM = (
    "from orchestrator.collector import collect_rarely; collect_rarely(); "  # before MLflow loads
    "from orchestrator.tracking.sync_process import main; main()"
)


def sync(location: Location, folder: SweepFolder) -> Literal["synced", "running", "ahead"]:
    """A running sweep syncs itself. A store that is ahead got more from a copy of the workspace."""
    if folder.alive:
        return "running"
    from orchestrator.tracking import store
    from orchestrator.tracking.publisher import Publisher

    with writing_to(location.workspace.root), folder.lock("publish"), store.explained(location):
        publisher = Publisher(store.connect(location), location, folder)
        if publisher.published > folder.state().last_event.id:
            return "ahead"
        publisher.publish_all()
    return "synced"


def try_to_sync(location: Location, folder: SweepFolder) -> None:
    """For a command that reads. Only `sync` sends a sweep to a server that it was not run with."""
    receipts = receipt_files(folder)
    belongs = location.embedded or not receipts or receipt_file(location, folder) in receipts
    try:
        if belongs and location.writable:
            sync(location, folder)
    except SweepError as error:
        logging.getLogger(__name__).warning(
            "%s\nUsing '%s' as the workspace has it. `sweep sync` sends it.", error, folder.name
        )


class BackgroundSync:
    """Syncs a run's sweeps from a child process, which is `sync_process.py`.

    There MLflow neither holds the run's interpreter lock nor blocks it on a server that is down.
    """

    def __init__(
        self, workspace: Workspace, note: Callable[[str], None], urgent: bool = False
    ) -> None:
        """Unless `urgent`, it gives way to training, and so starves if other programs are busy."""
        self.location, self.note, self.urgent = Location.of(workspace), note, urgent
        self.process: subprocess.Popen[str] | None = None
        self.usage: psutil.Process | None = None
        self.relay = threading.Thread(target=self._relay, daemon=True)

    def check_access(self) -> None:
        """A store that can never work is an error; a server that is down is not."""
        if self.location.named:
            from orchestrator.tracking.store import check_usable

            check_usable(self.location)

    def start(self) -> subprocess.Popen[str]:
        """Ahead of the first sweep, it imports MLflow while a core is still idle."""
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, self.location.workspace.root],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,  # Ctrl-C must not reach it, as it has to close the runs
            )
            if not self.urgent:
                os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + 8)
            self.usage = psutil.Process(self.process.pid)
            self.relay.start()
        return self.process

    def cores(self) -> float:
        """How many it has kept busy since the last call."""
        with suppress(psutil.Error):
            return self.usage.cpu_percent() / 100 if self.usage else 0
        return 0

    def follow(self, folder: SweepFolder) -> None:
        """Sync this sweep from now on. Calling it again starts the next round at once."""
        state = folder.state()
        if state.ended and Receipt.read(self.location, folder).event == state.last_event.id:
            return
        process = self.start()
        with suppress(BrokenPipeError):
            print(json.dumps(folder.name), file=process.stdin, flush=True)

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
            self.process.terminate()  # asks it to close its runs and leave the backlog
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
