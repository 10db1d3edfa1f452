"""Spreading calls over this machine's cores."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar
from unittest import mock

_WAVE = 16  # calls per worker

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
    settings = (
        {"backend": "threading"} if threads else {"backend": "loky", "idle_worker_timeout": 5}
    )
    with joblib.parallel_config(**settings):
        parallel = joblib.Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    # Or a new process would import a user's `random.py` from the current folder.
    with mock.patch.dict(os.environ, PYTHONSAFEPATH="1"):
        calls = map(joblib.delayed(work), items)
        # In waves, as joblib never waits for a slow reader and would pile up all results.
        while wave := list(islice(calls, _WAVE * workers)):
            yield from parallel(wave)
