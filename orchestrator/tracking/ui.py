"""Serving MLflow's UI on the workspace."""

import os
import signal
import subprocess
import sys
from typing import NoReturn

from orchestrator.state.workspace import writing_to
from orchestrator.tracking.location import Location
from orchestrator.tracking.store import connect, explained, uri_for_reading


def serve(location: Location, port: int) -> NoReturn:
    """Become the server, on loopback. In a read-only workspace it shows a copy of the store."""
    root = location.workspace.root
    with explained(location):
        if location.embedded and not location.database.exists():
            with writing_to(root):
                connect(location)
        if (uri := uri_for_reading(location)) == location.uri:
            connect(location)  # so that a wrong address is explained
    options = {
        "--backend-store-uri": uri,
        "--default-artifact-root": location.artifacts.as_uri(),
        "--host": "127.0.0.1",
        "--port": str(port),
        "--workers": "1",
        "--uvicorn-opts": "--log-level warning",
    }
    words = [word for option in options.items() for word in option]
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--no-serve-artifacts", *words]
    # The job runner serves MLflow's language-model features, and is a dozen more processes.
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    if uri == location.uri:
        os.execve(sys.executable, command, environment)
    print(f"{root} cannot be written to, so edits made in the UI will be lost.", file=sys.stderr)
    with subprocess.Popen(command, env=environment) as server:  # a child, so the copy is removed
        signal.signal(signal.SIGTERM, lambda *details: server.terminate())
    sys.exit(server.returncode)
