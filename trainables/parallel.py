"""Spreading calls over this machine's cores."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from trainables.environment import environment

_WAVE = 16  # calls per worker
_starting = threading.Lock()  # or two callers could restore each other's temporary environment

Output = TypeVar("Output")


def in_parallel(
    work: Callable[[Any], Output],
    items: Iterable[Any],
    most: int = sys.maxsize,
    threads: bool = False,
) -> Iterator[Output]:
    """In order, with a bounded number of results waiting. One worker is the caller itself."""
    import joblib

    workers = max(min(joblib.cpu_count(), most), 1)
    settings: dict[str, Any] = {"backend": "threading" if threads else "loky"}
    if not threads and not joblib.__version__.startswith("1.4."):  # which has no such option
        settings["idle_worker_timeout"] = 5
    with joblib.parallel_config(**settings):
        parallel = joblib.Parallel(
            workers, return_as="generator", batch_size=1, pre_dispatch="all", max_nbytes=None
        )
    calls = map(joblib.delayed(work), items)
    # In waves, as joblib never waits for a slow reader and would pile up all results.
    while wave := list(islice(calls, _WAVE * workers)):
        # Processes start here. Without this, they would import a `random.py` of the user's from
        # the current folder. The block ends before the caller gets a result and runs again.
        with _starting, environment({} if threads else {"PYTHONSAFEPATH": "1"}):
            results = parallel(wave)
        yield from results
