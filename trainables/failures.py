"""Whose fault an exception in a job is: the candidate's, the GPU's or the disk's."""

import errno
import re
import tempfile
import traceback

import torch

from trainables import cache
from trainables.devices.messages import first_line, says_out_of_memory
from trainables.jobs import Failure
from trainables.learner import DivergedError
from trainables.training.footprint import TooLargeError

# From the CUDA runtime's messages: those that no choice of hyperparameters can cause.
_BAD_GPU = re.compile(
    "busy or unavailable|uncorrectable (ECC|NVLink) error|no kernel image is available"
    "|no CUDA-capable device|CUDA (error: )?unknown error|CUDA error: system (not yet|has unsup)"
)
# Either a faulty kernel or a faulty GPU, so the trial gets more tries, each in a new process.
_CRASHED = re.compile(
    "illegal (memory access|instruction)|unspecified launch failure|misaligned address"
    "|launch timed out|hardware stack error|STATUS_EXECUTION_FAILED|STATUS_INTERNAL_ERROR"
)


def failure_of(error: BaseException, neighbours: int) -> Failure:
    if isinstance(error, DivergedError):
        return Failure("diverged", str(error))
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return Failure("disk full", f"{tempfile.gettempdir()} or {cache.root()}")
    reason, trace = f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))
    if _BAD_GPU.search(reason):
        return Failure("bad GPU", f"{first_line(error)}.", trace)
    if isinstance(error, TooLargeError):
        return Failure("too large", f"out of memory: {error}", trace)
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or says_out_of_memory(reason):
        # A MemoryError is about the host's memory.
        if neighbours == 1 and not isinstance(error, MemoryError) and (taken := _taken()):
            return Failure("bad GPU", f"other programs hold {taken:.0%} of its memory.", trace)
        return Failure("out of memory", f"out of memory: {error}", trace)
    if _CRASHED.search(reason):
        return Failure("lost", first_line(error), trace)
    return Failure("failed", reason, trace)


def _taken() -> float | None:
    """The share of the GPU's memory that other processes hold, if that is over half."""
    if not torch.cuda.is_initialized():
        return None
    free, total = torch.cuda.mem_get_info()
    share = 1 - (free + torch.cuda.memory_reserved()) / total
    return share if share > 0.5 else None
