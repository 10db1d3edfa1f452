"""The cores and memory that this process may use, within a container's or a batch job's limits."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cores() -> int:
    from joblib import cpu_count  # heeds the CPU affinity and a container's quota

    return min(cpu_count(), psutil.cpu_count(logical=False) or cpu_count())


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # no such file, or the word "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """The memory limit files of this process's cgroup and its ancestors, which SLURM uses."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):  # version 1 of cgroups
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"
