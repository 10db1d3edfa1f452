"""What orchestration costs, with MLflow on. All times are read from the sweep's ledger.

python -m benchmarks.overhead [trial] [checkpoints] [busy] [gap] [start] [scale]
"""

import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import SWEEP, hardware, scratch, spread
from orchestrator.state.workspace import Workspace
from orchestrator.study.files import dump_yaml

METENET_CHECKPOINT = 23_600_000  # bytes: the default MetENet's weights and optimiser state


def sweep(candidates: int, epochs: int, slots: int, folds: int = 5, program=SWEEP, **model):
    """The ledger's events, when the command began, and the driver's memory by time."""
    study = {
        "data": {"name": "digits", "limit": 100, "folds": folds, "validation": 0.2},
        "model": {"name": f"{Path(__file__).with_name('sleeper.py')}:build", **model},
        "train": {"epochs": epochs, "lr": {"low": 1e-3, "high": 0.1, "log": True}},
        "search": {"candidates": candidates},
    }
    with scratch() as folder:
        (folder / "b.yaml").write_text(dump_yaml(study))
        began, memory = time.time(), []
        command = [*program, "run", folder / "b.yaml", "--slots", str(slots)]
        driver = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while driver.poll() is None:
            memory.append((time.time(), driver.memory_info().rss / 1e6))
            time.sleep(0.5)
        assert driver.returncode == 0
        with closing(Workspace.default().folder("b").ledger()) as ledger:
            return list(ledger.events()), began, np.array(memory)


def lost_ms(events) -> list[float]:
    """On one slot: the time between two results, less the second trial's own epochs."""
    lost, last, trained = [], None, 0.0
    for event in events:
        trained += event.data["seconds"] if event.kind == "epoch" else 0
        if event.kind == "result":
            lost += [] if last is None else [1000 * (event.time - last - trained)]
            last, trained = event.time, 0.0
    return lost


def trial() -> None:
    short = lost_ms(sweep(150, 9, 1)[0])
    print(f"lost per trial: mean {np.mean(short):.0f} ms, median {spread(short, 0)}")
    long = lost_ms(sweep(1, 500, 1, seconds=0.005)[0])
    print(f"lost per epoch: {(np.mean(long) - np.mean(short)) / 500:.2f} ms")


def checkpoints() -> None:
    """Epochs are long enough that sending a checkpoint is quicker than training again."""
    lost = lost_ms(sweep(20, 9, 1, folds=1, seconds=0.4, ballast=METENET_CHECKPOINT)[0])
    print(f"lost per trial with checkpoints: mean {np.mean(lost):.0f} ms, median {spread(lost, 0)}")


def busy(candidates: int = 400, slots: int = 16) -> None:
    events = sweep(candidates, 9, slots, seconds=1.0)[0]
    trained = [e for e in events if e.kind == "epoch" and e.data["fold"] >= 0]
    ends, seconds = np.array([(e.time, e.data["seconds"]) for e in trained]).T
    span = ends[-1] - (ends - seconds).min()
    print(f"{slots} slots, 1 s epochs: busy {seconds.sum() / span / slots:.0%} of {span:.0f} s")


def gap() -> None:
    """What standby trials save, against keeping one idle worker as Tune does by itself."""
    one_idle_worker = (
        "from orchestrator.execution.cluster import Cluster; Cluster.idle_seconds = lambda _: 0; "
        "from orchestrator.cli.main import main; main()"
    )
    programs = {"standby": SWEEP, "one idle worker": [sys.executable, "-P", "-c", one_idle_worker]}
    for name, program in programs.items():
        seconds = []
        for _ in range(3):
            events = sweep(12, 9, 8, program=program, seconds=0.3)[0]
            seconds.append(events[-1].time - events[1].time)
        print(f"8 slots, 12 candidates, {name}: {spread(seconds)} s")


def start() -> None:
    runs = [sweep(2, 1, 2) for _ in range(3)]
    firsts = [
        next(e.time for e in events if e.kind == "epoch") - began for events, began, _ in runs
    ]
    print(f"command to the first epoch's report: {spread(firsts)} s")


def scale() -> None:
    events, _, memory = sweep(2000, 3, 1, folds=1)
    results = [event for event in events if event.kind == "result"]
    lost = lost_ms(events)
    for name, at in (("second", len(lost) // 10), ("last", len(lost) * 9 // 10)):
        tenth = slice(at, at + len(lost) // 10)
        size = np.interp(results[tenth][-1].time, *memory.T)
        print(
            f"2,000 candidates, {name} tenth: {np.mean(lost[tenth]):.0f} ms a trial, {size:.0f} MB"
        )


if __name__ == "__main__":
    print(hardware())
    for name in sys.argv[1:] or ["trial", "checkpoints", "busy", "gap", "start", "scale"]:
        globals()[name]()
