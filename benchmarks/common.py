"""What the benchmarks share."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

SWEEP = [sys.executable, "-P", "-m", "orchestrator.cli.main"]


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder with an empty workspace, which commands started inside the block use."""
    with tempfile.TemporaryDirectory(prefix="sweep-benchmark-") as folder:
        os.environ["SWEEP_HOME"] = str(Path(folder, "sweeps"))
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        yield Path(folder)


def timed(command: Sequence[object], **options) -> tuple[float, str]:
    """Seconds from command to result, and what it printed."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started, done.stdout


def spread(values: Sequence[float], digits: int = 1) -> str:
    low, middle, high = (
        f"{v:,.{digits}f}" for v in (min(values), statistics.median(values), max(values))
    )
    return f"{middle} ({low} to {high}, n={len(values)})"


def hardware() -> str:
    from trainables.training.device import pick_device

    return f"{os.cpu_count()} {platform.machine()} cores; {pick_device().describe()}"
