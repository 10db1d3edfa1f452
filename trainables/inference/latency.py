"""Timing a model on one image, for `search.max_latency`, a winner's record and exports."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from trainables.devices.cores import on_two_cores
from trainables.models.classifier import Classifier

_Sample = tuple[float, float]  # a call's milliseconds by the chosen clock, and by the wall clock

_SECONDS = 0.3  # long enough to outlast a burst of work on a core that shares this one's caches
_LEAST_SAMPLES, _ENOUGH_SAMPLES = 3, 50  # the second is for a verdict close to a limit
_CLEARLY = 2  # a latency this many times over or under a limit needs no more samples
_WAITING = 10  # a call that takes this many times its CPU time is waiting, and not just busy


class Latency(NamedTuple):
    """In milliseconds."""

    typical: float  # the lower quartile of some calls, since disturbances only ever add time
    fastest: float
    slow: float  # the upper quartile


def model_latency_ms(model: Classifier, image: np.ndarray, limit: float | None = None) -> float:
    return model_latency(model, image, limit).typical


def model_latency(model: Classifier, image: np.ndarray, limit: float | None = None) -> Latency:
    """From uint8 (1, H, W, C) pixels to logits, on the model's GPU or else on one CPU thread.

    On a CPU it is the thread's own time, which stands still while other processes have the core.
    """
    pixels = torch.tensor(image, device=model.mean.device)
    clock = time.thread_time if pixels.is_cpu else time.perf_counter
    measure = partial(_samples, lambda: model(pixels).cpu(), clock, limit)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            # A search times many models against its limit, so there one core has to do.
            by_core = on_two_cores(measure) if pixels.is_cpu and limit is None else [measure()]
    finally:
        torch.set_num_threads(threads)
    return _estimate([sample for samples in by_core for sample in samples])


def latency_of(
    call: Callable[[], object],
    clock: Callable[[], float] = time.perf_counter,
    limit: float | None = None,
) -> Latency:
    return _estimate(_samples(call, clock, limit))


def _samples(
    call: Callable[[], object], clock: Callable[[], float], limit: float | None
) -> list[_Sample]:
    """With a `limit` in milliseconds, it stops once it is clear on which side the result lies."""
    _sample(call, clock)  # the first call allocates memory and picks kernels
    ends = time.perf_counter() + _SECONDS
    samples = [_sample(call, clock) for _ in range(_LEAST_SAMPLES)]
    while time.perf_counter() < ends and not (limit is not None and _settled(samples, limit)):
        samples.append(_sample(call, clock))
    return samples


def _settled(samples: list[_Sample], limit: float) -> bool:
    close = limit / _CLEARLY < _estimate(samples).typical < limit * _CLEARLY
    return not close or len(samples) >= _ENOUGH_SAMPLES


def _estimate(samples: list[_Sample]) -> Latency:
    counted, elapsed = np.quantile(samples, [0.25, 0, 0.75], axis=0, method="lower").T.tolist()
    # A CPU clock misses a call that mostly waits, such as for threads of its own.
    return Latency(*(elapsed if elapsed[0] > _WAITING * counted[0] else counted))


def _sample(call: Callable[[], object], clock: Callable[[], float]) -> _Sample:
    wall_started, started = time.perf_counter(), clock()
    calls, counted = 0, 0.0
    while counted <= 0:  # in some containers a CPU clock moves only every 10 ms
        call()
        calls, counted = calls + 1, clock() - started
    return 1000 * counted / calls, 1000 * (time.perf_counter() - wall_started) / calls
