"""Timing work on more than one core, as a virtual machine's cores can differ in speed by half."""

import os
from collections.abc import Callable
from typing import TypeVar

import torch

_Timing = TypeVar("_Timing")


def on_two_cores(measure: Callable[[], _Timing]) -> list[_Timing]:
    """The results from the first and the last core that this thread may use.

    With several threads it measures only once, unpinned: they would inherit a pinned core.
    """
    if torch.get_num_threads() > 1 or not hasattr(os, "sched_setaffinity"):  # which macOS lacks
        return [measure()]
    allowed, results = os.sched_getaffinity(0), []
    try:
        for core in sorted({min(allowed), max(allowed)}):
            os.sched_setaffinity(0, {core})
            results.append(measure())
    finally:
        os.sched_setaffinity(0, allowed)
    return results
