"""Timing a model on one image, for `search.max_latency`, a winner's record and exports."""

import time
from collections.abc import Callable

import numpy as np
import torch

from trainables.models.classifier import Classifier

_Sample = tuple[float, float]  # a call's milliseconds by the chosen clock, and by the wall clock

_SECONDS = 0.3  # long enough to outlast a burst of work on a core that shares this one's caches
_LEAST_SAMPLES, _ENOUGH_SAMPLES = 3, 50  # the second is for a verdict close to a limit
_CLEARLY = 2  # a latency this many times over or under a limit needs no more samples
_WAITING = 10  # busy cores do not make every call take this many times its CPU time


def model_latency_ms(model: Classifier, image: np.ndarray, limit: float | None = None) -> float:
    """From uint8 (1, H, W, C) pixels to logits, on the model's GPU or else on one CPU thread.

    On a CPU it is the thread's own time, which stands still while other processes have the core.
    """
    pixels = torch.tensor(image, device=model.mean.device)
    clock = time.thread_time if pixels.is_cpu else time.perf_counter
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            return latency_ms(lambda: model(pixels).cpu(), clock, limit)
    finally:
        torch.set_num_threads(threads)


def latency_ms(
    call: Callable[[], object],
    clock: Callable[[], float] = time.perf_counter,
    limit: float | None = None,
) -> float:
    """The lower quartile of some calls, since disturbances only ever add time.

    With a `limit` in milliseconds, it stops as soon as it is clear on which side the result lies.
    """
    _sample(call, clock)  # the first call allocates memory and picks kernels
    ends = time.perf_counter() + _SECONDS
    samples = [_sample(call, clock) for _ in range(_LEAST_SAMPLES)]
    while time.perf_counter() < ends and not (limit is not None and _settled(samples, limit)):
        samples.append(_sample(call, clock))
    return _estimate(samples)


def _settled(samples: list[_Sample], limit: float) -> bool:
    close = limit / _CLEARLY < _estimate(samples) < limit * _CLEARLY
    return not close or len(samples) >= _ENOUGH_SAMPLES


def _estimate(samples: list[_Sample]) -> float:
    counted, elapsed = np.quantile(samples, 0.25, axis=0, method="lower")
    # A CPU clock misses a call that mostly waits, such as for threads of its own.
    return float(elapsed if elapsed > _WAITING * counted else counted)


def _sample(call: Callable[[], object], clock: Callable[[], float]) -> _Sample:
    wall_started, started = time.perf_counter(), clock()
    calls, counted = 0, 0.0
    while counted <= 0:  # in some containers a CPU clock moves only every 10 ms
        call()
        calls, counted = calls + 1, clock() - started
    return 1000 * counted / calls, 1000 * (time.perf_counter() - wall_started) / calls
