"""Running the real command, with Ray, as a process that a test can watch and harm."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import psutil

SWEEP = [sys.executable, "-P", "-m", "orchestrator.cli.main"]
PATIENCE = 300  # seconds; generous, since no test is about speed
# For a `sitecustomize`. It stops, and notes in `attempts`, any attempt to reach another machine.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "", "127.0.0.1", "::1", "localhost"):
        with open(os.path.join(os.path.dirname(__file__), "attempts"), "a") as file:
            print(event, host, sys.argv[:1], file=file)
        raise OSError("no network in this test")

sys.addaudithook(guard)
open(os.path.join(os.path.dirname(__file__), f"watched-{os.getpid()}"), "w").close()
"""


def wait_for(condition):
    until = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < until, f"gave up waiting for {condition}"
        time.sleep(0.05)
    return value


def events(workspace, kind, name="tiny"):
    if not workspace.folder(name).exists:
        return []
    with closing(workspace.folder(name).ledger()) as ledger:
        return [event.data for event in ledger.events() if event.kind == kind]


class Command:
    def __init__(self, *words, prefix=(), **environment):
        self.mark = uuid.uuid4().hex
        self.files = [Path(f".{self.mark}.{stream}").resolve() for stream in ("out", "err")]
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            self.process = subprocess.Popen(
                [*prefix, *SWEEP, *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                # Unless told not to, Ray's workers overwrite their environment with their title.
                env=os.environ | {"SWEEP_TEST_MARK": self.mark, "SPT_NOENV": "1"} | environment,
                process_group=0,
            )

    @property
    def out(self):
        return self.files[0].read_text()

    @property
    def err(self):
        return self.files[1].read_text()

    def finish(self, status=0):
        assert self.process.wait(PATIENCE) == status, self.err
        return self

    def sweep(self, status=0):
        return json.loads(self.finish(status).out)["sweeps"][0]

    def family(self):
        """Every live process that it started, even if orphaned."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("SWEEP_TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def workers(self):
        found = []
        for process in self.family():
            with suppress(psutil.Error):
                found += [process] if "SlotWorker" in "".join(process.cmdline()) else []
        return found

    def destroy(self):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()
