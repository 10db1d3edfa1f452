"""Serving MLflow's UI on the workspace."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, NoReturn

import requests

from orchestrator.state.workspace import writing_to
from orchestrator.tracking.location import Location
from orchestrator.tracking.store import connect, explained, uri_for_reading
from trainables.errors import InputError, SweepError

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
_PORTS_TRIED = 100
_LOG_LINES = 20


@dataclass(frozen=True)
class Server:
    address: str
    process: subprocess.Popen[bytes]
    log: IO[str]  # shown only if it ends by itself

    def wait_until_it_answers(self) -> None:
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            while self.process.poll() is None:
                with suppress(requests.RequestException):
                    if session.get(f"{self.address}/health", timeout=5).ok:
                        return
                time.sleep(0.1)
        self.wait()

    def wait(self) -> NoReturn:
        """Until Ctrl-C."""
        status = self.process.wait()
        self.log.seek(0)
        said = "".join(self.log.readlines()[-_LOG_LINES:]).rstrip()
        raise SweepError(f"MLflow's server ended with status {status}:\n{said}")


def free_port(wanted: int | None) -> int:
    """The one that the user named, or else the first from the default on."""
    for port in [wanted] if wanted else range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED):
        try:
            socket.create_server((HOST, port)).close()
        except OSError as error:
            problem = error.strerror
        else:
            return port
    raise InputError(f"cannot serve on port {port}: {problem}. Name another with --port.")


@contextmanager
def serving(location: Location, port: int) -> Iterator[Server]:
    """The server, which may still be starting. A read-only workspace gets a copy of its store."""
    root = location.workspace.root
    with explained(location):
        if location.embedded and not location.database.exists():
            with writing_to(root):
                connect(location)
        if (uri := uri_for_reading(location)) == location.uri:
            connect(location)  # so that a wrong address is explained
        else:
            print(f"{root} is read-only, so edits made in the UI will be lost.", file=sys.stderr)
    options = {
        "--app-name": "sweep",  # `ui_app.py`, by its entry point in pyproject.toml
        "--default-artifact-root": location.artifacts.as_uri(),
        "--host": HOST,
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--log-level warning",
    }
    words = [word for option in options.items() for word in option]
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--no-serve-artifacts", *words]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an option, as `ps` would show a password in it
        # The job runner serves MLflow's language-model features, and is a dozen more processes.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log) as process,
    ):
        try:
            yield Server(f"http://{HOST}:{port}", process, log)
        finally:
            process.terminate()
