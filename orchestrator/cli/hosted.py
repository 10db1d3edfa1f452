"""What the head runs for `submit`, and for `show` and `stop` with `--address`.

python -m orchestrator.cli.hosted OWNER SERVER [COMMAND...]

Without a command it runs the request that was packed into the current folder.
"""

import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

from orchestrator.cli.main import main
from trainables.errors import SweepError


def workspace_of(owner: str) -> str:
    """The owner's workspace on the head, outside the folders that Ray deletes after a job."""
    name = quote(owner, safe="@") if owner.strip(".") else owner.replace(".", "%2E")
    # MLflow keeps this path in URLs, where a percent sign has a meaning.
    return f"~/sweep-workspaces/{name.replace('%', '+')}"


def _run_request() -> int:
    from orchestrator import api
    from orchestrator.cli.leaderboard import show_sweeps
    from orchestrator.cli.packing import REQUEST_FILE

    request = json.loads(Path(REQUEST_FILE).read_bytes())
    try:
        results = api.run(*request.pop("studies"), address="auto", **request)
    except SweepError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt as interruption:
        print("Interrupted. Submit it again to resume.", file=sys.stderr)
        return getattr(interruption, "exit_status", 130)
    show_sweeps(results.sweeps, True, results.unavailable)
    for name, problem in results.failed_repeats.items():
        print(f"Error: {name}: {problem}", file=sys.stderr)
    return 0 if results.succeeded else 1


if __name__ == "__main__":
    owner, server, *words = sys.argv[1:]
    os.environ.update(SWEEP_OWNER=owner, SWEEP_HOME=workspace_of(owner))
    if server:
        os.environ.setdefault("MLFLOW_TRACKING_URI", server)
    sys.exit(main(words, "sweep") if words else _run_request())
