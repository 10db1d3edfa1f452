"""Spreading calls over this machine's cores."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from trainables.environment import environment

_BATCH_CALLS = 16  # calls per worker that are submitted at once
_starting = threading.Lock()  # or two callers could restore each other's temporary environment

Output = TypeVar("Output")


def in_parallel(
    work: Callable[[Any], Output],
    items: Iterable[Any],
    most: int = sys.maxsize,
    threads: bool = False,
) -> Iterator[Output]:
    """`map(work, items)` on up to `most` workers, with a bounded number of results waiting.

    With one worker, the calls run in the caller's process.
    """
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
    # Submit in batches: joblib does not wait for a slow consumer, and would pile up all results.
    while batch := list(islice(calls, _BATCH_CALLS * workers)):
        # Worker processes start here. PYTHONSAFEPATH keeps them from importing a user's `random.py`
        # from the current folder. The environment is restored before any result is yielded.
        with _starting, environment({} if threads else {"PYTHONSAFEPATH": "1"}):
            results = parallel(batch)
        yield from results
