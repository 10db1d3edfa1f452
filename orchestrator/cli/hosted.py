"""The head's side of `submit`, and of `show` and `stop` with `--address`.

python -m orchestrator.cli.hosted OWNER SERVER [COMMAND...]

Without a command it runs the order that was packed into the current folder.
"""

import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

from orchestrator.cli.main import main
from trainables.errors import SweepError


def workspace_of(owner: str) -> str:
    """Outside Ray's folders, which go with the job or the session."""
    name = quote(owner, safe="@") if owner.strip(".") else owner.replace(".", "%2E")
    # MLflow keeps this path in URLs, where a percent sign has a meaning.
    return f"~/sweep-workspaces/{name.replace('%', '+')}"


def _run_order() -> int:
    from orchestrator import api
    from orchestrator.cli.leaderboard import show_sweeps
    from orchestrator.cli.packing import ORDER_FILE

    order = json.loads(Path(ORDER_FILE).read_bytes())
    try:
        results = api.run(*order.pop("studies"), address="auto", **order)
    except SweepError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt as interruption:
        print("Interrupted. Submit it again to resume.", file=sys.stderr)
        return getattr(interruption, "exit_status", 130)
    show_sweeps(results.sweeps, True, results.unavailable)
    return 0 if results.succeeded else 1


if __name__ == "__main__":
    owner, server, *words = sys.argv[1:]
    os.environ.update(SWEEP_OWNER=owner, SWEEP_HOME=workspace_of(owner))
    if server:
        os.environ.setdefault("MLFLOW_TRACKING_URI", server)
    sys.exit(main(words, "sweep") if words else _run_order())
