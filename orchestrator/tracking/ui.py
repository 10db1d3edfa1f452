"""Serving MLflow's UI on the workspace."""

import os
import sys
from typing import NoReturn

from orchestrator.tracking.location import Location
from orchestrator.tracking.store import connect, explained


def serve(location: Location, port: int) -> NoReturn:
    """Become the server, on loopback."""
    with explained(location):
        connect(location)
    options = {
        "--backend-store-uri": location.uri,
        "--default-artifact-root": location.artifacts.as_uri(),
        "--host": "127.0.0.1",
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--log-level warning",
    }
    words = [word for option in options.items() for word in option]
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--no-serve-artifacts", *words]
    # The job runner serves MLflow's language-model features, and is a dozen more processes.
    os.execve(sys.executable, command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
